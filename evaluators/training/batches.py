"""Shuffled, augmented batches. Each depends only on the seed and the step, so resuming is exact."""

from math import inf

import torch
from torch import Tensor
from torch.nn import functional as F

from evaluators.data.pixels import Pixels
from evaluators.hardware.device import available_memory
from evaluators.tasks import CLASSIFY, Movement, Task

# Augmentation only slows learning until images repeat, so each kind starts at its own epoch.
SHIFT_FROM_EPOCH, SHIFT = 2, 1 / 8  # of a side, either way
THUMBNAIL_SIDE, THUMBNAIL_SHIFT = 32, 1 / 20  # these come centred, and have little margin to lose
ERASE_FROM_EPOCH, ERASE = 5, 0.3  # of a side

_RESIDENT_SHARE = 0.15  # of a GPU's memory; more images than that are sent a batch at a time
_UPLOADED = 1024  # images at once


class Batches:
    """An epoch's random numbers go to the device together, so no step waits for a transfer."""

    def __init__(
        self,
        pixels: Pixels,
        labels: Tensor,
        mirrorable_classes: Tensor,
        size: int,
        seed: int,
        device: torch.device,
        more: Pixels | None = None,
        task: Task = CLASSIFY,
    ) -> None:
        """The `labels` are those of the `pixels`, and then of `more`."""
        self._parts, self._home = [pixels] if more is None else [pixels, more], torch.device("cpu")
        fits = sum(one.nbytes for one in self._parts) < _RESIDENT_SHARE * available_memory(device)
        # Reading all of a mapped file pays only for a training that gets past its first epoch.
        is_mapped = not all(isinstance(one, Tensor) for one in self._parts)
        self._resident_from = int(is_mapped) if fits and device.type != "cpu" else inf
        self.labels, self.size, self.seed, self.device = labels, size, seed, device
        self._task = task
        self._augmentation = task.augmentation(labels, mirrorable_classes)
        self.per_epoch = len(labels) // size
        sides = pixels.shape[2:]
        share = SHIFT if max(sides) > THUMBNAIL_SIDE else THUMBNAIL_SHIFT
        self._margins = [round(side * share) for side in sides]
        self._coin = torch.randint(2, [len(labels)], generator=self._generator(-1))
        self._epoch, self._order, self._draws = -1, torch.empty(0), torch.empty(0)
        self._shuffled_labels = labels

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        """Bytes in channels-last order, and labels."""
        epoch, position = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            self._draw(epoch)
        batch = slice(position * self.size, (position + 1) * self.size)
        mirror, top, left, row, column = self._draws[:, batch]
        mirrored = mirror.bool()
        pixels = self._taken(self._order[batch]).to(self.device)
        pixels = torch.where(mirrored[:, None, None, None], pixels.flip(3), pixels)
        down = right = torch.zeros_like(top)
        if self._augmentation.shifts and epoch >= SHIFT_FROM_EPOCH:
            pixels = _shifted(pixels, self._margins, top, left)
            down, right = self._margins[0] - top, self._margins[1] - left
        if self._augmentation.erases and epoch >= ERASE_FROM_EPOCH:
            pixels = _erased(pixels, row, column)
        movement = Movement(mirrored, down, right, pixels.shape[2:])
        labels = self._task.move_labels(self._shuffled_labels[batch], movement)
        return pixels.contiguous(memory_format=torch.channels_last), labels

    def _taken(self, rows: Tensor) -> Tensor:
        first, *others = self._parts
        if not others:
            return first[rows]
        taken, is_first = (
            torch.empty(len(rows), *first.shape[1:], dtype=torch.uint8),
            rows < len(first),
        )
        taken[is_first], taken[~is_first] = (
            first[rows[is_first]],
            others[0][rows[~is_first] - len(first)],
        )
        return taken

    def _upload(self) -> None:
        channels, *sides = self._parts[0].shape[1:]
        whole = torch.empty(
            len(self.labels), *sides, channels, dtype=torch.uint8, device=self.device
        )
        whole, done = whole.permute(0, 3, 1, 2), 0
        for chunk in (one for part in self._parts for one in part.split(_UPLOADED)):
            whole[done : done + len(chunk)] = chunk
            done += len(chunk)
        self._parts, self._home, self._resident_from = [whole], self.device, inf

    def _draw(self, epoch: int) -> None:
        if epoch >= self._resident_from:
            self._upload()
        generator = self._generator(epoch)
        order = torch.randperm(len(self.labels), generator=generator)
        # Alternating beats tossing a coin each time: two epochs then show both views of an image.
        mirror = self._augmentation.mirrorable[order] * ((self._coin[order] + epoch) % 2)
        ranges = [*(2 * margin + 1 for margin in self._margins), *self._parts[0].shape[2:]]
        places = [torch.randint(count, order.shape, generator=generator) for count in ranges]
        self._epoch, self._order = epoch, order.to(self._home)
        self._draws = torch.stack([mirror, *places]).to(self.device)
        self._shuffled_labels = self.labels[order].to(self.device)

    def _generator(self, epoch: int) -> torch.Generator:
        # The CPU generator keeps only 32 bits of its seed, so both parts are mixed into those.
        return torch.Generator().manual_seed(hash((self.seed, 1, epoch + 1)) % 2**32)


def _shifted(pixels: Tensor, margins: list[int], top: Tensor, left: Tensor) -> Tensor:
    (count, _, height, width), (down, across) = pixels.shape, margins
    padded = F.pad(pixels, (across, across, down, down), mode="replicate")
    each = torch.arange(count, device=pixels.device)
    return padded.unfold(2, height, 1).unfold(3, width, 1)[each, :, top, left]


def _erased(pixels: Tensor, row: Tensor, column: Tensor) -> Tensor:
    def band(side: int, centres: Tensor) -> Tensor:
        places = torch.arange(side, device=pixels.device)
        return (places - centres[:, None]).abs() < ERASE * side / 2

    rows, columns = band(pixels.shape[2], row), band(pixels.shape[3], column)
    grey = pixels[:, :, ::4, ::4].float().mean().to(pixels.dtype)
    return torch.where(rows[:, None, :, None] & columns[:, None, None, :], grey, pixels)
