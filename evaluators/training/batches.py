"""Shuffled, augmented batches. Each depends only on the seed and the step, so resuming is exact."""

import torch
from torch import Tensor
from torch.nn import functional as F

# Augmentation only slows learning until images repeat, so each kind starts at its own epoch.
SHIFT_FROM_EPOCH, SHIFT = 2, 1 / 8  # of a side, either way
THUMBNAIL_SIDE, THUMBNAIL_SHIFT = 32, 1 / 20  # these come centred, and have little margin to lose
ERASE_FROM_EPOCH, ERASE = 5, 0.3  # of a side


class Batches:
    def __init__(
        self, pixels: Tensor, labels: Tensor, mirrorable: Tensor, size: int, seed: int
    ) -> None:
        self.pixels, self.labels, self.size, self.seed = pixels, labels, size, seed
        self.mirrorable = mirrorable[labels]
        self.per_epoch = len(labels) // size
        self._coin = torch.randint(2, labels.shape, generator=self._generator(0, 0))
        self._epoch, self._order = -1, torch.empty(0)

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        """Bytes in channels-last order, and labels."""
        epoch, position = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            order = torch.randperm(len(self.labels), generator=self._generator(1, epoch))
            self._epoch, self._order = epoch, order
        chosen = self._order[position * self.size : (position + 1) * self.size]
        generator = self._generator(2, step)
        pixels = self.pixels[chosen]
        # Alternating beats tossing a coin each time: two epochs then show both views of an image.
        mirror = self.mirrorable[chosen] & ((self._coin[chosen] + epoch) % 2 == 1)
        pixels[mirror] = pixels[mirror].flip(3)
        if epoch >= SHIFT_FROM_EPOCH:
            pixels = _shifted(pixels, generator)
        if epoch >= ERASE_FROM_EPOCH:
            pixels = _erased(pixels, generator)
        return pixels.contiguous(memory_format=torch.channels_last), self.labels[chosen]

    def _generator(self, purpose: int, index: int) -> torch.Generator:
        # The CPU generator keeps only 32 bits of its seed, so all three parts are mixed into those.
        return torch.Generator().manual_seed(hash((self.seed, purpose, index)) % 2**32)


def _shifted(pixels: Tensor, generator: torch.Generator) -> Tensor:
    count, _, height, width = pixels.shape
    share = SHIFT if max(height, width) > THUMBNAIL_SIDE else THUMBNAIL_SHIFT
    down, across = round(height * share), round(width * share)
    padded = F.pad(pixels, (across, across, down, down), mode="replicate")
    top = torch.randint(2 * down + 1, (count,), generator=generator)
    left = torch.randint(2 * across + 1, (count,), generator=generator)
    return padded.unfold(2, height, 1).unfold(3, width, 1)[torch.arange(count), :, top, left]


def _erased(pixels: Tensor, generator: torch.Generator) -> Tensor:
    def band(side: int) -> Tensor:
        centres = torch.randint(side, (len(pixels), 1), generator=generator)
        return (torch.arange(side) - centres).abs() < ERASE * side / 2

    square = band(pixels.shape[2])[:, None, :, None] & band(pixels.shape[3])[:, None, None, :]
    return pixels.masked_fill(square, int(pixels[:, :, ::4, ::4].float().mean()))
