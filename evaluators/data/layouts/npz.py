"""NumPy's .npz: MedMNIST's `train_images` and `train_labels`, Keras's `x_train`, or one pair."""

import re
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from evaluators.data import limits
from evaluators.data.examples import GROUP_WORDS, LABEL_WORDS, Listing, Report, split_named_in
from evaluators.data.layouts.archives import unpacked
from evaluators.data.layouts.arrays import Part, list_arrays
from search_spaces.errors import InputError

_ROLES = {
    **dict.fromkeys(("x", "image", "images", "img", "imgs", "data", "arr0"), "images"),
    **dict.fromkeys((*LABEL_WORDS, "targets", "arr1"), "labels"),
    **dict.fromkeys(GROUP_WORDS, "groups"),
    **dict.fromkeys(("classes", "classnames", "labelnames"), "names"),
}


def list_npz(root: Path, files: list[Path], report: Report) -> Listing:
    parts, names = [], None
    for file in files:
        try:
            found, keys = _arrays(file, report)
        except InputError:
            raise
        except (
            OSError,
            ValueError,
            EOFError,
            MemoryError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            hint = "; save plain arrays, not Python objects" * bool(
                re.search("pickle|object", str(error))
            )
            raise InputError(f"{file} is not a readable .npz file ({error!s:.80}){hint}") from None
        if "names" in found[None]:
            names = found[None].pop("names").astype(str).tolist()
        sets = {split: one for split, one in found.items() if one}
        if not sets or not all({"images", "labels"} <= one.keys() for one in sets.values()):
            raise InputError(
                f"{file} needs the arrays images and labels, or train_images and train_labels; "
                f"it has {', '.join(keys) or 'none'}"
            )
        for split, one in sets.items():
            name = file.relative_to(root).as_posix()
            side = split or (split_named_in(name) if len(files) > 1 else None)
            parts.append(
                Part(
                    f"{name}:{split}" if split else name,
                    one["images"],
                    one["labels"],
                    side,
                    one.get("groups"),
                )
            )
    return list_arrays(parts, names)


def _arrays(file: Path, report: Report) -> tuple[dict[str | None, dict[str, Any]], list[str]]:
    """By split and role; and all the keys. Large ones are unpacked, so that they can be mapped."""
    with zipfile.ZipFile(file) as archive:
        is_large = sum(one.file_size for one in archive.infolist()) > limits.HELD_BYTES
    folder, found = (
        unpacked(file, report) if is_large else None,
        defaultdict[str | None, dict[str, Any]](dict),
    )
    with np.load(file, allow_pickle=False) as arrays:
        for key in arrays.files:
            word = re.sub("train(ing)?|val(id(ation)?)?|test(ing)?|[^a-z0-9]", "", key.lower())
            if word in _ROLES:
                array = np.load(folder / f"{key}.npy", mmap_mode="r") if folder else arrays[key]
                found[split_named_in(key)][_ROLES[word]] = array
        return found, arrays.files
