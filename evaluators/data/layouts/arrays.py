"""Images and labels as arrays, whatever the order of their axes and the type of their numbers."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evaluators.data import DataSource
from evaluators.data.columns import Columns, listing_of
from evaluators.data.examples import Listing
from evaluators.data.limits import check_count
from search_spaces.errors import InputError

NORMALISED = "pixels must be bytes or lie in [0, 1]; leave normalisation to nas"

_RANGE_SAMPLE = 2000  # images
_NARROW = 1 / 8  # of the range up to white, which would leave 32 greys; chosen by hand


class Part(NamedTuple):
    name: str
    images: Any
    columns: Mapping[str, Any]  # arrays with an entry for each image, such as "labels"
    split: str | None = None
    heading: str = ""  # what the data calls the images


def list_arrays(parts: Iterable[Part], options: DataSource, names: Sequence[str] = ()) -> Listing:
    """`names` are those of the classes 0, 1, 2 and so on."""
    examples, tables = [], []
    for part in parts:
        images = part.images
        check_count(len(images))
        values = {key: np.asarray(column).tolist() for key, column in part.columns.items()}
        for key, column in values.items():
            if len(column) != len(images):
                raise InputError(
                    f"{part.name} has {len(images):,} images and {len(column):,} in {key!r}"
                )
        table = Columns(part.name, part.heading, values, options)
        if names and table.label:
            table = Columns(part.name, part.heading, values, options, {table.label: names})
        try:
            white = _scale_of(np.asarray(images[:: 1 + len(images) // _RANGE_SAMPLE]))
        except (TypeError, ValueError) as error:
            raise InputError(f"{part.name}: {error}") from None
        rows = [
            (f"{part.name}:{row}", partial(_row, images, row, white)) for row in range(len(images))
        ]
        examples += table.examples(rows, part.split)
        tables.append(table)
    return listing_of(examples, tables, options)


def _row(images: Any, row: int, white: float | None) -> NDArray[Any]:
    return as_pixels(np.asarray(images[row]), white)


def _scale_of(sample: NDArray[Any]) -> float | None:
    """Returns white, or None if the decoder must choose a range. Refuses a wrong shape at once."""
    is_grey = {_channels_last(image).ndim for image in sample} == {2}
    if is_grey and sample.dtype.kind == "i" and sample.min() < 0:  # as in a CT scan
        return None
    white = white_of(sample)
    if white == 255 or float(sample.max()) - float(sample.min()) >= _NARROW * white:
        return white
    if not is_grey and sample.max() > sample.min():
        raise ValueError(
            f"its colours lie between {sample.min():g} and {sample.max():g}, where white is "
            f"{white:g}, so they would become a few levels; scale them to [0, 1]"
        )
    return None if is_grey else white


def white_of(images: NDArray[Any]) -> float:
    """Returns the value that stands for white."""
    if images.dtype.kind not in "buif":
        raise ValueError(f"images are numbers, not {images.dtype}")
    if images.dtype == np.uint8 or not images.size:
        return 255
    most = float(images.max())
    if not (images.min() >= 0 and most <= 65535):
        raise ValueError(NORMALISED)
    return 65535 if most > 255 else 255 if most > 1.5 else 1


def as_pixels(array: NDArray[Any], white: float | None) -> NDArray[Any]:
    """Returns H×W or H×W×3 bytes. Grey with more depth is kept, for the decoder to scale."""
    array = _channels_last(array)
    if array.ndim == 2 and white in (None, 65535) and array.dtype.kind in "ui" and array.min() >= 0:
        return np.ascontiguousarray(array, np.uint16)
    if white is None:
        return np.ascontiguousarray(array, np.float32)
    if array.dtype != np.uint8:
        array = np.rint(array * (255 / white)).clip(0, 255)
    return np.ascontiguousarray(array, np.uint8)


def _channels_last(array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.shape[2:] == (4,):
        if array[..., 3].min() != array[..., 3].max():
            raise ValueError(
                "an image has a fourth band, which could be transparency or a measurement such as "
                "infrared; give the three bands to learn from, or PNG files for transparency"
            )
        array = array[..., :3]
    if array.ndim < 2 or array.shape[2:] not in ((), (3,)):
        raise ValueError(f"an image has 1 or 3 channels, not the shape {array.shape}")
    return array
