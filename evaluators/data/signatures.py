"""Perceptual hashes, which recognise a copy of an image that is no longer at hand.

A signature holds a thumbnail's coarsely rounded descriptor. That lacks the colours, the fine
detail and the phases that a picture is made of. Its last byte says how near the most similar other
image came: a copy must come much nearer, so parts of one design are not taken for each other.

Signatures are stored. A change to them, or to the descriptors, needs a new version of `Provenance`.
"""

from collections.abc import Sequence
from functools import cache
from math import sqrt

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from evaluators.data.alignment import improved, slopes_of, warped
from evaluators.data.descriptors import Descriptor, detail_of, distinct_thumbnails
from evaluators.data.neighbours import Index, best_distinct

# These were chosen by hand, with `studies/copy_detection.py`.
_DESCRIPTOR = Descriptor(21, scales=(1, 0.87, 0.76, 1.14, 1.28), max_shift=4)
_COARSE_FREQUENCY = 14  # the search uses only the features below it, which tolerate more shift
_MIN_SIMILARITY = 0.65  # of a view that is worth refining
_REFINED, _STEPS = 4, 5  # views of each image, and steps for each
_NUDGE = 0.01  # of the affine map, for finite differences
_BATCH = 256
_MAX_DISTANCE, _MAX_MARGIN_SHARE = 0.065, 0.25  # a copy must be within both
_ROUNDING, _RESOLUTION = 0.017, 0.005  # the distance that rounding adds, and how much that varies
_TELLING_SHARE = 0.08  # of the images; if so many are copies, those limits may be widened
_TAIL, _MAX_WIDENING = 8, 3  # the furthest copy is about _TAIL times as far as the 90th percentile
# Max's optimal 3-bit quantiser of a normal variable, in standard deviations.
_LEVELS = torch.tensor([-2.152, -1.344, -0.756, -0.245, 0.245, 0.756, 1.344, 2.152])
_BIT_VALUES = np.array([4, 2, 1], np.uint8)

SIGNATURE_BYTES = 46


def signatures_of(
    thumbnails: NDArray[np.uint8], groups: Sequence[str], isolation: NDArray[np.float32]
) -> list[set[bytes]]:
    """Returns each image's signatures.

    Its margin is its distance from the nearest image of other `groups`, whether by their
    descriptors or, as `isolation` gives it, once they are aligned.
    """
    images, sources, rows = distinct_thumbnails(thumbnails)
    vectors = torch.cat([_describe(detail_of(batch.float())) for batch in images.split(_BATCH)])
    owners = torch.from_numpy(np.unique(groups, return_inverse=True)[1][sources])
    similarities, _ = Index(vectors).nearest(vectors, (owners, owners))
    nearest = np.minimum(1 - similarities.numpy(), isolation[sources]).clip(0, 1)
    margins = np.rint(255 * nearest).astype(np.uint8)
    deviations = vectors @ _mixing() * vectors.shape[1] ** 0.5
    levels = torch.bucketize(deviations, (_LEVELS[1:] + _LEVELS[:-1]) / 2).byte().numpy()
    bits = (levels[:, :, None] & _BIT_VALUES).reshape(len(levels), -1)
    table = np.column_stack([np.packbits(bits, axis=1), margins])
    return [{table[row].tobytes() for row in own} for own in rows]


def recognised(thumbnails: NDArray[np.uint8], signatures: Sequence[bytes]) -> list[tuple[int, int]]:
    """Returns pairs of positions: of an image, and of a signature that it is a copy of."""
    table = np.frombuffer(b"".join(signatures), np.uint8).reshape(len(signatures), -1)
    is_coarse = _DESCRIPTOR.frequencies < _COARSE_FREQUENCY
    bits = np.unpackbits(table, axis=1, count=3 * len(is_coarse)).reshape(len(table), -1, 3)
    vectors = F.normalize(_LEVELS[torch.from_numpy(bits @ _BIT_VALUES).int()] @ _mixing().T)
    index = Index(F.normalize(vectors[:, is_coarse]))
    images, _, own = distinct_thumbnails(thumbnails)
    matches = [_matches(batch.float(), vectors, index) for batch in images.split(_BATCH)]
    rows, distances = (torch.cat(parts)[own].flatten(1) for parts in zip(*matches, strict=True))
    margins = torch.tensor(table[:, -1])[rows] / 255
    distances = (distances - _ROUNDING).clamp(min=_RESOLUTION)
    ratios = distances / (_MAX_MARGIN_SHARE * margins).clamp(max=_MAX_DISTANCE)
    is_copy = ratios < _widening(ratios.amin(1))
    return list(zip(is_copy.nonzero()[:, 0].tolist(), rows[is_copy].tolist(), strict=True))


def _widening(ratios: Tensor) -> float:
    """Returns the factor for the limits, given each image's distance over its own limit.

    Where many images are heavily altered copies, those just past the limit are probably copies too.
    """
    copies = ratios[ratios < 1]
    if len(copies) < _TELLING_SHARE * len(ratios):
        return 1
    return float((_TAIL * copies.quantile(0.9)).clamp(1, _MAX_WIDENING))


@cache
def _mixing() -> Tensor:
    """Returns a rotation that spreads a descriptor evenly over its numbers, so all round alike."""
    size = len(_DESCRIPTOR.frequencies)
    steps = torch.arange(size) + 0.5
    return torch.cos(torch.pi / size * steps[:, None] * steps) * sqrt(2 / size)  # a DCT-IV


def _describe(details: Tensor) -> Tensor:
    return _DESCRIPTOR.invariants(_DESCRIPTOR.coefficients(details, 1))[0].contiguous()


def _matches(images: Tensor, vectors: Tensor, index: Index) -> tuple[Tensor, Tensor]:
    """Returns the rows of each image's likeliest signatures, and its distances from them."""
    views = _DESCRIPTOR.invariants(_DESCRIPTOR.coefficients(detail_of(images))).transpose(0, 1)
    queries = F.normalize(views[:, :, _DESCRIPTOR.frequencies < _COARSE_FREQUENCY].flatten(0, 1))
    coarse, rows = (match.view(len(images), -1) for match in index.nearest(queries))
    fine = (views * vectors[rows]).sum(2)
    chosen = best_distinct(coarse + fine, rows, _REFINED)
    rows, distances = rows.gather(1, chosen), 1 - fine.gather(1, chosen)
    is_likely = coarse.gather(1, chosen) > _MIN_SIMILARITY
    if is_likely.any():
        sources, targets = images[is_likely.nonzero()[:, 0]], vectors[rows[is_likely]]
        refined = _refined_distances(sources, targets, _DESCRIPTOR.warps(chosen[is_likely]))
        distances[is_likely] = distances[is_likely].minimum(refined)
    return rows, distances


def _refined_distances(images: Tensor, targets: Tensor, warps: Tensor) -> Tensor:
    """Moves each view until its descriptor is as near its target as it will come."""
    for _ in range(_STEPS):
        details = detail_of(warped(images, warps)[0])
        vectors = _describe(details)
        nudged = details.flatten(1)[:, None] + _NUDGE * slopes_of(details)
        changes = _describe(nudged.flatten(0, 1)).view(len(images), 6, -1) - vectors[:, None]
        warps = improved(warps, changes / _NUDGE, targets - vectors)
    return 1 - (_describe(detail_of(warped(images, warps)[0])) * targets).sum(1)
