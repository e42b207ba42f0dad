"""Listing whatever the user gave as data."""

import os
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evaluators.data import DEMO
from evaluators.data.examples import TEST, TRAIN, Example, Listing
from evaluators.data.fitting import fit_image, is_grey, upright_size
from evaluators.data.folders import IMAGE_SUFFIXES, list_folder, visible_files
from search_spaces.errors import InputError

DEMO_FILE = Path(__file__).parent / "fashion_mnist" / "sample.npz"


class Pairs(Protocol):
    """A torch Dataset, or any sequence, of (image, label)."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


Source = str | os.PathLike[str] | Pairs


def list_examples(source: Source) -> Listing:
    if not isinstance(source, str | os.PathLike):
        return _list_pairs(source)
    if source == DEMO:
        return _list_demo()
    path = Path(source)
    if not path.exists():
        raise InputError(f"there is no data at {path}; give a folder of classes or Parquet files")
    root, files = (path, list(visible_files(path))) if path.is_dir() else (path.parent, [path])
    tables = [file for file in files if file.suffix.lower() == ".parquet"]
    image_folders = {file.parent for file in files if file.suffix.lower() in IMAGE_SUFFIXES}
    if tables and len(image_folders) < 2:  # a data set's card may come with a picture
        from evaluators.data.parquet import list_parquet  # pyarrow is slow to import

        return list_parquet(root, tables)
    if path.is_file():
        raise InputError(f"{path} is not a Parquet file; give one, or a folder of classes")
    return list_folder(root, files)


def _list_demo() -> Listing:
    with np.load(DEMO_FILE) as file:
        classes = file["classes"].tolist()
        examples = [
            Example(f"{split}:{row}", image, classes[label], split)
            for split in (TRAIN, TEST)
            for row, (image, label) in enumerate(
                zip(file[f"{split}_images"], file[f"{split}_labels"], strict=True)
            )
        ]
    return Listing(examples, classes)


def _list_pairs(pairs: Pairs) -> Listing:
    names = getattr(pairs, "classes", None)  # torchvision's convention
    examples, order = [], {}
    for index in range(len(pairs)):
        try:
            image, value = pairs[index]
            value = np.asarray(value).item()
            label = str(names[value] if names and isinstance(value, int) else value)
            examples.append(Example(str(index), _pixels(image), label))
        except (TypeError, ValueError) as error:
            raise InputError(f"item {index} of the data is no (image, label): {error}") from None
        order[label] = value
    return Listing(examples, sorted(order, key=order.__getitem__))


def _pixels(image: Any) -> NDArray[np.uint8]:
    if isinstance(image, Image.Image):
        width, height = upright_size(image)
        return np.asarray(fit_image(image, 1 if is_grey(image) else 3, height, width))
    array = np.asarray(image)
    if array.ndim == 3 and array.shape[0] in (1, 3) and array.shape[2] not in (1, 3):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.ndim < 2 or array.shape[2:] not in ((), (3,)):
        raise ValueError(f"an image has 1 or 3 channels, not the shape {array.shape}")
    pixels = np.rint(array * 255) if array.dtype.kind == "f" else array
    if not ((pixels >= 0) & (pixels <= 255)).all():
        raise ValueError("pixels must be bytes or lie in [0, 1]; leave normalisation to nas")
    return pixels.astype(np.uint8)
