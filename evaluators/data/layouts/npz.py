"""NumPy's .npz: MedMNIST's `train_images` and `train_labels`, Keras's `x_train`, or one pair."""

import re
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from evaluators.data import DataSource, limits
from evaluators.data.columns import heading_called
from evaluators.data.examples import Listing, Report
from evaluators.data.labels import ONLY_CLASSIFIES
from evaluators.data.layouts.archives import unpacked
from evaluators.data.layouts.arrays import Part, list_arrays
from evaluators.data.names import (
    LABEL_WORDS,
    heading_among,
    names_a_group,
    plain,
    splits_named_in,
)
from search_spaces.errors import InputError

_IMAGE_KEYS = ("images", "image", "imgs", "img", "x", "data")
_NAME_KEYS = ("classes", "classnames", "labelnames")
_UNNAMED = {"arr_0": "images", "arr_1": "labels"}  # as np.savez calls its positional arguments
_FAULTS = (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)


def list_npz(root: Path, files: list[Path], options: DataSource, report: Report) -> Listing:
    parts: list[Part] = []
    classes, unused = [], []
    names = [file.relative_to(root).as_posix() for file in files]
    file_splits = splits_named_in(names) if len(files) > 1 else {}
    for file, name in zip(files, names, strict=True):
        by_split, keys = _arrays(file, options, report)
        if classes_key := heading_among(by_split[None], _NAME_KEYS):
            classes = by_split[None].pop(classes_key).astype(str).tolist()
        count = len(parts)
        for split, arrays in by_split.items():
            image_key = heading_among(arrays, _IMAGE_KEYS)
            if image_key is None or arrays[image_key] is None:
                unused += [f"{split}_{key}" if split else key for key in arrays]
                continue
            images = arrays.pop(image_key)
            columns = {
                key: array
                for key, array in arrays.items()
                if array is not None
                and (_has_role(key, options) or array.shape == images.shape[:1])
            }
            unused += [key for key in arrays if key not in columns]
            masks = [key for key in arrays if np.ndim(arrays[key]) > 2]
            if masks and columns.keys() <= {*masks}:
                raise InputError(f"{file} has masks in {masks[0]!r}, and {ONLY_CLASSIFIES}")
            place = f"{name}:{split}" if split else name
            parts.append(Part(place, images, columns, split or file_splits.get(name), image_key))
        has_stray_labels = any(plain(key.rpartition("_")[2]) in LABEL_WORDS for key in unused)
        if len(parts) == count or has_stray_labels or not all(part.columns for part in parts):
            raise InputError(
                f"{file} needs the arrays images and labels, or train_images and train_labels; "
                f"it has {', '.join(keys) or 'none'}"
            )
    listing = list_arrays(parts, options, classes)
    unused = list(dict.fromkeys([*listing.unused_columns, *unused]))
    return listing._replace(tables=names, unused_columns=unused)


def _has_role(key: str, options: DataSource) -> bool:
    chosen = filter(None, (*options.label, options.group, options.split))
    is_chosen = any(heading_called(name, [key]) for name in chosen)
    return is_chosen or plain(key) in (*LABEL_WORDS, "split") or names_a_group(key)


def _arrays(
    file: Path, options: DataSource, report: Report
) -> tuple[dict[str | None, dict[str, Any]], list[str]]:
    """Returns the arrays by split and by the rest of their key, and all the keys.

    A large file is unpacked, so that its arrays can be mapped. An array of Python objects is never
    loaded: it is None, or refused if it is needed.
    """
    by_split = defaultdict[str | None, dict[str, Any]](dict)
    try:
        with zipfile.ZipFile(file) as archive:
            is_large = sum(info.file_size for info in archive.infolist()) > limits.HELD_BYTES
        folder = unpacked(file, report).root if is_large else None
        with np.load(file, allow_pickle=False) as arrays:
            for key in arrays.files:
                split, rest = _divided(_UNNAMED.get(key, key))
                try:
                    array = np.load(folder / f"{key}.npy", "r") if folder else arrays[key]
                except ValueError:
                    if _has_role(rest, options) or plain(rest) in (*_IMAGE_KEYS, *_NAME_KEYS):
                        raise
                    array = None
                by_split[split][rest] = (
                    array if isinstance(array, np.ndarray) and array.ndim else None
                )
            return by_split, arrays.files
    except InputError:
        raise
    except _FAULTS as error:
        is_pickled = re.search("pickle|object", str(error))
        hint = "; save plain arrays, not Python objects" if is_pickled else ""
        raise InputError(f"{file} is not a readable .npz file ({error!s:.80}){hint}") from None


def _divided(key: str) -> tuple[str | None, str]:
    """Returns the split that a key such as x_train or testimages names, and the rest of it."""
    match = re.search(r"(?i)[-_]?(train(ing)?|val(id(ation)?)?|test(ing)?)[-_]?", key)
    rest = key.replace(match[0], "", 1) if match else key
    if match and plain(rest) != "is":
        is_apart = re.search("[-_]", match[0]) or plain(rest) in (*_IMAGE_KEYS, *LABEL_WORDS)
        if is_apart:
            return splits_named_in([match[1]])[match[1]], rest
    return None, key
