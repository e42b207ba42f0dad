"""Reads files, folders, arrays and Pillow images as a stream of batches, in bounded memory."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from evaluators.data.decoding import decode_exactly
from evaluators.data.examples import Example
from evaluators.data.files import DOCUMENT, HIDDEN, scan
from evaluators.data.layouts.objects import content_of
from evaluators.data.resizing import ValueRange
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape

_BATCH = 16  # It was chosen by hand, and affects only speed.
_CHANNEL_COUNTS = (1, 3, 4)


class Batch(NamedTuple):
    names: list[str]  # A file has its path, and any other image its position in the input.
    faults: dict[int, str]  # For each position in `names` that cannot be read, this says why.
    pixels: Tensor  # It has a row for each name.


def list_images(images: Any) -> Iterator[Example]:
    """Takes one image, file or folder, or any iterable of them, which is read only as needed."""
    items = [images] if _is_single(images) else images
    if not isinstance(items, Iterable) or isinstance(items, Mapping):
        raise InputError(
            f"give files, folders, arrays or Pillow images, not {type(images).__name__}"
        )
    for position, item in enumerate(items):
        if isinstance(item, str | os.PathLike):
            yield from _files_at(os.path.expanduser(item))
            continue
        try:
            content = content_of(item)
        except (TypeError, ValueError, OSError) as error:
            raise InputError(f"item {position} is no image: {error}") from None
        # The copy lets a camera write its next frame into the same buffer.
        yield Example(str(position), content if isinstance(content, bytes) else content.copy(), "")


def _is_single(images: Any) -> bool:
    """An array of three dimensions is a stack of grey images, unless one can be its channels."""
    if isinstance(images, np.ndarray | Tensor) and images.ndim > 1:
        has_channels = images.shape[0] in _CHANNEL_COUNTS or images.shape[-1] in _CHANNEL_COUNTS
        return images.ndim == 2 or (images.ndim == 3 and has_channels)
    return isinstance(images, str | os.PathLike | bytes | Image.Image)


def _files_at(path: str) -> Iterator[Example]:
    """Whatever may be a picture is listed, so that one which cannot be read is reported."""
    if not os.path.exists(path):
        raise InputError(f"there is no file or folder {path!r}")
    if not os.path.isdir(path):
        yield Example(path, path, "")
        return
    files = scan(Path(path))
    reasons = files.others | files.unreachable
    doubtful = {name: why for name, why in reasons.items() if why not in (HIDDEN, DOCUMENT)}
    if not (files.images or doubtful):
        raise InputError(f"{path} holds no images")
    for name in sorted([*files.images, *doubtful]):
        file = os.path.join(path, os.path.normpath(name))
        yield Example(file, partial(_refuse, doubtful[name]) if name in doubtful else file, "")


def _refuse(reason: str) -> bytes:
    raise ValueError(reason)


def read_batches(
    examples: Iterable[Example], shape: Shape, value_range: ValueRange = None
) -> Iterator[Batch]:
    """Yields the images in order, while each thread decodes one batch ahead."""

    def read(chunk: list[Example]) -> Batch:
        pixels, faults = decode_exactly(chunk, shape, value_range)
        names = [example.name for example in chunk]
        return Batch(names, faults, torch.from_numpy(pixels).permute(0, 3, 1, 2))

    remaining, threads = iter(examples), torch.get_num_threads()
    pending = deque[Future[Batch]]()
    with ThreadPoolExecutor(threads) as pool:
        while chunk := list(islice(remaining, _BATCH)):
            pending.append(pool.submit(read, chunk))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (batch.result() for batch in pending)
