"""Data from Python: a torch Dataset, any sequence of pairs, arrays, or a dict of those by split."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from threading import Lock
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, Subset

from evaluators.data import DataSource, limits
from evaluators.data.columns import Columns, listing_of
from evaluators.data.examples import Content, Listing
from evaluators.data.labels import with_classes
from evaluators.data.layouts import arrays
from evaluators.data.names import PATH_WORDS, heading_among, is_split_name, splits_named_in
from evaluators.data.resizing import fit_image, is_deep, is_grey, upright_size
from search_spaces.errors import InputError

_READING = Lock()  # A Dataset need not be safe for threads.
_READ_TWICE = 8  # items, to catch random transforms
_POSITIONS = ("labels", "groups")  # what follows the images in a tuple


def list_objects(data: Any, options: DataSource) -> Listing:
    if not isinstance(data, Mapping):
        return _list_part(data, "", None, options)
    if unknown := [key for key in data if not is_split_name(str(key))]:
        raise InputError(f"the data's keys are splits: train, val or test, not {unknown[0]!r}")
    splits = splits_named_in(data)
    parts = [_list_part(part, f"{key}:", splits[key], options) for key, part in data.items()]
    whole = Listing(
        [example for part in parts for example in part.examples],
        [],
        skipped=[skipped for part in parts for skipped in part.skipped],
        columns={role: heading for part in parts for role, heading in part.columns.items()},
        unused_columns=list({heading: 0 for part in parts for heading in part.unused_columns}),
    )
    return with_classes(whole, True, parts[0].classes if parts else ())


def _list_part(data: Any, prefix: str, split: str | None, options: DataSource) -> Listing:
    is_collection = isinstance(data, Iterable) or hasattr(data, "__getitem__")
    if isinstance(data, DataLoader) or not is_collection:
        raise InputError(
            f"data is a path, a Dataset or (images, labels), not {type(data).__name__}"
        )
    if type(data) in (tuple, list) and len(data) in (2, 3) and not isinstance(data[0], tuple):
        if isinstance(data[0], np.ndarray | Tensor) and data[0].ndim > 1:
            columns = dict(zip(_POSITIONS, data[1:], strict=False))
            part = arrays.Part(prefix + "images", data[0], columns, split)
            return arrays.list_arrays([part], options)
        if len({len(column) for column in data}) > 1:
            raise InputError("the data's images and labels differ in number")
        data = list(zip(*data, strict=True))
    names = _class_names(data)
    data = _plain(data)
    is_indexed = (
        hasattr(data, "__len__")
        and hasattr(data, "__getitem__")
        and not isinstance(data, IterableDataset)
    )
    items = (data[index] for index in range(len(data))) if is_indexed else data
    images, cells = [], defaultdict[str, dict[int, Any]](dict)
    heading, held, rereads = "", 0, 0
    for index, item in enumerate(items):
        limits.check_count(index)
        try:
            heading, image, others = _fields(item)
            is_path = isinstance(image, str | os.PathLike)
            source: Any = os.fspath(image) if is_path else content_of(image)
            held += 0 if is_path else memoryview(source).nbytes
            if is_indexed and held > limits.HELD_BYTES and not is_path:
                first, source = source, partial(_read_again, data, index)
                rereads += 1
                if rereads <= _READ_TWICE and not np.array_equal(first, source()):
                    raise ValueError("it differs each time it is read; leave augmentation to nas")
        except (TypeError, ValueError) as error:
            raise InputError(f"item {index} of the data is no (image, label): {error}") from None
        images.append((f"{prefix}{index}", source))
        for key, value in others.items():
            cells[str(key)][index] = _cell(value)
    if not images:
        return Listing([], [])
    values = {key: list(map(column.get, range(len(images)))) for key, column in cells.items()}
    table = Columns("the data", heading, values, options, names)
    return listing_of(table.examples(images, split), [table], options)


def _class_names(data: Any) -> dict[str, Sequence[str]]:
    """Returns the names of the numbers in each column that has them."""
    if isinstance(data, Subset):
        return _class_names(data.dataset)
    features = getattr(data, "features", None)  # Hugging Face's convention
    if isinstance(features, Mapping):
        return {key: getattr(feature, "names", ()) for key, feature in features.items()}
    classes = None if hasattr(data, "iloc") else getattr(data, "classes", None)  # torchvision's
    return {} if classes is None else dict.fromkeys(("labels", "label", "target"), tuple(classes))


def _plain(data: Any) -> Any:
    """Returns a DataFrame's rows, or an ImageFolder's files, which then match their folder's."""
    if hasattr(data, "iloc"):
        return data.to_dict("records")
    if isinstance(data, Subset):
        return Subset(_plain(data.dataset), data.indices)
    is_folder = type(data).__name__ == "ImageFolder" and not (
        data.transform or data.target_transform
    )
    return data.samples if is_folder else data


def _fields(item: Any) -> tuple[str, Any, dict[str, Any]]:
    """Returns the key of the item's image, the image, and the other fields."""
    if isinstance(item, Mapping):
        key = heading_among(item, ("image", "img", *PATH_WORDS))
        if key is None:
            raise ValueError(f"it has the keys {', '.join(map(str, item))}")
        return key, item[key], {other: item[other] for other in item if other != key}
    if len(item) not in (2, 3):
        raise ValueError(f"it has {len(item)} parts")
    return "", item[0], dict(zip(_POSITIONS, tuple(item)[1:], strict=False))


def _cell(value: Any) -> Any:
    """Keeps what may be a label. Masks would fill the memory, so only their shape is kept."""
    if isinstance(value, np.ndarray | Tensor) and value.squeeze().ndim < 2:
        return value.tolist()
    if isinstance(value, Image.Image | np.ndarray | Tensor):
        return ["a mask of the shape", *np.asarray(value).shape]
    return value


def _read_again(data: Any, index: int) -> Content:
    with _READING:
        return content_of(_fields(data[index])[1])


def content_of(image: Any) -> Content:
    """Returns a file's bytes as they are, and the pixels of a Pillow image or an array."""
    if isinstance(image, bytes):
        return image
    if isinstance(image, Image.Image):
        if is_deep(image):  # The decoder scales these by the range of the whole data.
            return np.asarray(image)
        width, height = upright_size(image)
        return np.asarray(fit_image(image, 1 if is_grey(image) else 3, height, width))
    array = np.asarray(image)
    # One dark image cannot tell its range, so its type does.
    white = 65535 if array.dtype == np.uint16 else 1 if array.dtype.kind in "fb" else 255
    if array.dtype != np.uint8 and arrays.white_of(array) > white:
        raise ValueError(arrays.NORMALISED)
    return arrays.as_pixels(array, white)
