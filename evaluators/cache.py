"""The folder for what can be made again: profiles, downloads, and decoded images.

The folder may hold the user's own files too. So an entry is removed only if it has both our form
of name and our manifest, and no running process has claimed it.
"""

import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple

from filelock import BaseFileLock, FileLock
from platformdirs import user_cache_path

# These were chosen by hand. They trade disk space for time, and change no result.
_UNUSED_SECONDS = 30 * 86400
_ABANDONED_SECONDS = 86400
_MAX_ENTRIES = 8  # of one kind
_RENAME_WAITS = (0, 0.1, 0.4, 1.5)  # seconds
_TIDY_TIMEOUT = 60.0

MANIFEST = ".nas-entry.json"  # the size of each file in a finished entry
_UNFINISHED = "unfinished-"
_ENTRY_NAME = re.compile(r"([0-9a-f]{16}|unfinished)-[0-9a-f]{16}")
_LOCKS = "nas-locks"


class _ProcessLock(NamedTuple):
    """A process holds one until it ends, and lists the entries that it uses in a file beside it."""

    file: Path
    lock: BaseFileLock
    is_held: bool  # It is not where the file system has no locks.


_process_locks: dict[Path, _ProcessLock] = {}  # for each cache folder


def cache_folder() -> Path:
    chosen = os.environ.get("NAS_CACHE")
    return Path(chosen).expanduser() if chosen else user_cache_path("nas", appauthor=False)


def is_writable() -> bool:
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
    return os.access(cache_folder(), os.W_OK)


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def scratch_folder(kind: str) -> Path:
    """Makes a folder that only its owner can read. If it is left behind, it goes after a day."""
    folder = cache_folder() / kind / (_UNFINISHED + token_hex(8))
    _claim(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(mode=0o700)
    (folder / MANIFEST).touch()
    return folder


def cached(
    kind: str, subject: str, version: str, fill: Callable[[Path], None], refill: bool = False
) -> Path:
    """Returns a folder that `fill` has filled. It is kept at least until this process ends.

    It is filled again if one of its files is missing or has another size, or if `refill` is set.
    It replaces the subject's other versions, once no process uses them.
    """
    prefix = f"{short_digest(subject)}-"
    entry = cache_folder() / kind / (prefix + short_digest(f"{MANIFEST} {version}"))
    _claim(entry)
    _tidy(entry.parent, prefix)
    if not refill and _is_whole(entry):
        with suppress(OSError):
            os.utime(entry)
        return entry
    unfinished = scratch_folder(kind)
    try:
        fill(unfinished)
        sizes = {
            file.relative_to(unfinished).as_posix(): file.stat().st_size
            for file in unfinished.rglob("*")
            if file.is_file() and file != unfinished / MANIFEST
        }
        (unfinished / MANIFEST).write_text(json.dumps(sizes))
    except BaseException:
        shutil.rmtree(unfinished, ignore_errors=True)
        raise
    return _published(unfinished, entry, [*sizes, MANIFEST])


@contextmanager
def exclusively(name: str, timeout: float = -1) -> Iterator[bool]:
    """Keeps other processes out, and says whether it could: some network drives have no locks."""
    with ExitStack() as stack:
        try:
            file, _, is_held = _process_lock()
            if is_held:
                stack.enter_context(FileLock(file.with_name(name), timeout))
        except OSError:
            is_held = False
        yield is_held


def _is_whole(entry: Path) -> bool:
    try:
        sizes = json.loads((entry / MANIFEST).read_bytes())
        return all(os.path.getsize(f"{entry}/{name}") == size for name, size in sizes.items())
    except (OSError, ValueError, AttributeError):
        return False


def _published(unfinished: Path, entry: Path, names: list[str]) -> Path:
    """Moves the files to the entry, and returns the folder that holds them all in the end."""
    for wait in _RENAME_WAITS:  # On Windows, a virus scanner blocks a rename while it reads.
        time.sleep(wait)
        with suppress(OSError):
            if not entry.exists():
                return unfinished.rename(entry)
            # Another process may be reading the entry, so it is mended one file at a time.
            for name in names:
                (entry / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(unfinished / name, copy := unfinished / f"{MANIFEST}.copy")
                copy.replace(entry / name)
            shutil.rmtree(unfinished, ignore_errors=True)
            return entry
    return unfinished


def _process_lock() -> _ProcessLock:
    folder = cache_folder().absolute() / _LOCKS
    if folder not in _process_locks or not _process_locks[folder].file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        file = folder / f"{token_hex(8)}.lock"
        lock = FileLock(file, timeout=0)
        with suppress(OSError, NotImplementedError):
            lock.acquire()
        _process_locks[folder] = _ProcessLock(file, lock, lock.is_locked)
    return _process_locks[folder]


def _claim(entry: Path) -> None:
    with exclusively("tidy.lock", _TIDY_TIMEOUT), suppress(OSError):
        claims = _process_lock().file.with_suffix(".claims")
        with claims.open("a") as file:
            print(entry.name, file=file)


def _claimed_names() -> set[str]:
    """Returns the entries that running processes use, and forgets the processes that ended."""
    names: set[str] = set()
    for claims in (cache_folder() / _LOCKS).glob("[0-9a-f]" * 16 + ".claims"):
        try:
            with FileLock(claims.with_suffix(".lock"), timeout=0):
                claims.unlink()
            claims.with_suffix(".lock").unlink(missing_ok=True)
        except OSError:  # The lock is held, or it belongs to another user.
            names.update(claims.read_text().split())
    return names


def _tidy(folder: Path, outdated_prefix: str) -> None:
    with exclusively("tidy.lock", _TIDY_TIMEOUT) as is_safe, suppress(OSError):
        if not is_safe:
            return
        claimed = _claimed_names()
        ages = {
            entry: time.time() - entry.stat().st_mtime
            for entry in folder.iterdir()
            if _ENTRY_NAME.fullmatch(entry.name) and os.path.isfile(entry / MANIFEST)
        }
        for rank, entry in enumerate(sorted(ages, key=ages.__getitem__), start=1):
            is_spare = rank > _MAX_ENTRIES or entry.name.startswith(_UNFINISHED)
            is_old = ages[entry] > (_ABANDONED_SECONDS if is_spare else _UNUSED_SECONDS)
            if entry.name not in claimed and (is_old or entry.name.startswith(outdated_prefix)):
                shutil.rmtree(entry, ignore_errors=True)
