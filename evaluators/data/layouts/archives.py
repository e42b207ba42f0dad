"""Zip and tar files, unpacked once into the cache. Only plain files come out, and only there."""

import io
import json
import lzma
import shutil
import stat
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
from evaluators.data.files import Files, scan
from search_spaces.errors import InputError

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

_DEEPEST = 32  # folders
_UTF8_NAME = 0x800
_FILES, _LEFT_OUT = "files", "left-out.json"  # in the cache's entry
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
    size: int = 0
    open: Callable[[], IO[bytes] | None] | None = None  # None for a link or a device


def unpacked(file: Path, report: Report) -> Files:
    def fill(entry: Path) -> None:
        folder = entry / _FILES
        folder.mkdir()
        total, left_out = 0, []
        is_zip = file.suffix.lower() in (".zip", ".npz")
        members = _zip_members(file, folder) if is_zip else _tar_members(file, folder)
        for count, member in enumerate(members, start=1):
            total += member.size
            limits.check_count(count)
            limits.check_unpacked(file, total)
            limits.check_room(entry, member.size, f"unpacking {member.name}")
            target = _place(file, folder, member.name)
            source = member.open() if member.open else None
            if source is None:
                left_out.append(target.relative_to(folder).as_posix())
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            with source, target.open("wb") as sink:
                shutil.copyfileobj(source, sink)
            report(f"Unpacking {file.name}: {count:,} files")
        (entry / _LEFT_OUT).write_text(json.dumps(left_out))

    try:
        entry = cached("archives", str(file.resolve()), stamp_of([file.resolve()]), fill)
    except _FAULTS as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"cannot unpack {file}: {reason}") from None
    files = scan(entry / _FILES)
    for name in json.loads((entry / _LEFT_OUT).read_text()):
        if not (files.root / name).exists():
            files.add_broken_link(name, "it is a link in an archive, which is not followed")
    return files


def _zip_members(file: Path, folder: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as archive:
        members = [info for info in archive.infolist() if not info.filename.endswith(("/", "\\"))]
        total = sum(info.file_size for info in members)
        limits.check_count(len(members))
        limits.check_unpacked(file, total)
        limits.check_room(folder.parent, total, f"unpacking {file}")
        for info in members:
            name = info.filename
            if not info.flag_bits & _UTF8_NAME:  # macOS writes UTF-8, and does not say so.
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            if stat.S_ISLNK(info.external_attr >> 16):
                yield _Member(name)
            else:
                yield _Member(name, info.file_size, partial(archive.open, info))


def _tar_members(file: Path, folder: Path) -> Iterator[_Member]:
    with tarfile.open(file) as archive:
        for info in archive:
            if info.isfile():
                yield _Member(info.name, info.size, partial(archive.extractfile, info))
            elif info.islnk() and (first := _place(file, folder, info.linkname)).is_file():
                yield _Member(info.name, first.stat().st_size, partial(io.FileIO, first))
            elif not info.isdir():
                yield _Member(info.name)


def _place(file: Path, folder: Path, name: str) -> Path:
    path = PureWindowsPath(name)  # it takes either slash, and knows drives
    if path.anchor or ".." in path.parts or not 0 < len(path.parts) <= _DEEPEST:
        raise InputError(f"{file} holds {name!r}, which lies outside it or too deep in it")
    return folder.joinpath(*path.parts)
