"""Finding images that are nearly the same: saved again, resized, or a little brighter.

Random projections of each thumbnail's edges give it a code. Sorting by parts of the codes brings
likely pairs together, so the time grows with the number of images and not with its square.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

THUMBNAIL_SIDE = 32
SIGNATURE_BYTES = 40

# A distance is 1 less the cosine between two thumbnails' edges.
_ALWAYS, _NEVER = 0.01, 0.05
_MUCH_NEARER = 0.08  # than other images come; trousers all look alike, and photos do not
_OTHERS, _NEAREST_OTHERS = 400, 8
_TINT, _BRIGHTNESS = 6, 40  # the most that their mean colours may differ, in bytes
_BITS, _DIFFERING_BITS = 512, 72  # at the greatest distance 52 differ, give or take 7
_NEIGHBOURS = 6
_CHUNK = 8192


class Links(NamedTuple):
    pairs: NDArray[np.int64]  # each row holds two positions, the lower first
    distances: NDArray[np.float32]


def thumbnail_of(image: Image.Image) -> NDArray[np.uint8]:
    small = image.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR)
    return np.asarray(small.convert("L", (1 / 3, 1 / 3, 1 / 3, 0)))


def find_copies(thumbnails: NDArray[np.uint8]) -> Links:
    pairs = alike_pairs(thumbnails)
    return Links(pairs, np.zeros(len(pairs), np.float32))


def signatures_of(thumbnails: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.zeros((0, SIGNATURE_BYTES), np.uint8)


def recognised(thumbnails: NDArray[np.uint8], signatures: NDArray[np.uint8]) -> NDArray[np.int64]:
    return np.zeros((0, 2), np.int64)


def alike_pairs(thumbnails: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Rows of two positions. Of many that are alike, enough pairs are found to join them."""
    planes = np.random.default_rng(0).standard_normal(
        (_edges(thumbnails[:1]).shape[1], _BITS), np.float32
    )
    chunks = (thumbnails[first : first + _CHUNK] for first in range(0, len(thumbnails), _CHUNK))
    codes = np.concatenate([np.packbits(_edges(chunk) @ planes > 0, axis=1) for chunk in chunks])
    likely = np.unique(np.concatenate([np.empty(0, np.int64), *_likely(codes)]))
    pairs = np.column_stack(np.divmod(likely, len(codes)))
    parts = np.array_split(pairs, 1 + len(pairs) // _CHUNK)
    ranked = np.argsort(codes.view(np.uint64)[:, 0], kind="stable")  # whatever the files' order
    others = _edges(thumbnails[ranked[:: 1 + len(ranked) // _OTHERS]])
    return np.concatenate([part[_are_alike(thumbnails[part.T], others)] for part in parts])


def _edges(thumbnails: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Of length 1, or 0 for a blank image. Plain backgrounds count for nothing in them."""
    grey = thumbnails.astype(np.float32).reshape(-1, 16, 2, 16, 2).sum((2, 4))
    size = 16 * 15
    edges = np.hstack([np.diff(grey, axis=axis).reshape(-1, size) for axis in (1, 2)])
    return np.asarray(edges / (np.linalg.norm(edges, axis=1, keepdims=True) + 1e-6))


def _likely(codes: NDArray[np.uint8]) -> Iterator[NDArray[np.int64]]:
    """Each pair as one number."""
    words = codes.view(np.uint64)
    for key in (*codes.view("<u4").T, *codes.view(">u4").T):
        order = np.argsort(key, kind="stable")
        ranked = words[order]
        for gap in range(1, min(_NEIGHBOURS + 1, len(order))):
            close = np.bitwise_count(ranked[:-gap] ^ ranked[gap:]).sum(1) <= _DIFFERING_BITS
            first, second = order[:-gap][close], order[gap:][close]
            yield np.minimum(first, second) * len(codes) + np.maximum(first, second)


def _are_alike(pairs: NDArray[np.uint8], others: NDArray[np.float32]) -> NDArray[np.bool_]:
    first, second = pairs
    change = first.mean((1, 2)) - second.mean((1, 2))
    is_same_colour = abs(change) < _BRIGHTNESS
    ours, theirs, rank = _edges(first), _edges(second), min(_NEAREST_OTHERS, len(others) - 1)
    usual = np.partition(1 - (ours + theirs) / 2 @ others.T, rank, axis=1)[:, rank]
    allowed = (_MUCH_NEARER * usual).clip(_ALWAYS, _NEVER)
    return np.asarray(is_same_colour & (1 - (ours * theirs).sum(1) < allowed))
