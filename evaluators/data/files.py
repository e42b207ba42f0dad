"""Every file below a folder: the images, and why each of the others is not one."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from evaluators.cache import MANIFEST
from evaluators.data.limits import check_count

HIDDEN = "it is hidden, or belongs to the system or to nas"
DOCUMENT = "it is not an image"
UNKNOWN = "it is not in an image format that nas reads"
BROKEN_LINK = "it is a link to nothing"

_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga", ".heic", ".heif"),
)
# Files that cannot be anybody's pictures. Any other suffix could be a camera's or a scanner's.
_DOCUMENT_SUFFIXES = (
    *(".txt", ".md", ".rst", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".toml"),
    *(".html", ".log", ".xls", ".xlsx", ".doc", ".docx", ".py", ".pyc", ".ipynb", ".sh", ".lock"),
    *(".onnx", ".safetensors", ".pt", ".pth", ".ckpt", ".sqlite", ".sqlite-wal", ".sqlite-shm"),
    *("license", "licence", "readme"),
)
_HIDDEN_PREFIXES = (
    *(".", "~$", "__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini"),
    *("lost+found", "$RECYCLE.BIN", "System Volume Information"),
)
_OUR_FILES = (MANIFEST, "record.sqlite")  # They mark an entry of the cache, and a run.
_SNIFFED_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP")


@dataclass
class Files:
    """Names are relative to `root`, with forward slashes."""

    root: Path
    images: list[str] = field(default_factory=list)
    others: dict[str, str] = field(default_factory=dict)  # each with why it is no image
    unreachable: dict[str, str] = field(default_factory=dict)  # what may hold images, with why
    empty: list[str] = field(default_factory=list)  # folders

    @property
    def readable(self) -> list[str]:
        """The visible files that are not images."""
        return [name for name, reason in self.others.items() if reason in (DOCUMENT, UNKNOWN)]

    def add_broken_link(self, name: str, reason: str = BROKEN_LINK) -> None:
        may_be_folder = not has_image_suffix(name) and not name.lower().endswith(_DOCUMENT_SUFFIXES)
        if is_hidden(name):
            self.others[name] = HIDDEN
        else:
            (self.unreachable if may_be_folder else self.others)[name] = reason

    def largest_kind(self, names: Iterable[str]) -> int:
        """Counts the commonest suffix among those of the files that could be pictures."""
        suspects = (name for name in names if self.others[name] not in (HIDDEN, DOCUMENT))
        return max(Counter(os.path.splitext(name)[1] for name in suspects).values(), default=0)


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def is_hidden(name: str) -> bool:
    return any(part.startswith(_HIDDEN_PREFIXES) for part in name.split("/"))


def scan(root: Path) -> Files:
    """Follows links, but not those in hidden folders, nor those that lead back up."""
    files, count = Files(root), 0
    # Each folder comes with the real paths of those that lead to it, and whether it is hidden.
    pending: list[tuple[str, tuple[Path, ...], bool]] = [("", (root.resolve(),), False)]
    while pending:
        prefix, trail, is_in_hidden = pending.pop()
        below = []
        try:
            with os.scandir(root / prefix) as stream:
                entries = sorted(stream, key=lambda entry: entry.name)
            if entries:
                os.lstat(entries[0].path)  # A folder can allow listing and still forbid entering.
        except OSError as error:
            where = files.others if is_in_hidden else files.unreachable
            reason = f"it cannot be read ({error.strerror})"
            where[prefix.rstrip("/") or "."] = HIDDEN if is_in_hidden else reason
            continue
        count += len(entries)
        check_count(count)
        is_in_hidden |= bool(prefix) and any(entry.name in _OUR_FILES for entry in entries)
        if prefix and not (entries or is_in_hidden):
            files.empty.append(prefix.rstrip("/"))
        for entry in entries:
            name = prefix + entry.name
            if entry.name.endswith(".icloud"):
                files.others[name] = "it is still in iCloud"
            elif is_in_hidden or entry.name.startswith(_HIDDEN_PREFIXES):
                if entry.is_dir(follow_symlinks=False):
                    below.append((f"{name}/", trail, True))
                else:
                    files.others[name] = HIDDEN
            elif entry.is_symlink() and not os.path.exists(entry.path):
                files.add_broken_link(name)
            elif entry.is_dir():
                target = Path(os.path.realpath(entry.path))
                if any(folder.is_relative_to(target) for folder in trail):
                    files.others[name] = "it is a link to a folder above it"
                else:
                    below.append((f"{name}/", (*trail, target), False))
            elif not entry.is_file():
                files.others[name] = "it is not a regular file"
            elif entry.name.lower().endswith(_DOCUMENT_SUFFIXES):
                files.others[name] = DOCUMENT
            elif has_image_suffix(name) or _is_unnamed_image(entry.path):
                files.images.append(name)
            else:
                files.others[name] = UNKNOWN
        pending += reversed(below)
    return files


def _is_unnamed_image(path: str) -> bool:
    """Looks into a file that has no real suffix. A raw photo's content would pass for TIFF."""
    suffix = os.path.splitext(path)[1][1:]
    if suffix[:1].isalpha() and suffix.isalnum():
        return False
    try:
        with Image.open(path, formats=_SNIFFED_FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
