"""Features that say which way an image twists, whatever its angle and wherever its object lies.

A circular harmonic filter of order m gives a complex response. Turning the image by an angle turns
that response by m times the angle, and mirroring the image conjugates it. So for two responses of
one order, the imaginary part of one times the other's conjugate ignores turning, and changes its
sign in a mirror. Summed over a whole image it would cancel, so it is first weighted by local
brightness, colour or contrast.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from evaluators.data.pixels import resize

# These were chosen by hand, on the generated shapes of studies/flip_detection.py.
SIDE = 32
_SCALES = (0.8, 1.5, 2.6)  # Each is the standard deviation of a filter's window, in pixels.
_RADIUS = 7
_STRIDE = 2
_NOISE_FLOOR = 0.02  # A response below this share of the image's contrast is damped.
_CHUNK = 32  # So many images' responses fit in a CPU's cache.


def chirality(pixels: Tensor) -> Tensor:
    """Returns a row of features for each image. A mirror image has about the opposite row."""
    small = resize(pixels, [min(side, SIDE) for side in pixels.shape[2:]])
    return torch.cat([_features(chunk.float()) for chunk in small.split(_CHUNK)])


def _features(images: Tensor) -> Tensor:
    images = images - images.mean((2, 3), keepdim=True)
    images = images / (images.square().mean((1, 2, 3), keepdim=True).sqrt() + 1)
    grey = images.mean(1, keepdim=True)
    blurred, edges, lines, forks = _responses(grey, _filters()).split(len(_SCALES), 1)
    brightness, edge_fields = [blurred.real], [edges]
    if images.shape[1] > 1:
        for tint in (images[:, :1] - grey, images[:, -1:] - grey):
            tints, tint_edges = _responses(tint, _filters()[:2, 1:]).chunk(2, 1)
            brightness.append(tints.real)
            edge_fields.append(tint_edges)

    # Multiplying by an edge's direction raises a response's order by one.
    edge_strengths = _magnitude(edges)
    directions = edges * (1 / (edge_strengths + 1e-6))
    by_order = (edge_fields, [lines, edges * directions], [forks, lines * directions])
    twists = torch.cat([_twists(torch.cat(fields, 1)) for fields in by_order], 1)
    everywhere = torch.ones_like(edge_strengths[:, :1])
    weights = torch.cat([everywhere, *brightness, edge_strengths, _magnitude(lines)], 1)
    return (weights @ twists.mT).flatten(1)


def _twists(responses: Tensor) -> Tensor:
    """Returns the twist of each pair of responses. The root keeps a few edges from deciding all."""
    damping = (_magnitude(responses) + _NOISE_FLOOR).rsqrt()
    real, imaginary = responses.real * damping, responses.imag * damping
    first, second = torch.triu_indices(real.shape[1], real.shape[1], offset=1)
    return imaginary[:, first] * real[:, second] - real[:, first] * imaginary[:, second]


def _magnitude(responses: Tensor) -> Tensor:
    """This is several times quicker than `abs`, which guards against overflow."""
    return (responses.real.square() + responses.imag.square()).sqrt()


def _responses(plane: Tensor, filters: Tensor) -> Tensor:
    """Returns complex responses, with axes for the image, the filter and the position."""
    kernels = torch.cat([filters.real, filters.imag]).flatten(0, 1)[:, None]
    padded = F.pad(plane, [_RADIUS] * 4, mode="replicate")
    real, imaginary = F.conv2d(padded, kernels, stride=_STRIDE).flatten(2).chunk(2, 1)
    return torch.complex(real.contiguous(), imaginary.contiguous())


@cache
def _filters() -> Tensor:
    """Returns complex kernels, with an axis for the orders from 0 to 3 and one for the scales."""
    offsets = torch.arange(-_RADIUS, _RADIUS + 1.0)
    positions = offsets + 1j * offsets[:, None]
    windows = torch.exp(-(positions.abs() ** 2) / (2 * torch.tensor(_SCALES)[:, None, None] ** 2))
    # The faint corners are cut, since denormal numbers slow a convolution down.
    windows = windows * (positions.abs() <= _RADIUS) * (windows > 1e-6)
    kernels = torch.stack([positions**order * windows for order in range(4)])
    return kernels / kernels.abs().sum((2, 3), keepdim=True)
