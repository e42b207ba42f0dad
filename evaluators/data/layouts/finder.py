"""Finding the image that a table's cell means."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from evaluators.data.files import Files, scan
from evaluators.data.names import split_named_in, splits_named_in


class Finder:
    """Knows paths as they were written on another system, or without their folder or suffix."""

    def __init__(self, root: Path, files: Files | None = None) -> None:
        """Without `files`, the folder is searched only once a path turns out not to be exact."""
        self.root, self._files = root, files

    def matches(self, written: str, table: Path) -> list[str]:
        """Returns the paths that fit best: none if the image is missing, several if in doubt."""
        for folder in dict.fromkeys((table.parent, self.root)):
            if os.path.isfile(path := joined(folder, written)):
                return [path]
        parts = _plain(written).split("/")
        for first in range(len(parts)):
            names = self._by_ending.get("/".join(parts[first:]), [])
            if len(names) > 1:
                names = self._nearest(names, table)
            if len(names) == 1 or (names and first == 0):
                return [joined(self.root, name) for name in names]
            # Only the folders of another machine are dropped: one that is here, too, is meant.
            is_foreign = re.match(r"/|\w:", _plain(written))
            if not is_foreign or f"{parts[first]}/" in self._by_ending:
                break
        return []

    def name_of(self, path: str) -> str:
        return path.removeprefix(os.path.join(self.root, "")).replace(os.sep, "/")

    def _nearest(self, names: list[str], table: Path) -> list[str]:
        """A table means the image below its own folder, and train.csv the one in a train folder."""
        folder = self.name_of(os.path.join(table.parent, ""))
        names = [name for name in names if name.startswith(folder)] or names
        split, splits = split_named_in(table.name), splits_named_in(names)
        return [name for name in names if splits.get(name) == split] or names

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        endings = defaultdict[str, list[str]](list)
        for name in (self._files or scan(self.root)).images:
            parts = _plain(name).split("/")
            endings.update({f"{folder}/": [] for folder in parts[:-1]})
            for ending in ("/".join(parts[first:]) for first in range(len(parts))):
                for form in {ending, os.path.splitext(ending)[0]}:
                    endings[form].append(name)
        return endings


def joined(folder: Path, written: str) -> str:
    return os.path.normpath(os.path.join(folder, written.replace("\\", "/")))


def _plain(path: str) -> str:
    path = unicodedata.normalize("NFC", path.replace("\\", "/"))
    return path.casefold().removeprefix("./")
