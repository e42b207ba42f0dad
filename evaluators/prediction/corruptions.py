"""Ways in which photos from the field are worse than those of a data set.

They are applied at the network's input size. Their strengths were chosen by hand, to be plain to
the eye while the subject is still easy to recognise.
"""

import io
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch import Tensor

_BRIGHTNESS = 0.4
_BLUR_RADIUS = 0.01  # of the longer side
_JPEG_QUALITY = 20


def _dimmed(image: Image.Image) -> Image.Image:
    return image.point([round(value * _BRIGHTNESS) for value in range(256)] * len(image.getbands()))


def _blurred(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(max(0.5, _BLUR_RADIUS * max(image.size))))


def _compressed(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "jpeg", quality=_JPEG_QUALITY)
    return Image.open(file)


CORRUPTIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "unchanged": lambda image: image,
    "dim light": _dimmed,
    "blur": _blurred,
    "compression": _compressed,
}


def corrupted(pixels: Tensor, name: str) -> Tensor:
    """Returns a changed copy of N×C×H×W bytes."""
    arrays = pixels.permute(0, 2, 3, 1).squeeze(3).numpy()
    changed = np.stack([np.asarray(CORRUPTIONS[name](Image.fromarray(array))) for array in arrays])
    return torch.from_numpy(changed).view(*changed.shape[:3], -1).permute(0, 3, 1, 2)
