"""Decoding examples into one array of bytes, on all cores."""

import hashlib
import os
import shutil
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from math import prod
from pathlib import Path
from statistics import median_low
from threading import Lock
from typing import Any, NamedTuple
from warnings import catch_warnings

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from pillow_heif import register_heif_opener

from evaluators.cache import scratch_folder
from evaluators.data import limits
from evaluators.data.descriptors import THUMBNAIL_SIDE, THUMBNAILS, thumbnails_of
from evaluators.data.examples import Example, Report, silent
from evaluators.data.resizing import ValueRange, fit_image, is_deep, is_grey, upright_size
from evaluators.data.value_ranges import fit_value_range
from evaluators.hardware.device import usable_cores
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import TaskShape

LARGEST_SIDE = 224  # unless the user asks for more

# These were all chosen by hand.
_MAX_SURVEYED, _SAMPLE = 3000, 500  # more images than the first number are judged by a sample
_COLOUR_PIXELS = 30_000_000  # this many are looked at before colourless RGB files count as grey
_DEPTH_SAMPLE = 50  # this many images are opened to tell whether any has over 8 bits
_CHUNK = 64
_UNSYNCED_BYTES = 120_000_000
_THREADED_PIXELS = 64 * 64  # smaller images are all interpreter time, and threads only contend
_WHOLE_PIXELS = 160 * 160  # a larger JPEG may be decoded at reduced size

register_heif_opener()


class Decoded(NamedTuple):
    pixels: NDArray[np.uint8]  # N×H×W×C
    digests: list[str]  # of each image, whatever its size here; empty where it could not be read
    thumbnails: NDArray[np.uint8]
    faults: dict[int, str]  # for each image that could not be read, the reason
    value_range: ValueRange


def _opened(example: Example) -> tuple[bytes | None, Image.Image]:
    """Returns the file's bytes, if those and not its pixels are to identify it, and the image."""
    try:
        content, image = example.read()
        is_huge = image.width * image.height > limits.MAX_PIXELS
    except Image.DecompressionBombError:
        is_huge = True
    if is_huge:
        raise InputError(
            f"{example.name} has over {limits.MAX_PIXELS // 10**6} megapixels; shrink or remove it"
        )
    is_large_jpeg = image.format in ("JPEG", "MPO") and prod(image.size) > _WHOLE_PIXELS
    return content if is_large_jpeg and isinstance(content, bytes) else None, image


@contextmanager
def _noting_fault(faults: dict[int, str], row: int) -> Iterator[None]:
    """Records why an image cannot be read. Pillow's plugins raise errors of nearly every type."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnidentifiedImageError:
        faults[row] = "it is damaged, or in a format that Pillow does not read"
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        faults[row] = reason or type(error).__name__


def _sample_of(examples: Sequence[Example]) -> Sequence[Example]:
    return examples[:: 1 if len(examples) <= _MAX_SURVEYED else len(examples) // _SAMPLE]


def natural_shape(examples: Sequence[Example]) -> Shape:
    """Returns the typical image's channels and size."""
    sample = _sample_of(examples)
    sizes: list[tuple[int, int]] = []
    faults: dict[int, str] = {}
    all_grey = True
    pixels_seen = 0
    for row, example in enumerate(sample):
        with _noting_fault(faults, row), catch_warnings(action="ignore"):
            _, image = _opened(example)
            size = upright_size(image)
            allowance = _COLOUR_PIXELS * (1 + len(sizes)) / len(sample)
            if all_grey and not is_grey(image) and pixels_seen < allowance:
                image.draft(None, (32, 32))
                pixels_seen += prod(image.size)
                channels = np.asarray(fit_image(image, 3, 32, 32))
                all_grey = bool((channels == channels[..., :1]).all())
            sizes.append(size)
    if not sizes:
        raise InputError(
            f"none of the images can be read, starting with {examples[0].name} ({faults[0]})"
        )
    width, height = (median_low(sides) for sides in zip(*sizes, strict=True))
    typical = TaskShape((1 if all_grey else 3, height, width), 0)
    return typical.at(min(LARGEST_SIDE, max(height, width)))


def value_range_of(examples: Sequence[Example]) -> ValueRange:
    """Returns the range for `fit_image` that suits the images of more than 8 bits, if any."""

    def deep_images(sample: Sequence[Example]) -> Iterator[NDArray[Any]]:
        for example in sample:
            values = None
            with _noting_fault({}, 0), catch_warnings(action="ignore"):
                _, image = _opened(example)
                values = np.asarray(image) if is_deep(image) else None
            if values is not None:
                yield values

    if next(deep_images(examples[:: 1 + len(examples) // _DEPTH_SAMPLE]), None) is None:
        return None
    return fit_value_range(deep_images(_sample_of(examples)))


def _decode_image(
    example: Example, shape: Shape, value_range: ValueRange, exact: bool
) -> tuple[Image.Image, str, Image.Image]:
    """Returns the image at that shape, its digest, and a colour image to make thumbnails of."""
    identity, image = _opened(example)
    channels, height, width = shape
    if identity is None:  # its pixels identify it, so it is one image in any lossless format
        whole_width, whole_height = upright_size(image)
        whole = fit_image(image, 3, whole_height, whole_width, value_range)
        # Its own values stay the same when other images change the data's range.
        is_rescaled = value_range and is_deep(image)
        content = np.asarray(image, "<f8").tobytes() if is_rescaled else whole.tobytes()
        digest = _digest(content + repr(whole.size).encode())
        if shape == (3, whole_height, whole_width):
            return whole, digest, whole
        return fit_image(image, channels, height, width, value_range), digest, whole
    detail = 2 * THUMBNAIL_SIDE  # a thumbnail of fewer pixels than this would be blurred
    if not exact:
        side = max(height, width)
        image.draft(None, (max(side, detail, min(2 * side, LARGEST_SIDE)),) * 2)
    fitted = fit_image(image, channels, height, width)
    whole_width, whole_height = upright_size(image)
    return fitted, _digest(identity), fit_image(image, 3, whole_height, whole_width)


def _digest(identity: bytes) -> str:
    return hashlib.sha256(identity).hexdigest()[:16]


def decode(
    examples: Sequence[Example],
    shape: Shape,
    value_range: ValueRange = None,
    *,
    exact: bool,
    with_thumbnails: bool = True,
    file: Path | None = None,
    report: Report = silent,
) -> Decoded:
    """Decodes into memory, or into a .npy `file` if one is given or the pixels are too many.

    Unless `exact`, large JPEGs are decoded at reduced size, which is several times quicker.
    """
    channels, height, width = shape
    if channels not in (1, 3):
        raise InputError(f"images have 1 or 3 channels, not {channels}; change --input")
    whole = (len(examples), height, width, channels)
    image_bytes = prod(shape)
    scratch = scratch_folder("images") if not file and prod(whole) > limits.HELD_BYTES else None
    if scratch:
        file = scratch / "pixels.npy"
    if file:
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
    digests = [""] * len(examples)
    thumbnails = np.zeros((len(examples), *THUMBNAILS), np.uint8)
    faults: dict[int, str] = {}
    writing = Lock()

    def decode_chunk(first: int) -> None:
        chunk = np.zeros((min(_CHUNK, len(examples) - first), *whole[1:]), np.uint8)
        for example in examples[first : first + _CHUNK]:
            example.ask_ahead()
        for index, row in enumerate(chunk, start=first):
            with _noting_fault(faults, index):
                image, digest, colour = _decode_image(examples[index], shape, value_range, exact)
                row[:] = np.frombuffer(image.tobytes(), np.uint8).reshape(row.shape)
                if with_thumbnails:
                    thumbnails[index] = thumbnails_of(colour)
                digests[index] = digest
        if stream is None:
            pixels[first : first + _CHUNK] = chunk
            return
        with writing:  # not through the map, whose pages would count as this process's memory
            stream.seek(mapped.offset + first * image_bytes)
            stream.write(chunk.data)

    threads = min(torch.get_num_threads(), usable_cores()) if _worth_threads(examples) else 1
    with ExitStack() as stack:
        stack.enter_context(catch_warnings(action="ignore"))  # of odd metadata, and of large images
        stream = stack.enter_context(file.open("r+b")) if file else None
        pool = ThreadPoolExecutor(threads)
        stack.callback(pool.shutdown, cancel_futures=True)
        for number, _ in enumerate(pool.map(decode_chunk, range(0, len(examples), _CHUNK))):
            report(f"Reading the images: {number * _CHUNK:,} of {len(examples):,}")
            if stream and number % (1 + _UNSYNCED_BYTES // (_CHUNK * image_bytes)) == 0:
                os.fsync(stream.fileno())  # so that the disk works while the threads do
        if stream:
            stream.flush()
            os.fsync(stream.fileno())
    return Decoded(pixels, digests, thumbnails, faults, value_range)


def decode_exactly(
    examples: Sequence[Example], shape: Shape, value_range: ValueRange = None
) -> tuple[NDArray[np.uint8], dict[int, str]]:
    """Returns the pixels and faults of an exact `decode`, without the time that digests take."""
    channels, height, width = shape
    pixels = np.zeros((len(examples), height, width, channels), np.uint8)
    faults: dict[int, str] = {}
    for index, (example, row) in enumerate(zip(examples, pixels, strict=True)):
        try:
            with _noting_fault(faults, index):
                image = fit_image(_opened(example)[1], channels, height, width, value_range)
                row[:] = np.frombuffer(image.tobytes(), np.uint8).reshape(row.shape)
        except InputError as error:  # One huge file must not end a long stream.
            faults[index] = str(error)
    return pixels, faults


def _worth_threads(examples: Sequence[Example]) -> bool:
    with _noting_fault({}, 0), catch_warnings(action="ignore"):
        return prod(_opened(examples[0])[1].size) >= _THREADED_PIXELS
    return True
