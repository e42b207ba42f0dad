"""Laying one thumbnail over another, to measure how much of their detail agrees."""

import torch
from torch import Tensor
from torch.nn import functional as F

from evaluators.data.descriptors import THUMBNAIL_SIDE, blurred, detail_of

# These were chosen by hand, with `studies/copy_detection.py`.
_STAGES = ((2, 3, 0.45), (1, 2, 1.0))  # each has a stride, its steps, and the distance that passes
_FINE_BLUR = 1.2
_MIN_OVERLAP = 0.4


def _points(side: int) -> Tensor:
    """Returns the homogeneous coordinates of the pixels' centres, which lie between -1 and 1."""
    line = (torch.arange(side) + 0.5) * (2 / side) - 1
    return torch.stack([line.repeat(side), line.repeat_interleave(side), torch.ones(side * side)])


def warped(images: Tensor, warps: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the images under those affine maps, and where they have pixels to show."""
    side = images.shape[-1]
    grid = (warps @ _points(side)).view(-1, 2, side, side)
    inside = (grid[:, 0].abs() < 1 - 1 / side) & (grid[:, 1].abs() < 1 - 1 / side)
    grid = grid.permute(0, 2, 3, 1)
    moved = F.grid_sample(images[:, None], grid, padding_mode="border", align_corners=False)
    return moved[:, 0], inside


def slopes_of(images: Tensor) -> Tensor:
    """Returns how each image changes with each of an affine map's six numbers."""
    side = images.shape[-1]
    down, across = torch.gradient(images, spacing=2 / side, dim=(1, 2))
    return (torch.stack([across, down], 1).flatten(2)[:, :, None] * _points(side)).flatten(1, 2)


def improved(warps: Tensor, slopes: Tensor, errors: Tensor) -> Tensor:
    """Takes one damped Gauss-Newton step, given the errors and how the six numbers change them."""
    normal = slopes @ slopes.mT
    damping = 0.01 * normal.diagonal(dim1=1, dim2=2).mean(1) + 1e-6
    normal = normal + damping[:, None, None] * torch.eye(6)
    step: Tensor = torch.linalg.solve(normal, slopes @ errors[:, :, None])
    return warps + warps[:, :, :2] @ step.view(-1, 2, 3).clamp(-0.2, 0.2)


def distances_when_aligned(ours: Tensor, theirs: Tensor, warps: Tensor) -> Tensor:
    """Refines the maps by Lucas and Kanade's method. Returns 1 less each pair's correlation."""
    distances = torch.ones(len(warps))
    alive = torch.arange(len(warps))
    for stride, steps, limit in _STAGES:
        sources, targets = (
            F.avg_pool2d(detail_of(side[alive])[:, None], stride)[:, 0] for side in (ours, theirs)
        )
        weights = _centre_weights(THUMBNAIL_SIDE // stride)
        slopes = slopes_of(targets) * weights
        for _ in range(steps):
            moved, inside = warped(sources, warps)
            errors = (targets - moved).flatten(1) * inside.flatten(1) * weights
            warps = improved(warps, slopes, errors)
        moved, inside = warped(sources, warps)
        passes = _distances(moved, targets, inside.flatten(1) * weights) < limit
        alive, warps = alive[passes], warps[passes]
        if not len(alive):
            return distances
    moved, inside = warped(ours[alive], warps)
    sources, targets = (
        detail_of(blurred(side, 0.5), _FINE_BLUR) for side in (moved, theirs[alive])
    )
    weights = inside.flatten(1) * _centre_weights(THUMBNAIL_SIDE)
    overlap = inside.float().mean((1, 2)) * torch.linalg.det(warps[:, :, :2]).abs().clamp(max=1)
    distances[alive] = torch.where(overlap > _MIN_OVERLAP, _distances(sources, targets, weights), 1)
    return distances


def _centre_weights(side: int) -> Tensor:
    """The corners count for nothing, since turning an image fills them with a plain colour."""
    radii: Tensor = _points(side)[:2].norm(dim=0)
    return ((1.05 - radii) * 4).clamp(0, 1)


def _distances(ours: Tensor, theirs: Tensor, weights: Tensor) -> Tensor:
    return 1 - F.cosine_similarity(ours.flatten(1) * weights, theirs.flatten(1) * weights)
