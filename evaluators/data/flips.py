"""Finding the classes that may be mirrored. A mirrored cat is a cat; a mirrored b is a d."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from evaluators.data.pixels import Pixels, resize

_PER_CLASS, _MIN_PER_CLASS, _IN_ALL = 300, 30, 12_000
_SIDE = 64
_THUMBNAIL = 8
_SHARED = 0.8  # 1 if every class leans the same way, 0 if they cancel
_TELLTALE = 0.8  # the share of images told from their mirror image above which a class is handed


def mirrorable_classes(pixels: Pixels, labels: Tensor, classes: int) -> Tensor:
    """A class is mirrorable unless its images can be told from their own mirror images."""
    leans: dict[Callable[[Tensor], Tensor], list[Tensor]] = {_layout: [], _edges: []}
    by_label = labels.argsort(stable=True).split(labels.bincount(minlength=classes).tolist())
    for members in by_label:
        sample = pixels[members[: min(_PER_CLASS, max(_MIN_PER_CLASS, _IN_ALL // classes))]]
        grey = (
            resize(sample, [min(side, _SIDE) for side in sample.shape[2:]])
            .float()
            .mean(1, keepdim=True)
        )
        for cue, by_class in leans.items():
            by_class.append(F.normalize(cue(grey) - cue(grey.flip(3)), dim=1, eps=1e-3))
    told = [[_told_apart(lean) for lean in _unshared(by_class)] for by_class in leans.values()]
    return torch.tensor(told).amax(0) < _TELLTALE


def _unshared(by_class: list[Tensor]) -> list[Tensor]:
    """Takes out a lean that all classes have, such as light from one side: it marks no label."""
    common = F.normalize(torch.stack([lean.mean(0) for lean in by_class]), dim=1).mean(0)
    if common.norm() < _SHARED:
        return by_class
    direction = F.normalize(common, dim=0)
    return [lean - torch.outer(lean @ direction, direction) for lean in by_class]


def _told_apart(lean: Tensor) -> float:
    """The share of images that differ from their mirror image as the rest of the class does."""
    return float(((lean * (lean.sum(0) - lean)).sum(1) > 0).float().mean())


def _layout(grey: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(grey, _THUMBNAIL).flatten(1)


def _edges(grey: Tensor) -> Tensor:
    """Statistics of slant and of corners, which do not depend on where the object is."""
    height, width = (min(max(side, 3), 32) for side in grey.shape[2:])
    grey = F.adaptive_avg_pool2d(grey, (height, width))
    across = grey[:, :, 1:-1, 2:] - grey[:, :, 1:-1, :-2]
    down = grey[:, :, 2:, 1:-1] - grey[:, :, :-2, 1:-1]
    moments = (across * down / (down.abs() + 1), across * down.abs(), across * across.abs())
    return torch.stack([moment.mean((1, 2, 3)) for moment in moments], 1)
