"""Data from Python: a torch Dataset, any sequence of pairs, arrays, or a dict of those by split."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from threading import Lock
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, Subset

from evaluators.data import limits
from evaluators.data.examples import (
    GROUP_WORDS,
    LABEL_WORDS,
    PATH_WORDS,
    SPLIT_NAMES,
    Content,
    Example,
    Listing,
    heading_among,
)
from evaluators.data.layouts import arrays
from evaluators.data.resizing import fit_image, is_grey, upright_size
from search_spaces.errors import InputError

_READING = Lock()  # a Dataset need not be safe for threads
_READ_TWICE = 8  # items, to catch random transforms


def list_objects(data: Any) -> Listing:
    if not isinstance(data, Mapping):
        return _list_part(data, "", None)
    if unknown := [key for key in data if str(key).lower() not in SPLIT_NAMES]:
        raise InputError(f"the data's keys are splits: train, val or test, not {unknown[0]!r}")
    parts = [_list_part(part, f"{key}:", SPLIT_NAMES[key.lower()]) for key, part in data.items()]
    examples = [one for part in parts for one in part.examples]
    return arrays.listed(examples, parts[0].classes if parts else None)


def _list_part(data: Any, prefix: str, split: str | None) -> Listing:
    if isinstance(data, DataLoader) or not (
        isinstance(data, Iterable) or hasattr(data, "__getitem__")
    ):
        raise InputError(
            f"data is a path, a Dataset or (images, labels), not {type(data).__name__}"
        )
    if type(data) in (tuple, list) and len(data) in (2, 3) and not isinstance(data[0], tuple):
        if isinstance(data[0], np.ndarray | Tensor) and data[0].ndim > 1:
            return arrays.list_arrays(
                [arrays.Part(prefix + "images", data[0], data[1], split, *data[2:])]
            )
        if len({len(column) for column in data}) > 1:
            raise InputError("the data's images and labels differ in number")
        data = list(zip(*data, strict=True))
    names, data = _class_names(data), _plain(data)
    is_indexed = (
        hasattr(data, "__len__")
        and hasattr(data, "__getitem__")
        and not isinstance(data, IterableDataset)
    )
    items = (data[index] for index in range(len(data))) if is_indexed else data
    examples, held, rereads = [], 0, 0
    for index, item in enumerate(items):
        limits.check_count(index)
        try:
            image, label, group = _fields(item)
            source: Any = (
                os.fspath(image) if isinstance(image, str | os.PathLike) else _content(image)
            )
            held += 0 if isinstance(source, str) else memoryview(source).nbytes
            if is_indexed and held > limits.HELD_BYTES and not isinstance(source, str):
                first, source = source, partial(_read_again, data, index)
                if (rereads := rereads + 1) <= _READ_TWICE and not np.array_equal(first, source()):
                    raise ValueError("it differs each time it is read; leave augmentation to nas")
            text = arrays.label_text(label, names)
            examples.append(
                Example(f"{prefix}{index}", source, text, split, arrays.group_text(group))
            )
        except (TypeError, ValueError) as error:
            raise InputError(f"item {index} of the data is no (image, label): {error}") from None
    return arrays.listed(examples, names)


def _class_names(data: Any) -> list[str] | None:
    if isinstance(data, Subset):
        return _class_names(data.dataset)
    names = getattr(data, "classes", None)  # torchvision's convention
    if isinstance(features := getattr(data, "features", None), Mapping):  # Hugging Face's
        names = getattr(features.get(heading_among(features, LABEL_WORDS)), "names", None)
    return None if names is None else list(names)


def _plain(data: Any) -> Any:
    """A DataFrame's rows. An ImageFolder's files, so that they are known as in their folder."""
    if hasattr(data, "iloc"):
        return data.to_dict("records")
    if isinstance(data, Subset):
        return Subset(_plain(data.dataset), data.indices)
    is_folder = type(data).__name__ == "ImageFolder" and not (
        data.transform or data.target_transform
    )
    return data.samples if is_folder else data


def _fields(item: Any) -> tuple[Any, Any, Any]:
    if isinstance(item, Mapping):
        roles = (("image", "img", *PATH_WORDS), LABEL_WORDS, GROUP_WORDS)
        image, label, group = (heading_among(item, words) for words in roles)
        if image is None or label is None:
            raise ValueError(f"it has the keys {', '.join(map(str, item))}")
        return item[image], item[label], item.get(group)
    if len(item) not in (2, 3):
        raise ValueError(f"it has {len(item)} parts")
    return item[0], item[1], item[2] if len(item) > 2 else None


def _read_again(data: Any, index: int) -> Content:
    with _READING:
        return _content(_fields(data[index])[0])


def _content(image: Any) -> Content:
    if isinstance(image, bytes):
        return image
    if isinstance(image, Image.Image):
        width, height = upright_size(image)
        return np.asarray(fit_image(image, 1 if is_grey(image) else 3, height, width))
    array = np.asarray(image)
    # One dark image cannot tell its range, so its type does.
    white = 65535 if array.dtype == np.uint16 else 1 if array.dtype.kind in "fb" else 255
    if array.dtype != np.uint8 and arrays.white_of(array) > white:
        raise ValueError("pixels must be bytes or lie in [0, 1]; leave normalisation to nas")
    return arrays.as_pixels(array, white)
