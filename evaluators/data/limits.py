"""The most that data may be. Each is checked before the time or the room is spent."""

import shutil
from pathlib import Path

from search_spaces.errors import InputError

# These were chosen by hand, to lie well beyond the data that one machine can search on.
MAX_PIXELS = 120_000_000  # of one image
MAX_CLASSES = 25_000
MAX_IMAGES = 5_000_000
MAX_TABLE_BYTES = 500_000_000
MAX_TABLE_CELLS = 50_000_000
MAX_UNPACKED_BYTES = 200_000_000_000
MAX_EXPANSION = 200  # of an archive, once it unpacks to more than is held in memory

MIN_CLASS_SIZE = 3  # images: one each to train, validate and test on
HELD_BYTES = 512_000_000  # more pixels than this stay on disk

_SPARE_BYTES = 200_000_000


def check_count(images: int) -> None:
    if images > MAX_IMAGES:
        raise InputError(
            f"the data has over {MAX_IMAGES:,} images, files or rows; give a part of it"
        )


def check_unpacked(file: Path, size: int) -> None:
    most = min(MAX_UNPACKED_BYTES, max(HELD_BYTES, MAX_EXPANSION * file.stat().st_size))
    if size > most:
        raise InputError(
            f"{file} unpacks to over {most / 1e9:.1f} GB. The limit is {MAX_EXPANSION} times an "
            f"archive's size, and {MAX_UNPACKED_BYTES // 10**9} GB; unpack it yourself"
        )


def check_room(folder: Path, size: int, purpose: str, remedy: str = "") -> None:
    if size + _SPARE_BYTES > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{purpose} needs {size / 1e9:.1f} GB in {folder.parent}, which has {free / 1e9:.1f} "
            f"GB free; make room{remedy}, or set NAS_CACHE to a folder elsewhere"
        )
