"""Images and labels as arrays, whatever the order of their axes and the type of their numbers."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evaluators.data.examples import Example, Listing, in_order, spelt_alike
from evaluators.data.limits import check_count
from search_spaces.errors import InputError

_RANGE_SAMPLE = 2000


class Part(NamedTuple):
    name: str
    images: Any
    labels: Any
    split: str | None = None
    groups: Any = None


def list_arrays(parts: Iterable[Part], names: Sequence[str] | None = None) -> Listing:
    """`names` are those of the classes 0, 1, 2 and so on."""
    examples = []
    for part in parts:
        images, labels = part.images, np.asarray(part.labels)
        groups = (
            [None] * len(labels)
            if part.groups is None
            else np.asarray(part.groups).ravel().tolist()
        )
        check_count(len(images))
        if not len(images) == len(labels) == len(groups):
            raise InputError(
                f"{part.name} has {len(images):,} images and {len(labels):,} labels"
                + f" and {len(groups):,} groups" * (part.groups is not None)
            )
        try:
            white = white_of(np.asarray(images[:: 1 + len(images) // _RANGE_SAMPLE]))
            for first in images[:1]:
                as_pixels(np.asarray(first), white)  # refuses a wrong shape now
            texts: dict[str, str] = {}
            for row, (label, group) in enumerate(zip(labels.tolist(), groups, strict=True)):
                if (text := texts.get(key := repr(label))) is None:
                    text = texts[key] = label_text(label, names)
                source = partial(_row, images, row, white)
                examples.append(
                    Example(f"{part.name}:{row}", source, text, part.split, group_text(group))
                )
        except (TypeError, ValueError) as error:
            raise InputError(f"{part.name}: {error}") from None
    return listed(examples, names)


def listed(examples: list[Example], names: Sequence[str] | None) -> Listing:
    examples = spelt_alike(examples, apart=[[*map(str, names or ())]])
    labels = {one.label for one in examples}
    named = [name for name in dict.fromkeys(map(str, names or ())) if name in labels]
    return Listing(examples, named if len(named) == len(labels) else in_order(labels))


def _row(images: Any, row: int, white: float) -> NDArray[np.uint8]:
    return as_pixels(np.asarray(images[row]), white)


def white_of(images: NDArray[Any]) -> float:
    """The value that stands for white."""
    if images.dtype.kind not in "buif":
        raise ValueError(f"images are numbers, not {images.dtype}")
    if images.dtype == np.uint8 or not images.size:
        return 255
    most = float(images.max())
    if not (images.min() >= 0 and most <= 65535):
        raise ValueError("pixels must be bytes or lie in [0, 1]; leave normalisation to nas")
    return 65535 if most > 255 else 255 if most > 1.5 else 1


def as_pixels(array: NDArray[Any], white: float) -> NDArray[np.uint8]:
    """H×W, H×W×3 or H×W×4 bytes."""
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise ValueError(f"an image has 1, 3 or 4 channels, not the shape {array.shape}")
    if array.dtype != np.uint8:
        array = np.rint(array * (255 / white)).clip(0, 255)
    return np.ascontiguousarray(array, np.uint8)


def label_text(value: Any, names: Sequence[str] | None) -> str:
    array = np.asarray(value)
    if array.size > 1:
        if sorted(array.ravel().tolist()) != [0] * (array.size - 1) + [1]:
            raise ValueError(f"each image takes one class, and a label here is {value!r:.60}")
        array = np.asarray(array.argmax())
    if (label := array.item()) is None:
        raise ValueError("a label is missing")
    if isinstance(label, float) and not label.is_integer():
        raise ValueError(f"a label is a class's name or number, not {label}")
    label = int(label) if isinstance(label, float) else label
    if names and type(label) is int:
        if label not in range(len(names)):
            raise ValueError(f"the label {label} has no class name")
        return str(names[label])
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def group_text(value: Any) -> str | None:
    is_missing = value is None or value != value  # NaN
    return None if is_missing else str(np.asarray(value).item())
