"""Writing files and folders so that they appear whole or not at all."""

import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from search_spaces.errors import InputError

PathLike = str | os.PathLike[str]

_PARTIAL = ".nas-partial-"  # starts the name of whatever is still being written
_REPLACE_RETRIES = 20


def is_empty(folder: Path, but_for: str = "") -> bool:
    """What a killed command left half written does not count."""
    names = (entry.name for entry in folder.glob("*"))
    return not folder.is_file() and all(n == but_for or n.startswith(_PARTIAL) for n in names)


def check_free(out: Path) -> None:
    if not is_empty(out):
        raise InputError(f"{out} exists and is not empty; remove it, or choose another folder")


def write_folder(out: Path, files: Iterable[tuple[str, bytes]]) -> Path:
    """Writes a new folder, or fills an empty one. It never replaces anything."""
    check_free(out)
    for leftover in out.glob(f"{_PARTIAL}*"):
        shutil.rmtree(leftover, ignore_errors=True)
    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    home = out if out.exists() else out.absolute().parent
    with TemporaryDirectory(dir=home, prefix=_PARTIAL) as scratch:
        staged = Path(scratch, "staged")
        for name, content in files:
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).write_bytes(content)
        if home is out:  # The user's empty folder may be the current one, so it must stay.
            for entry in list(staged.iterdir()):
                os.rename(entry, out / entry.name)
        else:
            staged.rename(out)
    return out


def write_atomically(path: Path, content: bytes) -> None:
    """Readers, and a resume after a crash, see the old file or the new one, never a part."""
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(_PARTIAL + path.name)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        for _ in range(_REPLACE_RETRIES):
            with suppress(PermissionError):  # Windows refuses while a reader has the file open.
                partial.replace(path)
                return
            time.sleep(0.05)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)  # On a full disk, it holds the room that is left.
