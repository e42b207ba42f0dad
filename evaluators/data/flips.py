"""Finding the classes that may be mirrored. A mirrored cat is a cat, but a mirrored b is a d.

A cue gives each image a lean: a vector that is reversed when the image is mirrored. The leans of a
class that looks the same in a mirror point every way, and cancel.
"""

from math import log

import torch
from torch import Tensor
from torch.nn import functional as F

from evaluators.data.chirality import SIDE, chirality
from evaluators.data.pixels import Pixels, resize

# All of these were chosen by hand. studies/flip_detection.py shows what they find and what they
# spare, on generated shapes and on real photos.
_MAX_PER_CLASS = 300
_MIN_PER_CLASS = 30
_MAX_IMAGES = 12_000  # This is exceeded only to give each class its minimum.
_MAX_TWIST_IMAGES = 3_000  # So is this. Twists cost six times as much as the other cues.
_GREY_SIDE = 64
_LAYOUT_SIDE = 8
_EDGE_SIDE = 32
_DETAIL_ZOOM = 3
_MIN_SHARED_LEAN = 0.8  # The mean direction's length is 1 if all classes agree, and 0 if none do.
_MIN_TOLD_APART = 0.8  # A class is handed if this share of it can be told from its mirror image.
_MIN_OPPOSITION = 0.6  # This is a share of the opposition between exact mirror images.
_MIN_SIGMAS = 3.5  # One pair's opposition must be so many standard errors from none.

_CLASSES_AT_ONCE = 256  # This bounds the memory for comparing every pair of classes.


def mirrorable_classes(pixels: Pixels, labels: Tensor, classes: int) -> Tensor:
    """Returns, for each class, whether its images may be mirrored in training.

    They may not if most of them can be told from their own mirror images, or if mirroring makes
    them lean the way another class does. The second test finds a faint difference too, since it is
    the difference that the network has to learn.
    """
    per_class, twists_per_class = (
        min(_MAX_PER_CLASS, max(_MIN_PER_CLASS, images // classes))
        for images in (_MAX_IMAGES, _MAX_TWIST_IMAGES)
    )
    members = labels.argsort(stable=True).split(labels.bincount(minlength=classes).tolist())
    leans = [_leans(pixels[rows[:per_class]], twists_per_class) for rows in members]
    layouts, slants, *twists = (list(by_class) for by_class in zip(*leans, strict=True))

    is_handed = torch.zeros(classes, dtype=torch.bool)
    for by_class in (layouts, slants):
        shares = [_share_told_apart(class_leans) for class_leans in _without_shared_lean(by_class)]
        is_handed |= torch.tensor(shares) >= _MIN_TOLD_APART
    for by_class in (layouts, slants, *twists):
        is_handed |= _has_opposite(by_class)
    return ~is_handed


def _leans(pixels: Tensor, twist_count: int) -> list[Tensor]:
    """Returns the images' leans by layout, by slant, by twist, and by the twist of fine detail."""
    grey = _shrunk(pixels, _GREY_SIDE).float().mean(1, keepdim=True)
    leans = [
        F.normalize(cue(grey) - cue(grey.flip(3)), dim=1, eps=1e-3) for cue in (_layout, _slants)
    ]
    pixels = pixels[:twist_count]
    leans.append(chirality(pixels))
    if min(pixels.shape[2:]) >= 2 * SIDE:
        # A screw's thread vanishes in a thumbnail, so the middle of the image is looked at closely.
        zoomed = _shrunk(pixels, _DETAIL_ZOOM * SIDE)
        top, left = ((side - SIDE) // 2 for side in zoomed.shape[2:])
        leans.append(chirality(zoomed[:, :, top : top + SIDE, left : left + SIDE]))
    return leans


def _shrunk(pixels: Tensor, max_side: int) -> Tensor:
    return resize(pixels, [min(side, max_side) for side in pixels.shape[2:]])


def _layout(grey: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(grey, _LAYOUT_SIDE).flatten(1)


def _slants(grey: Tensor) -> Tensor:
    """Returns statistics of slant and of corners, which do not depend on where the object is."""
    height, width = (min(max(side, 3), _EDGE_SIDE) for side in grey.shape[2:])
    grey = F.adaptive_avg_pool2d(grey, (height, width))
    across = grey[:, :, 1:-1, 2:] - grey[:, :, 1:-1, :-2]
    down = grey[:, :, 2:, 1:-1] - grey[:, :, :-2, 1:-1]
    moments = (across * down / (down.abs() + 1), across * down.abs(), across * across.abs())
    return torch.stack([moment.mean((1, 2, 3)) for moment in moments], 1)


def _without_shared_lean(by_class: list[Tensor]) -> list[Tensor]:
    """Takes out a lean that all classes have, such as light from one side: it marks no label."""
    common = F.normalize(torch.stack([leans.mean(0) for leans in by_class]), dim=1).mean(0)
    if common.norm() < _MIN_SHARED_LEAN:
        return by_class
    direction = F.normalize(common, dim=0)
    return [leans - torch.outer(leans @ direction, direction) for leans in by_class]


def _share_told_apart(leans: Tensor) -> float:
    """Returns the share of a class's images that lean the same way as the rest of the class."""
    return float(((leans * (leans.sum(0) - leans)).sum(1) > 0).float().mean())


def _has_opposite(by_class: list[Tensor]) -> Tensor:
    """Returns, for each class, whether some other class clearly leans the opposite way."""
    sizes = torch.tensor([len(leans) for leans in by_class])
    leans = torch.cat(by_class)
    # Features and images are scaled alike. The floor keeps rounding errors from being magnified.
    scales = leans.square().mean(0).sqrt()
    leans = F.normalize(leans / (scales + 1e-4 * scales.max() + 1e-3), dim=1)
    sums = torch.stack([class_leans.sum(0) for class_leans in leans.split(sizes.tolist())])

    # If each image were as likely as its mirror image, two classes' agreement would have a mean of
    # zero and this standard error. Its tails are exponential, so more pairs need a higher bar.
    totals = sums / sizes.clamp(min=1).sqrt()[:, None]
    standard_error = (leans.T @ leans / len(leans)).norm()
    pairs = max(1, len(sizes) * (len(sizes) - 1) // 2)
    significant = (_MIN_SIGMAS + log(pairs) / 2) * standard_error
    # Noise alone gives a total a squared length of 1. The rest is the class's own lean.
    strengths = (totals.square().sum(1) - 1) / sizes

    has_opposite = []
    for rows in torch.arange(len(sizes)).split(_CLASSES_AT_ONCE):
        opposition = -totals[rows] @ totals.T
        # Classes that are exact mirror images would be opposed this much. Without this test, a
        # strongly handed class would find an opposite in the noise of a symmetric one.
        mirrored = (strengths[rows, None] + strengths) / 2 * torch.outer(sizes[rows], sizes).sqrt()
        is_opposite = (opposition > significant) & (opposition > _MIN_OPPOSITION * mirrored)
        has_opposite.append(is_opposite.any(1))
    return torch.cat(has_opposite)
