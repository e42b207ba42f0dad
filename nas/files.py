"""Writing files and folders so that they appear whole or not at all."""

import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from search_spaces.errors import InputError

PARTIAL = ".partial"


def check_free(out: Path) -> None:
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not empty; remove it, or choose another folder")


def write_folder(out: Path, files: Iterable[tuple[str, bytes]]) -> Path:
    """The folder appears whole or not at all, and never replaces anything."""
    check_free(out)
    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    home = out if out.exists() else out.absolute().parent
    with TemporaryDirectory(dir=home, prefix=".partial-") as scratch:
        staged = Path(scratch, "staged")
        for name, content in files:
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).write_bytes(content)
        if home is out:  # an empty folder of the user's, perhaps the current one: keep it
            for entry in list(staged.iterdir()):
                os.rename(entry, out / entry.name)
        else:
            staged.rename(out)
    return out


def write_atomically(path: Path, content: bytes) -> None:
    """Readers, and a resume after a crash, see the old file or the new one, never a part."""
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)  # on a full disk, it holds the room that is left
