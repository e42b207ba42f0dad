"""Decoding examples into one array of bytes, on all cores."""

import hashlib
import os
import shutil
import struct
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from math import prod
from pathlib import Path
from statistics import median_low
from threading import Lock
from typing import NamedTuple
from warnings import catch_warnings

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from evaluators.cache import scratch_folder
from evaluators.data import limits
from evaluators.data.examples import Example, Report, silent
from evaluators.data.near_duplicates import THUMBNAIL, thumbnails_of
from evaluators.data.resizing import fit_image, is_grey, upright_size
from evaluators.hardware.device import usable_cores
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import TaskShape

LARGEST_SIDE = 224  # unless the user asks for more

_SIZED, _SAMPLE = 3000, 500  # more images than the first number are judged by a sample
_COLOUR_PIXELS = 30_000_000  # looked at, before colour files with no colour count as grey
_CHUNK = 64
_UNSYNCED_BYTES = 120_000_000
_THREADED_PIXELS = 64 * 64  # smaller images are all interpreter time, and threads only contend
_WHOLE_PIXELS = 160 * 160  # a larger JPEG may be decoded at reduced size
_UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, struct.error)


class Decoded(NamedTuple):
    pixels: NDArray[np.uint8]  # N×H×W×C
    digests: list[str]  # of each image, whatever its size here; empty where it could not be read
    thumbnails: NDArray[np.uint8]


def _opened(example: Example) -> tuple[bytes | None, Image.Image]:
    """With the file's bytes, if those and not its pixels are to identify it."""
    try:
        content, image = example.read()
        is_huge = image.width * image.height > limits.MAX_PIXELS
    except Image.DecompressionBombError:
        is_huge = True
    if is_huge:
        raise InputError(
            f"{example.name} has over {limits.MAX_PIXELS // 10**6} megapixels; shrink or remove it"
        )
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    is_large_jpeg = image.format in ("JPEG", "MPO") and prod(image.size) > _WHOLE_PIXELS
    return content if is_large_jpeg and isinstance(content, bytes) else None, image


@contextmanager
def _unless_unreadable() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _UNREADABLE:
        pass


def natural_shape(examples: Sequence[Example]) -> Shape:
    """The typical image's channels and size."""
    sample = examples[:: 1 if len(examples) <= _SIZED else len(examples) // _SAMPLE]
    sizes, grey, looked = list[tuple[int, int]](), True, 0
    for example in sample:
        with _unless_unreadable(), catch_warnings(action="ignore"):
            size = upright_size(image := _opened(example)[1])
            if (
                grey
                and not is_grey(image)
                and looked < _COLOUR_PIXELS * (1 + len(sizes)) / len(sample)
            ):
                image.draft(None, (32, 32))
                looked += prod(image.size)
                channels = np.asarray(fit_image(image, 3, 32, 32))
                grey = bool((channels == channels[..., :1]).all())
            sizes.append(size)
    if not sizes:
        raise InputError(f"none of the images can be read, starting with {examples[0].name}")
    width, height = (median_low(sides) for sides in zip(*sizes, strict=True))
    typical = TaskShape((1 if grey else 3, height, width), 0)
    return typical.at(min(LARGEST_SIDE, max(height, width)))


def _fitted(example: Example, shape: Shape, exact: bool) -> tuple[bytes, str]:
    (identity, image), (channels, height, width) = _opened(example), shape
    if identity is None:  # so that it is one image in any layout or lossless format
        whole = fit_image(image, 3, *reversed(upright_size(image)))
        identity = (content := whole.tobytes()) + repr(whole.size).encode()
        if shape == (3, whole.height, whole.width):
            return content, _digest(identity)
    elif not exact:
        side = max(height, width)
        image.draft(None, (max(side, min(2 * side, LARGEST_SIDE)),) * 2)
    return fit_image(image, channels, height, width).tobytes(), _digest(identity)


def _digest(identity: bytes) -> str:
    return hashlib.sha256(identity).hexdigest()[:16]


def decode(
    examples: Sequence[Example],
    shape: Shape,
    *,
    exact: bool,
    file: Path | None = None,
    report: Report = silent,
) -> Decoded:
    """Into a .npy `file` if one is given, or if memory is not the place for so much.

    Unless `exact`, large JPEGs are decoded at reduced size, which is several times quicker.
    """
    channels, height, width = shape
    if channels not in (1, 3):
        raise InputError(f"images have 1 or 3 channels, not {channels}; change --input")
    whole, each = (len(examples), height, width, channels), prod(shape)
    scratch = scratch_folder("images") if not file and prod(whole) > limits.HELD_BYTES else None
    if file := file or (scratch and scratch / "pixels.npy"):
        purpose = f"{len(examples):,} images of {channels}x{height}x{width}"
        limits.check_room(
            file.parent, prod(whole), f"holding {purpose}", ", give a smaller --input"
        )
        mapped = np.lib.format.open_memmap(file, "w+", np.uint8, whole)
        pixels: NDArray[np.uint8] = mapped
        if scratch:
            weakref.finalize(pixels, shutil.rmtree, scratch, ignore_errors=True)
    else:
        pixels = np.empty(whole, np.uint8)
    digests, writing = [""] * len(examples), Lock()
    thumbnails = np.empty((len(examples), *THUMBNAIL), np.uint8)

    def decode_chunk(first: int) -> None:
        chunk = np.zeros((min(_CHUNK, len(examples) - first), *whole[1:]), np.uint8)
        for example in examples[first : first + _CHUNK]:
            example.ask_ahead()
        for index, row in enumerate(chunk, start=first):
            with _unless_unreadable():
                content, digests[index] = _fitted(examples[index], shape, exact)
                row[:] = np.frombuffer(content, np.uint8).reshape(row.shape)
        thumbnails[first : first + _CHUNK] = thumbnails_of(chunk)
        if stream is None:
            pixels[first : first + _CHUNK] = chunk
            return
        with writing:  # not through the map, whose pages would count as this process's memory
            stream.seek(mapped.offset + first * each)
            stream.write(chunk.data)

    threads = min(torch.get_num_threads(), usable_cores()) if _worth_threads(examples) else 1
    with ExitStack() as stack:
        stack.enter_context(catch_warnings(action="ignore"))  # of odd metadata, and of large images
        stream = stack.enter_context(file.open("r+b")) if file else None
        stack.callback((pool := ThreadPoolExecutor(threads)).shutdown, cancel_futures=True)
        for number, _ in enumerate(pool.map(decode_chunk, range(0, len(examples), _CHUNK))):
            report(f"Reading the images: {number * _CHUNK:,} of {len(examples):,}")
            if stream and number % (1 + _UNSYNCED_BYTES // (_CHUNK * each)) == 0:
                os.fsync(stream.fileno())  # so that the disk works while the threads do
        if stream:
            stream.flush()
            os.fsync(stream.fileno())
    return Decoded(pixels, digests, thumbnails)


def _worth_threads(examples: Sequence[Example]) -> bool:
    with suppress(*_UNREADABLE, IndexError), catch_warnings(action="ignore"):
        return prod(_opened(examples[0])[1].size) >= _THREADED_PIXELS
    return True
