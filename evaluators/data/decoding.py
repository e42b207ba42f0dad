"""Decoding examples into one array of bytes, on all cores."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import median_low
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from evaluators.data.examples import Example
from evaluators.data.fitting import fit_image, is_grey, upright_size
from evaluators.hardware.device import total_memory
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import Task

LARGEST_SIDE = 224  # unless the user asks for more
_SAMPLE = 300
_CHUNK = 64
_THREADED_PIXELS = 64 * 64  # smaller images are all interpreter time, and threads only contend
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


class Decoded(NamedTuple):
    pixels: NDArray[np.uint8]  # N×H×W×C
    digests: list[str]  # of each source; empty where it could not be read


def natural_shape(examples: Sequence[Example]) -> Shape:
    """The typical image's channels and size, from an evenly spread sample."""
    sizes, grey = [], True
    for example in examples[:: max(1, len(examples) // _SAMPLE)]:
        with suppress(*_UNREADABLE):
            image = example.read()[1]
            sizes.append(upright_size(image))
            grey &= is_grey(image)
    if not sizes:
        raise InputError(f"none of the images can be read, starting with {examples[0].name}")
    width, height = (median_low(sides) for sides in zip(*sizes, strict=True))
    typical = Task((1 if grey else 3, height, width), 0)
    return typical.at(min(LARGEST_SIDE, max(height, width)))


def decode(examples: Sequence[Example], shape: Shape, *, exact: bool) -> Decoded:
    """Unless `exact`, large JPEGs are decoded at reduced size, which is several times quicker."""
    channels, height, width = shape
    if channels not in (1, 3):
        raise InputError(f"images have 1 or 3 channels, not {channels}; change --input")
    needed = len(examples) * channels * height * width
    if needed > total_memory(torch.device("cpu")) // 3:
        raise InputError(
            f"{len(examples):,} images of {channels}x{height}x{width} need {needed / 1e9:.1f} GB, "
            f"over a third of this machine's memory; give a smaller --input"
        )
    pixels = np.zeros((len(examples), height, width, channels), np.uint8)
    digests = [""] * len(examples)

    def decode_chunk(first: int) -> None:
        for index in range(first, min(first + _CHUNK, len(examples))):
            with suppress(*_UNREADABLE):
                content, image = examples[index].read()
                if not exact:
                    image.draft(None, (2 * max(height, width),) * 2)
                fitted = fit_image(image, channels, height, width)
                pixels[index] = np.frombuffer(fitted.tobytes(), np.uint8).reshape(pixels.shape[1:])
                digests[index] = hashlib.sha256(content).hexdigest()[:16]

    chunks = range(0, len(examples), _CHUNK)
    threads = torch.get_num_threads() if _worth_threads(examples) else 1
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(decode_chunk, chunks))
    return Decoded(pixels, digests)


def _worth_threads(examples: Sequence[Example]) -> bool:
    with suppress(*_UNREADABLE, IndexError):
        image = examples[0].read()[1]
        return image.width * image.height >= _THREADED_PIXELS
    return True
