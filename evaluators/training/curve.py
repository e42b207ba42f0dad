"""A training's loss against the images seen, in a bounded number of points."""

import torch
from torch import Tensor

from evaluators.training import TrainingError

KEY = "curve"  # in a checkpoint's state

_READ_EVERY = 16  # steps; reading the losses is all that waits for the device
_MAX_POINTS = 96


class Curve:
    def __init__(self, earlier: Tensor | None) -> None:
        self._sums = torch.zeros(0, 3, dtype=torch.float64) if earlier is None else earlier
        self._unread: list[tuple[int, Tensor]] = []

    def add(self, images: int, loss: Tensor) -> None:
        self._unread.append((images, loss.clone()))  # a replayed step overwrites its loss
        if len(self._unread) == _READ_EVERY:
            self.sums()

    def sums(self) -> Tensor:
        """For each point: its steps, and the sums of their images and of their losses."""
        if self._unread:
            images, losses = zip(*self._unread, strict=True)
            new = torch.tensor([[1] * len(images), images, torch.stack(losses).tolist()]).T
            if not new.isfinite().all():
                raise TrainingError("diverged: the loss is not finite")
            sums, self._unread = torch.cat([self._sums, new.double()]), []
            self._sums = _thinned(sums) if len(sums) > _MAX_POINTS else sums
        return self._sums

    def points(self) -> list[tuple[int, float]]:
        sums = self.sums()
        rows = (_thinned(sums) if (sums[:, 0] > 1).any() else sums).tolist()  # evenly smooth
        return [(round(images / steps), round(loss / steps, 4)) for steps, images, loss in rows]


def _thinned(sums: Tensor) -> Tensor:
    images, count = sums[:, 1] / sums[:, 0], _MAX_POINTS * 2 // 3
    bins = (images / images[-1] * (count - 1)).round().long()
    merged = sums.new_zeros(count, 3).index_add_(0, bins, sums)
    return merged[merged[:, 0] > 0]
