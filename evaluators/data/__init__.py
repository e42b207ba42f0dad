"""Labelled images: listing, decoding and splitting them."""

import os
from dataclasses import dataclass
from typing import Any

DEMO = "demo"  # the name of the embedded sample of Fashion-MNIST
DOWNLOADS = ("mnist", "fashion-mnist", "cifar10", "cifar100", "imagenette")

# What the options may say in place of a column's heading.
NONE = "none"  # no column or folder gives the groups, or the splits
FOLDER, SUBFOLDER = "folder", "subfolder"  # the classes are the folders, or those inside them


@dataclass(frozen=True)
class DataSource:
    """Where the data is, and which of its columns hold the labels, groups and splits."""

    location: Any  # a path, the name of a set, or Python objects
    label: tuple[str, ...] = ()
    group: str | None = None
    split: str | None = None


def named_set(source: object, folder: str | os.PathLike[str] = "") -> str | None:
    """Returns the set that `source` names, if any. A file in `folder` comes before a download."""
    if not isinstance(source, str) or (
        source != DEMO and os.path.exists(os.path.join(folder, source))
    ):
        return None
    if source == DEMO:
        return DEMO
    plain = source.lower().replace("-", "").replace("_", "")
    return next((name for name in DOWNLOADS if name.replace("-", "") == plain), None)
