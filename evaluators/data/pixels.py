"""Images as N×C×H×W bytes in channels-last order: in memory, or mapped from a file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from evaluators.data import limits

_RESIZE_CHUNK = 256


def resize(pixels: Tensor, size: Sequence[int]) -> Tensor:
    """With Pillow's bilinear filter, which is what exports use."""
    if pixels.shape[2:] == tuple(size):
        return pixels
    return F.interpolate(pixels, size=tuple(size), mode="bilinear", antialias=True)


@dataclass(frozen=True, eq=False)
class Mapped:
    """Some rows of an array that is too large to copy. Each is resized as it is read."""

    store: NDArray[np.uint8]  # N×H×W×C
    rows: NDArray[np.int64]
    size: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), self.store.shape[3], *self.size

    @property
    def nbytes(self) -> int:
        return prod(self.shape)

    def __getitem__(self, chosen: slice | Tensor) -> Tensor:
        rows = self.rows[chosen if isinstance(chosen, slice) else chosen.numpy()]
        chunks = np.array_split(rows, 1 + len(rows) // _RESIZE_CHUNK)
        return torch.cat([resize(_as_tensor(self.store[one]), self.size) for one in chunks])

    def split(self, size: int) -> Iterator[Tensor]:
        return (self[first : first + size] for first in range(0, len(self), size))


Pixels = Tensor | Mapped


def rows_of(store: NDArray[np.uint8], rows: Sequence[int]) -> Pixels:
    chosen = np.array(rows, np.int64)
    if store.nbytes > limits.HELD_BYTES:
        return Mapped(store, chosen, store.shape[1:3])
    return _as_tensor(store[chosen])


def resized(pixels: Pixels, size: Sequence[int]) -> Pixels:
    if isinstance(pixels, Mapped):
        return Mapped(pixels.store, pixels.rows, tuple(size))
    if pixels.shape[2:] == tuple(size):
        return pixels
    return torch.cat([resize(chunk, size) for chunk in pixels.split(_RESIZE_CHUNK)])


def spread(pixels: Pixels, count: int) -> Tensor:
    """Up to that many, evenly spaced."""
    step = max(1, len(pixels) // count)
    return pixels[: step * count : step]


def _as_tensor(array: NDArray[Any]) -> Tensor:
    return torch.from_numpy(np.asarray(array)).permute(0, 3, 1, 2)
