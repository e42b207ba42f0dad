"""Shuffled, augmented batches. Each depends only on the seed and the step, so resuming is exact."""

from math import inf, log

import torch
from torch import Tensor
from torch.nn import functional as F

from evaluators.data.pixels import Pixels
from evaluators.hardware.device import available_memory
from evaluators.tasks import CLASSIFY, Augmentation, Movement, Task
from evaluators.training import ERASE, FLIP, LIGHT, SHIFT, USUAL_AUGMENTATIONS

# Augmentation only slows learning until images repeat, so each kind starts at its own epoch. The
# epochs and the amounts were chosen by hand, on validation images.
SHIFT_FROM_EPOCH = 2
SHIFT_SHARE = 1 / 8  # An image moves by up to this share of a side, either way.
THUMBNAIL_SIDE = 32
THUMBNAIL_SHIFT = 1 / 20  # Thumbnails come centred, and have little margin to lose.
ERASE_FROM_EPOCH = 5
ERASE_SHARE = 0.3  # The erased patch has this share of each side.
# Light changes from the first epoch. Brightening goes less far, since it clips.
DARKEST, BRIGHTEST = 0.55, 1.3
TINT = 0.08  # Each channel's gain differs from the image's by up to this share.

# Images that need more than this share of a GPU's free memory are sent a batch at a time.
_MAX_RESIDENT_SHARE = 0.15
_UPLOAD_CHUNK = 1024


class Batches:
    """The training batches, by step.

    An epoch's random numbers go to the device together, so that no step waits for a transfer.
    """

    def __init__(
        self,
        pixels: Pixels,
        labels: Tensor,
        mirrorable_classes: Tensor,
        size: int,
        seed: int,
        device: torch.device,
        unlabelled: Pixels | None = None,
        task: Task = CLASSIFY,
        augment: tuple[str, ...] = USUAL_AUGMENTATIONS,
    ) -> None:
        """The `labels` are those of the `pixels`, followed by fillers for the `unlabelled`."""
        self.labels = labels
        self.size = size
        self.seed = seed
        self.device = device
        self.per_epoch = len(labels) // size
        self._task = task
        allowed = task.augmentation(labels, mirrorable_classes)
        self._augmentation = Augmentation(
            allowed.mirrorable & (FLIP in augment),
            allowed.shifts and SHIFT in augment,
            allowed.erases and ERASE in augment,
        )
        self._changes_light = LIGHT in augment

        self._parts = [pixels] if unlabelled is None else [pixels, unlabelled]
        self._parts_device = torch.device("cpu")
        self._upload_epoch = _upload_epoch(self._parts, device)

        sides = pixels.shape[2:]
        share = SHIFT_SHARE if max(sides) > THUMBNAIL_SIDE else THUMBNAIL_SHIFT
        self._margins = [round(side * share) for side in sides]
        self._mirrored_first = torch.randint(2, [len(labels)], generator=self._generator(-1))

        # `_draw` replaces these at the start of each epoch.
        self._epoch = -1
        self._order = self._draws = self._gains = self._shuffled_labels = torch.empty(0)

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        """Returns the images, as bytes in channels-last order, and their labels."""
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
        if self._changes_light:
            pixels = (pixels * self._gains[batch]).round_().clamp_(max=255).to(torch.uint8)
        movement = Movement(mirrored, down, right, pixels.shape[2:])
        labels = self._task.move_labels(self._shuffled_labels[batch], movement)
        return pixels.contiguous(memory_format=torch.channels_last), labels

    def _taken(self, rows: Tensor) -> Tensor:
        if len(self._parts) == 1:
            return self._parts[0][rows]
        labelled, unlabelled = self._parts
        is_labelled = rows < len(labelled)
        taken = torch.empty(len(rows), *labelled.shape[1:], dtype=torch.uint8)
        taken[is_labelled] = labelled[rows[is_labelled]]
        taken[~is_labelled] = unlabelled[rows[~is_labelled] - len(labelled)]
        return taken

    def _upload(self) -> None:
        channels, *sides = self._parts[0].shape[1:]
        shape = (len(self.labels), *sides, channels)
        resident = torch.empty(shape, dtype=torch.uint8, device=self.device).permute(0, 3, 1, 2)
        filled = 0
        for part in self._parts:
            for chunk in part.split(_UPLOAD_CHUNK):
                resident[filled : filled + len(chunk)] = chunk
                filled += len(chunk)
        self._parts = [resident]
        self._parts_device = self.device
        self._upload_epoch = inf

    def _draw(self, epoch: int) -> None:
        if epoch >= self._upload_epoch:
            self._upload()
        generator = self._generator(epoch)
        order = torch.randperm(len(self.labels), generator=generator)
        # Alternating beats tossing a coin each time: two epochs then show both views of an image.
        mirror = self._augmentation.mirrorable[order] * ((self._mirrored_first[order] + epoch) % 2)
        ranges = [*(2 * margin + 1 for margin in self._margins), *self._parts[0].shape[2:]]
        places = [torch.randint(count, order.shape, generator=generator) for count in ranges]
        if self._changes_light:
            self._gains = _gains(len(order), self._parts[0].shape[1], generator).to(self.device)
        self._epoch = epoch
        self._order = order.to(self._parts_device)
        self._draws = torch.stack([mirror, *places]).to(self.device)
        self._shuffled_labels = self.labels[order].to(self.device)

    def _generator(self, epoch: int) -> torch.Generator:
        # The CPU generator keeps only 32 bits of its seed, so both parts are mixed into those.
        return torch.Generator().manual_seed(hash((self.seed, 1, epoch + 1)) % 2**32)


def _upload_epoch(parts: list[Pixels], device: torch.device) -> float:
    """Returns the epoch from which the images are kept on the device, which may be never."""
    needed = sum(part.nbytes for part in parts)
    if device.type == "cpu" or needed >= _MAX_RESIDENT_SHARE * available_memory(device):
        return inf
    # Reading all of a mapped file pays only for a training that gets past its first epoch.
    return 0 if all(isinstance(part, Tensor) for part in parts) else 1


def _gains(count: int, channels: int, generator: torch.Generator) -> Tensor:
    """Returns a factor for each image and channel, uniform in its logarithm."""
    brightness = torch.empty(count, 1, 1, 1).uniform_(
        log(DARKEST), log(BRIGHTEST), generator=generator
    )
    tint = torch.empty(count, channels, 1, 1).uniform_(-TINT, TINT, generator=generator)
    return (brightness + tint).exp()


def _shifted(pixels: Tensor, margins: list[int], top: Tensor, left: Tensor) -> Tensor:
    count, _, height, width = pixels.shape
    down, across = margins
    padded = F.pad(pixels, (across, across, down, down), mode="replicate")
    each = torch.arange(count, device=pixels.device)
    return padded.unfold(2, height, 1).unfold(3, width, 1)[each, :, top, left]


def _erased(pixels: Tensor, row: Tensor, column: Tensor) -> Tensor:
    def band(side: int, centres: Tensor) -> Tensor:
        places = torch.arange(side, device=pixels.device)
        return (places - centres[:, None]).abs() < ERASE_SHARE * side / 2

    rows, columns = band(pixels.shape[2], row), band(pixels.shape[3], column)
    grey = pixels[:, :, ::4, ::4].float().mean().to(pixels.dtype)
    return torch.where(rows[:, None, :, None] & columns[:, None, None, :], grey, pixels)
