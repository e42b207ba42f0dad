"""What every data source is reduced to before anything is decoded."""

import hashlib
import io
import os
import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from search_spaces.errors import InputError

TRAIN, VAL, TEST = "train", "val", "test"
SPLIT_NAMES = {
    "train": TRAIN,
    "training": TRAIN,
    "val": VAL,
    "valid": VAL,
    "validation": VAL,
    "dev": VAL,
    "test": TEST,
    "testing": TEST,
}

# What columns and keys are called, as plain words, the likeliest first.
PATH_WORDS: tuple[str, ...] = (
    "path",
    "filepath",
    "imagepath",
    "imgpath",
    "filename",
    "file",
    "fname",
)
PATH_WORDS += ("imagename", "imagefile", "image", "img")
LABEL_WORDS = ("label", "labels", "finelabel", "class", "classname", "category", "target", "y")
GROUP_WORDS = ("group", "groups", "groupid", "patientid", "subjectid", "lesionid")

Content = bytes | NDArray[np.uint8]  # a file's, or pixels
Report = Callable[[str], None]  # hears what is happening


def silent(_: str) -> None:
    pass


class Example(NamedTuple):
    name: str  # where the user can find it
    source: str | Content | Callable[[], Content]  # a text is a file's path
    label: str
    split: str | None = None
    group: str | None = None  # images of one group stay on one side of a split

    def ask_ahead(self) -> None:
        """The disk then reads its file while other images are decoded."""
        if sys.platform == "linux" and isinstance(self.source, str):
            with suppress(OSError, ValueError), open(self.source, "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)

    def read(self) -> tuple[Content, Image.Image]:
        """The image is not yet decoded."""
        source = self.source
        if isinstance(source, str):
            with open(source, "rb", buffering=0) as file:
                content: Content = file.read()
        else:
            content = source() if callable(source) else source
        if isinstance(content, bytes):
            return content, Image.open(io.BytesIO(content))
        return content, Image.fromarray(content)


class Skipped(NamedTuple):
    """A file, or a row of a table, that is not used."""

    path: str
    reason: str


class Listing(NamedTuple):
    examples: list[Example]
    classes: list[str]  # in the order of the logits
    notes: Sequence[str] = ()
    stamp: str | None = None  # changes when any image may have; None where that cannot be told
    skipped: Sequence[Skipped] = ()
    columns: Mapping[str, str] = {}  # the heading that was used for each role, such as "label"
    unused_columns: Sequence[str] = ()
    tables: Sequence[str] = ()  # the files that were read for labels, groups or splits
    subject: str = ""  # identifies the data for the cache; it is empty for objects in memory


def stamp_of(files: Iterable[str | Path]) -> str:
    """The time of a file's last change of any kind cannot be set back, as its other time can."""
    lines = []
    for file in files:
        try:
            found = os.stat(file)
            lines.append(f"{file} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}")
        except (OSError, ValueError):
            lines.append(f"{file}")
    return hashlib.sha256("\n".join(lines).encode(errors="replace")).hexdigest()[:16]


def split_named_in(name: str) -> str | None:
    words = re.findall("[a-z]+", name.lower())
    return next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), None)


def heading_among(headings: Iterable[str], words: Iterable[str]) -> str | None:
    plain = {re.sub("[^a-z]", "", str(one).lower()): one for one in reversed([*headings])}
    return next((plain[word] for word in words if word in plain), None)


def check_one_set(files: Sequence[Path]) -> None:
    """Refuses files whose names differ in more than their splits and numbers."""
    words = (
        {*re.findall("[a-z]+", one.name.lower())} - {*SPLIT_NAMES, "t", "k", "gz"} for one in files
    )
    if len(set(map(frozenset, words))) > 1:
        names = some_of([one.name for one in files])
        raise InputError(f"{files[0].parent} holds several data sets ({names}); give one of them")


def in_order(labels: Iterable[str]) -> list[str]:
    """By number if all are numbers, so that a folder called 10 comes where the label 10 would."""
    found = sorted(set(labels))
    are_numbers = all(re.fullmatch(r"-?[0-9]{1,18}", one) for one in found)
    return sorted(found, key=int) if are_numbers else found


def spelt_alike(examples: list[Example], apart: Iterable[Iterable[str]] = ()) -> list[Example]:
    """Labels that differ only in case or Unicode form become their commonest spelling.

    Single letters keep their case, and so do labels that occur together in one set of `apart`.
    """

    def plain(label: str) -> str:
        return unicodedata.normalize("NFC", label)

    distinct = {
        key
        for labels in apart
        for key, count in Counter(one.casefold() for one in {*map(plain, labels)}).items()
        if count > 1
    }
    spellings = defaultdict(list)
    for label, _ in Counter(one.label for one in examples).most_common():
        key = plain(label)
        spellings[key if len(key) < 2 or key.casefold() in distinct else key.casefold()].append(
            label
        )
    usual = {one: plain(labels[0]) for labels in spellings.values() for one in labels}
    return [
        one if usual[one.label] == one.label else one._replace(label=usual[one.label])
        for one in examples
    ]


def some_of(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (", …" if len(names) > most else "")
