"""A training's loss against the images seen, in a bounded number of points."""

import torch
from torch import Tensor

from evaluators.training import TrainingError

CURVE_KEY = "curve"  # A checkpoint's state holds the curve under this key.

_STEPS_PER_READ = 16  # Reading the losses is the only thing that waits for the device.
_MAX_POINTS = 96


class Curve:
    def __init__(self, earlier: Tensor | None) -> None:
        self._sums = torch.zeros(0, 3, dtype=torch.float64) if earlier is None else earlier
        self._unread: list[tuple[int, Tensor]] = []

    def add(self, images: int, loss: Tensor) -> None:
        self._unread.append((images, loss.clone()))  # A replayed step overwrites its loss.
        if len(self._unread) == _STEPS_PER_READ:
            self.sums()

    def sums(self) -> Tensor:
        """Returns a row for each point: its steps, and the sums of their images and losses."""
        if self._unread:
            images, losses = zip(*self._unread, strict=True)
            new = torch.tensor([[1] * len(images), images, torch.stack(losses).tolist()]).T
            if not new.isfinite().all():
                raise TrainingError("diverged: the loss is not finite")
            sums = torch.cat([self._sums, new.double()])
            self._unread = []
            self._sums = _thinned(sums) if len(sums) > _MAX_POINTS else sums
        return self._sums

    def points(self) -> list[tuple[int, float]]:
        sums = self.sums()
        if (sums[:, 0] > 1).any():
            sums = _thinned(sums)  # The latest points are then as smooth as the earlier ones.
        rows = sums.tolist()
        return [(round(images / steps), round(loss / steps, 4)) for steps, images, loss in rows]


def _thinned(sums: Tensor) -> Tensor:
    """Merges the points into evenly spaced bins, and leaves room for more."""
    images = sums[:, 1] / sums[:, 0]
    count = _MAX_POINTS * 2 // 3
    bins = (images / images[-1] * (count - 1)).round().long()
    merged = sums.new_zeros(count, 3).index_add_(0, bins, sums)
    return merged[merged[:, 0] > 0]
