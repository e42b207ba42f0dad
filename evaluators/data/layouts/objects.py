"""Data from Python: a torch Dataset, any sequence of pairs, arrays, or a dict of those by split."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from threading import Lock
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset

from evaluators.data import limits
from evaluators.data.examples import SPLIT_NAMES, Content, Example, Listing
from evaluators.data.fitting import fit_image, is_grey, upright_size
from evaluators.data.layouts import arrays
from search_spaces.errors import InputError

_READING = Lock()  # a Dataset need not be safe for threads
_KEYS = (("image", "img"), ("label", "labels", "fine_label", "target"), ("group",))


def list_objects(data: Any) -> Listing:
    if not isinstance(data, Mapping):
        return _list_part(data, "", None)
    if unknown := [key for key in data if str(key).lower() not in SPLIT_NAMES]:
        raise InputError(f"the data's keys are splits: train, val or test, not {unknown[0]!r}")
    parts = [_list_part(part, f"{key}:", SPLIT_NAMES[key.lower()]) for key, part in data.items()]
    examples = [one for part in parts for one in part.examples]
    return Listing(examples, arrays.classes_of(examples, parts[0].classes if parts else None))


def _list_part(data: Any, prefix: str, split: str | None) -> Listing:
    data = data.dataset if isinstance(data, DataLoader) else data
    if not isinstance(data, Iterable) and not hasattr(data, "__getitem__"):
        raise InputError(
            f"data is a path, a Dataset or (images, labels), not {type(data).__name__}"
        )
    names = getattr(data, "classes", None)  # torchvision's convention
    if isinstance(features := getattr(data, "features", None), Mapping):  # Hugging Face's
        names = getattr(features.get("label"), "names", None)
    if type(data) in (tuple, list) and len(data) in (2, 3) and not isinstance(data[0], tuple):
        if isinstance(data[0], np.ndarray) or hasattr(data[0], "numpy"):
            return arrays.list_arrays(
                [arrays.Part(prefix + "images", data[0], data[1], split, *data[2:])]
            )
        if len({len(column) for column in data}) > 1:
            raise InputError("the data's images and labels differ in number")
        data = list(zip(*data, strict=True))
    names = None if names is None else list(names)
    is_indexed = (
        hasattr(data, "__len__")
        and hasattr(data, "__getitem__")
        and not isinstance(data, IterableDataset)
    )
    items = (data[index] for index in range(len(data))) if is_indexed else data
    examples, held = [], 0
    for index, item in enumerate(items):
        limits.check_count(index)
        try:
            image, label, group = _fields(item)
            source: Any = (
                os.fspath(image) if isinstance(image, str | os.PathLike) else _content(image)
            )
            held += getattr(source, "nbytes", 0)
            if is_indexed and held > limits.HELD_BYTES:
                source = partial(_read_again, data, index)
            text = arrays.label_text(label, names)
            examples.append(
                Example(f"{prefix}{index}", source, text, split, arrays.group_text(group))
            )
        except (TypeError, ValueError) as error:
            raise InputError(f"item {index} of the data is no (image, label): {error}") from None
    return Listing(examples, arrays.classes_of(examples, names))


def _fields(item: Any) -> tuple[Any, Any, Any]:
    if isinstance(item, Mapping):
        image, label, group = (next((item[k] for k in keys if k in item), None) for keys in _KEYS)
        if image is None or label is None:
            raise ValueError(f"it has the keys {', '.join(map(str, item))}")
        return image, label, group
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
