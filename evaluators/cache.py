"""The folder for what can be made again: profiles, downloads, and decoded images."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_UNUSED_SECONDS = 30 * 86400
_ABANDONED_SECONDS = 86400
_MAX_ENTRIES = 8  # of one kind
_UNFINISHED = "unfinished-"


def cache_folder() -> Path:
    return Path(os.environ.get("NAS_CACHE") or user_cache_path("nas", appauthor=False))


def is_writable() -> bool:
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
    return os.access(cache_folder(), os.W_OK)


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def scratch_folder(kind: str) -> Path:
    """Only its owner can read it. If it is left behind, it goes after a day."""
    (parent := cache_folder() / kind).mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=_UNFINISHED, dir=parent))


def cached(kind: str, subject: str, version: str, fill: Callable[[Path], None]) -> Path:
    """A folder that `fill` has filled, whole. It replaces the subject's other versions."""
    prefix = f"{short_digest(subject)}-"
    entry = cache_folder() / kind / (prefix + short_digest(version))
    if not entry.is_dir():
        _tidy(entry.parent, prefix)
        unfinished = scratch_folder(kind)
        try:
            fill(unfinished)
            with suppress(OSError):  # another process has made it meanwhile
                unfinished.rename(entry)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
    os.utime(entry)
    return entry


def _tidy(folder: Path, outdated: str) -> None:
    with suppress(OSError):
        ages = {entry: time.time() - entry.stat().st_mtime for entry in folder.iterdir()}
        for rank, entry in enumerate(sorted(ages, key=ages.__getitem__), start=1):
            # One that was opened within a day may be in use.
            is_spare = rank >= _MAX_ENTRIES or entry.name.startswith(_UNFINISHED)
            longest = _ABANDONED_SECONDS if is_spare else _UNUSED_SECONDS
            if entry.name.startswith(outdated) or ages[entry] > longest:
                shutil.rmtree(entry, ignore_errors=True)
