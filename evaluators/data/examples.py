"""What every data source is reduced to before anything is decoded."""

import hashlib
import io
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray
from PIL import Image

TRAIN, VAL, TEST = "train", "val", "test"

Content = bytes | NDArray[Any]  # a file's bytes, or pixels
Report = Callable[[str], None]  # receives a line about what is happening

_HAS_CHANGE_TIME = sys.platform != "win32"  # On Windows, st_ctime is the time of creation.
_SAMPLED_BYTES = 4096


def silent(_: str) -> None:
    pass


class Example(NamedTuple):
    name: str  # where the user can find it
    source: str | Content | Callable[[], Content]  # a text is a file's path
    label: str
    split: str | None = None
    group: str | None = None  # images of one group stay on one side of a split

    def ask_ahead(self) -> None:
        """Asks the disk to read the image's file while other images are decoded."""
        if sys.platform == "linux" and isinstance(self.source, str):
            with suppress(OSError, ValueError), open(self.source, "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)

    def read(self) -> tuple[Content, Image.Image]:
        """Returns the content, and an image of it that is not yet decoded."""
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
    """The labelled images of a data source, and an account of everything else in it."""

    examples: list[Example]
    classes: list[str]  # in the order of the logits
    notes: Sequence[str] = ()
    stamp: str | None = None  # changes when any image may have; None where that cannot be told
    skipped: Sequence[Skipped] = ()
    columns: Mapping[str, str] = {}  # the heading that was used for each role, such as "label"
    unused_columns: Sequence[str] = ()
    tables: Sequence[str] = ()  # the files that were read for their rows, such as a CSV
    subject: str = ""  # identifies the data for the cache; it is empty for objects in memory


def stamp_of(files: Iterable[str | Path]) -> str:
    """Returns a digest that changes when a file does, even if its modification time is set back."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(os.fsencode(file) + b"\0")
        with suppress(OSError, ValueError):
            status = os.stat(file)
            digest.update(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode())
            if not _HAS_CHANGE_TIME:
                digest.update(_sample_of(file, status.st_size))
    return digest.hexdigest()[:16]


def _sample_of(file: str | Path, size: int) -> bytes:
    """Returns some bytes from the file's start, middle and end."""
    sample = b""
    with open(file, "rb", buffering=0) as stream:
        for position in (0, size // 2, max(0, size - _SAMPLED_BYTES)):
            stream.seek(position)
            sample += stream.read(_SAMPLED_BYTES)
    return sample


def some_of(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (", …" if len(names) > most else "")
