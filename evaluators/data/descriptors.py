"""Describing a thumbnail by numbers that stay the same when it is turned, mirrored or recoloured.

A disc of the thumbnail is expanded in Fourier-Bessel functions. Turning the disc changes only the
phase of each angular order's coefficients, so their products with each other do not change. Crops
and shifts are met by describing many discs of one thumbnail, which are called its views.
"""

import hashlib
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

THUMBNAIL_SIDE = 32
THUMBNAILS = (2, THUMBNAIL_SIDE, THUMBNAIL_SIDE)  # the shape of one image's thumbnails

# These were chosen by hand, with `studies/copy_detection.py`. Lengths are in a thumbnail's pixels.
_RADIUS = 15
_BACKGROUND_BLUR, _CONTRAST_BLUR = 2.5, 3.0
_CONTRAST_FLOOR = 0.3  # of the image's mean contrast; it keeps the noise of flat areas faint
_ANGLES = 64
_SAME_PICTURE = 0.97  # the correlation of two thumbnails' edges
_NEARLY_SQUARE = 1.1  # the longer side over the shorter


def thumbnails_of(image: Image.Image) -> NDArray[np.uint8]:
    """Returns two grey thumbnails of an RGB image, which survive different alterations.

    The first shows the whole image's luma, and survives stretching, JPEG and fading. The second
    shows its central square, and survives turning. If colour makes much of the picture, the second
    is the plain mean of the channels, which also survives a change of hue.
    """
    size = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    whole = square = image.resize(size, Image.Resampling.BILINEAR)
    if max(image.size) > _NEARLY_SQUARE * min(image.size):
        square = ImageOps.fit(image, size, Image.Resampling.BILINEAR)
    greys = whole.convert("L"), square.convert("L"), square.convert("L", (1 / 3, 1 / 3, 1 / 3, 0))
    content = b"".join(grey.tobytes() for grey in greys)
    thumbnails = np.frombuffer(content, np.uint8).reshape(3, *size)
    luma, mean = np.diff(thumbnails[1:].astype(np.float32)).reshape(2, -1)
    is_colourful = luma @ mean < _SAME_PICTURE * ((luma @ luma) * (mean @ mean)) ** 0.5
    return thumbnails[[0, 2 if is_colourful else 1]]


def distinct_thumbnails(
    thumbnails: NDArray[np.uint8],
) -> tuple[Tensor, NDArray[np.int64], NDArray[np.int64]]:
    """Returns the different thumbnails, an image that has each, and each image's rows among them.

    They are ordered by content, so that results are the same whatever the files are called.
    """
    flat = thumbnails.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    keys = np.array([hashlib.sha256(thumbnail.tobytes()).digest() for thumbnail in flat], "S8")
    _, firsts, rows = np.unique(keys, return_index=True, return_inverse=True)
    return torch.from_numpy(flat[firsts]), firsts // THUMBNAILS[0], rows.reshape(-1, THUMBNAILS[0])


@cache
def _blur_matrix(sigma: float) -> Tensor:
    positions = torch.arange(THUMBNAIL_SIDE)
    weights = torch.exp(-0.5 * ((positions[:, None] - positions) / sigma) ** 2)
    weights[weights < 1e-4] = 0  # products of tiny numbers are denormal, and slow
    return weights / weights.sum(1, keepdim=True)


def blurred(images: Tensor, sigma: float) -> Tensor:
    matrix = _blur_matrix(sigma)
    return ((images @ matrix.T).mT.contiguous() @ matrix.T).mT.contiguous()


def detail_of(images: Tensor, background_blur: float = _BACKGROUND_BLUR) -> Tensor:
    """Removes shading and evens out contrast, so that texture counts as much as an outline."""
    detail = images - blurred(images, background_blur)
    energy = blurred(detail.square(), _CONTRAST_BLUR)
    floor = _CONTRAST_FLOOR**2 * energy.mean((-2, -1), keepdim=True)
    return detail * (energy + floor + 1).rsqrt()


class Descriptor:
    """Describes each view of an image up to a spatial frequency, in radians a radius."""

    def __init__(self, frequency: float, scales: Sequence[float], max_shift: int) -> None:
        self.frequency = frequency
        # A view is its centre's offset and its scale. The first is the whole, central disc.
        steps = sorted(range(-max_shift, max_shift + 1, 2), key=abs)
        shifts = [(x, y) for x, y in product(steps, steps) if abs(x) + abs(y) <= max_shift + 2]
        self.views = torch.tensor([(x, y, scale) for scale in scales for x, y in shifts])

    @cached_property
    def _zeros(self) -> list[NDArray[np.float64]]:
        """For each angular order, the radial frequencies of its functions."""
        from scipy.special import jn_zeros  # it is slow to import, and workers never need it

        every = (jn_zeros(order, 16) for order in range(int(self.frequency)))
        return [zeros[zeros < self.frequency] for zeros in every if zeros[0] < self.frequency]

    @cached_property
    def _orders(self) -> Tensor:
        return torch.tensor([order for order, zeros in enumerate(self._zeros) for _ in zeros])

    @cached_property
    def frequencies(self) -> Tensor:
        """The highest frequency that each of the `invariants` depends on."""
        first, *others = self._zeros
        tails = [zeros[gap:] for zeros in others if len(zeros) > 1 for gap in range(len(zeros))]
        return torch.from_numpy(np.concatenate([first, *tails]))

    @cached_property
    def _basis(self) -> Tensor:
        """Its dimensions are the real and imaginary parts, the functions, views and pixels."""
        from scipy.special import jv

        rows, columns = np.indices((THUMBNAIL_SIDE,) * 2).reshape(2, -1) - (THUMBNAIL_SIDE - 1) / 2
        x, y, scale = self.views.double().numpy().T[..., None]
        points = (columns - x + 1j * (rows - y)) / (scale * _RADIUS)
        radii, steps = abs(points), np.linspace(0, 1, 200)
        functions = []
        for order, zeros in enumerate(self._zeros):
            phases = np.exp(1j * order * np.angle(points)) * (2**0.5 if order else 1)
            for zero in zeros:
                radial = jv(order, zero * steps) / abs(jv(order + 1, zero))
                functions.append(np.interp(radii, steps, radial, right=0) * phases)
        stacked = np.array(functions, np.complex64)
        return torch.from_numpy(np.stack([stacked.real, stacked.imag]))

    def coefficients(self, details: Tensor, views: int | None = None) -> Tensor:
        """Returns 2 × functions × views × images, for all the views or only the first ones."""
        return self._basis[:, :, :views] @ details.flatten(1).T

    def invariants(self, coefficients: Tensor) -> Tensor:
        """Returns a unit vector, in the last dimension, for each view and image."""
        first, *others = coefficients.split([len(zeros) for zeros in self._zeros], 1)
        features = [first[0]]
        for real, imaginary in others:
            count = len(real)
            power = real.square() + imaginary.square()
            total = power.sum(0)
            scale = (total + 1e-6).rsqrt()
            if count > 1:  # taking the mean out makes unrelated images' vectors orthogonal
                features.append((power - total / count) * scale)
            for gap in range(1, count):
                products = real[gap:] * real[:-gap] + imaginary[gap:] * imaginary[:-gap]
                features.append(products * (2**0.5 * scale))
        stacked = torch.cat(features)
        return (stacked * (stacked.square().sum(0) + 1e-9).rsqrt()).movedim(0, -1)

    def best_warps(self, ours: Tensor, theirs: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
        """Finds the turn and mirroring that best lay each of our views over their central disc.

        Both sides' coefficients are 2 × functions × pairs. Returns the correlations, and the
        affine maps from their points to ours, as `affine_grid` takes them.
        """
        ours, theirs = (torch.complex(*F.normalize(side, dim=(0, 1))) for side in (ours, theirs))  # type: ignore[arg-type]
        angles = torch.arange(_ANGLES) * (2 * torch.pi / _ANGLES)
        turns = torch.exp(-1j * self._orders[:, None] * angles)
        scores = [((ours * other).T @ turns).real for other in (theirs.conj(), theirs)]
        correlations, best = torch.cat(scores, 1).max(1)
        cos, sin = angles[best % _ANGLES].cos(), angles[best % _ANGLES].sin()
        mirror = 1 - 2 * (best // _ANGLES)
        turn = torch.stack([cos, -sin * mirror, sin, cos * mirror], 1).view(-1, 2, 2)
        warps = self.warps(views)
        warps[:, :, :2] = warps[:, :, :2] @ turn
        return correlations, warps

    def warps(self, views: Tensor) -> Tensor:
        """Returns the affine maps that bring those views to the centre."""
        chosen = self.views[views]
        shifts = chosen[:, :2, None] * (2 / THUMBNAIL_SIDE)
        return torch.cat([chosen[:, 2, None, None] * torch.eye(2), shifts], 2)
