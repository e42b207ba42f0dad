"""Zip and tar files, unpacked once into the cache. Only plain files come out, and only there."""

import io
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from evaluators.cache import cached
from evaluators.data import limits
from evaluators.data.examples import Report, stamp_of
from search_spaces.errors import InputError

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

_DEEPEST = 32  # folders
_UTF8_NAME = 0x800
_FAULTS = (
    EOFError,
    RuntimeError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


def unpacked(file: Path, report: Report) -> Path:
    def fill(folder: Path) -> None:
        total = 0
        is_zip = file.suffix.lower() in (".zip", ".npz")
        members = _zip_members(file, folder) if is_zip else _tar_members(file, folder)
        for count, (name, size, opened) in enumerate(members, start=1):
            limits.check_count(count)
            limits.check_unpacked(file, total := total + size)
            limits.check_room(folder, size, f"unpacking {name}")
            (target := _place(file, folder, name)).parent.mkdir(parents=True, exist_ok=True)
            if (source := opened()) is not None:
                with source, target.open("wb") as sink:
                    shutil.copyfileobj(source, sink)
            report(f"Unpacking {file.name}: {count:,} files")

    try:
        return cached("archives", str(file.resolve()), stamp_of([file.resolve()]), fill)
    except _FAULTS as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"cannot unpack {file}: {reason}") from None


def _zip_members(file: Path, folder: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as archive:
        members = [one for one in archive.infolist() if not one.filename.endswith(("/", "\\"))]
        limits.check_count(len(members))
        limits.check_unpacked(file, total := sum(one.file_size for one in members))
        limits.check_room(folder, total, f"unpacking {file}")
        for one in members:
            name = one.filename
            if not one.flag_bits & _UTF8_NAME:  # macOS writes UTF-8, and does not say so
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            yield _Member(name, one.file_size, partial(archive.open, one))


def _tar_members(file: Path, folder: Path) -> Iterator[_Member]:
    with tarfile.open(file) as archive:
        for one in archive:
            if one.isfile():
                yield _Member(one.name, one.size, partial(archive.extractfile, one))
            elif one.islnk() and (first := _place(file, folder, one.linkname)).is_file():
                yield _Member(one.name, first.stat().st_size, partial(io.FileIO, first))


def _place(file: Path, folder: Path, name: str) -> Path:
    path = PureWindowsPath(name)  # it takes either slash, and knows drives
    if path.anchor or ".." in path.parts or not 0 < len(path.parts) <= _DEEPEST:
        raise InputError(f"{file} holds {name!r}, which lies outside it or too deep in it")
    return folder.joinpath(*path.parts)
