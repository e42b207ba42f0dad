"""A table of paths and labels, with splits and groups if it has them."""

import csv
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from evaluators.data.examples import (
    GROUP_WORDS,
    LABEL_WORDS,
    PATH_WORDS,
    SPLIT_NAMES,
    TRAIN,
    VAL,
    Example,
    Listing,
    heading_among,
    in_order,
    spelt_alike,
    split_named_in,
)
from evaluators.data.layouts.folders import is_image, visible_files
from evaluators.data.limits import MAX_TABLE_BYTES, check_count
from search_spaces.errors import InputError
from search_spaces.text_files import Row, read_text, readings, records

SUFFIXES = (".csv", ".tsv")
METADATA = "metadata.jsonl"  # Hugging Face's
PATH, LABEL, SPLIT, GROUP = "path", "label", "split", "group"

_HEADINGS = {
    PATH: (*PATH_WORDS, "imageid", "id", "name"),
    LABEL: (*LABEL_WORDS, "species", "classid", "labelid"),
    SPLIT: ("split", "set", "subset", "partition", "usage", "isvalid"),
    GROUP: GROUP_WORDS,
}
_SPLIT_CELLS = SPLIT_NAMES | {"true": VAL, "false": TRAIN}  # under fastai's is_valid
_TITLE_ROWS = 30
_YES, _NO = ("1", "1.0"), ("0", "0.0", "")


class Table:
    """`columns` is empty for a file that is no table of images."""

    def __init__(self, file: Path) -> None:
        self.file, self.columns, self.rows = file, dict[str, int](), list[Row]()
        self.is_marked = False  # it has a column for each class
        if file.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{file} is over {MAX_TABLE_BYTES // 10**6} MB; give a part of it")
        try:
            if file.suffix.lower() == ".jsonl":
                keys, self.rows = records(read_text(file))
                self.columns = _named_columns(keys, [])
            else:
                self._read(read_text(file))
        except (ValueError, csv.Error) as error:
            raise InputError(f"cannot read {file} as a table: {error}") from None
        check_count(len(self.rows))

    def _read(self, text: str) -> None:
        for _, rows in readings(text):
            top = list(islice(rows, _TITLE_ROWS))
            for at, (_, row) in enumerate(top):
                named, bare = _named_columns(row, top[at + 1 :]), _bare_columns(row)
                if named or (bare and at < 2):
                    self.columns, header = named or bare, named and row
                    self.rows = [one for one in chain(top[at:], rows) if one[1] != header]
                    return self._label_by_marks(row)
                if any(map(is_image, row)):  # the data has begun, under headings that are unknown
                    break
        return None

    def _label_by_marks(self, header: list[str]) -> None:
        classes = _class_columns(header, self.columns)
        marks = _marks(self.rows, classes)
        # A class may be called Y, and a label be 0 or 1. Only a mark in every row settles that.
        if len({*marks} - {None}) > 1 and not (LABEL in self.columns and None in marks):
            self.columns[LABEL], self.is_marked = classes[0], True
            for (_, row), mark in zip(self.rows, marks, strict=True):
                row[classes[0] : classes[0] + 1] = ["" if mark is None else header[mark]]

    def cells(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Each row's place, and what it has in the known columns."""
        for line, row in self.rows:
            found = {
                role: row[at] for role, at in self.columns.items() if at < len(row) and row[at]
            }
            yield f"{self.file}, line {line}", found


def _named_columns(row: list[str], below: Sequence[Row]) -> dict[str, int]:
    headings = {role: heading_among(row, words) for role, words in _HEADINGS.items()}
    found = {role: row.index(heading) for role, heading in headings.items() if heading}
    is_labelled = found.keys() & {LABEL, GROUP} or _marks(below, _class_columns(row, found))
    return found if PATH in found and is_labelled else {}


def _class_columns(header: list[str], known: dict[str, int]) -> list[int]:
    taken = {at for role, at in known.items() if role != LABEL}
    return [at for at, heading in enumerate(header) if heading and at not in taken]


def _marks(rows: Sequence[Row], columns: list[int]) -> list[int | None]:
    """Each row's column with a 1, if any. Empty, unless they are several and all else is 0."""
    marks: list[int | None] = []
    for _, row in rows if len(columns) > 1 else ():
        odd = [at for at in columns if at < len(row) and row[at] not in _NO]
        if odd and (len(odd) > 1 or row[odd[0]] not in _YES):
            return []
        marks.append(odd[0] if odd else None)
    return marks


def _bare_columns(row: list[str]) -> dict[str, int]:
    """Two columns need no headings, if one holds images."""
    kinds = [is_image(cell) for cell in row]
    return (
        {PATH: kinds.index(True), LABEL: kinds.index(False)}
        if sorted(kinds) == [False, True]
        else {}
    )


class Finder:
    """Paths as they were written on another system, or without their folder or their suffix."""

    def __init__(self, table: Path) -> None:
        self._root, self._split = table.parent, split_named_in(table.name)

    def find(self, written: str, place: str) -> str:
        """Where it would be, if it is nowhere."""
        path = os.path.normpath(os.path.join(self._root, written.replace("\\", "/")))
        if os.path.isfile(path):
            return path
        parts = _plain(written).split("/")
        for first in range(len(parts)):
            found = self._by_ending.get("/".join(parts[first:]), [])
            if len(found) > 1:  # train.csv means the one in the train folder
                found = [one for one in found if split_named_in(one) == self._split] or found
            if len(found) == 1:
                return os.path.join(self._root, found[0])
            if found and first == 0:
                raise InputError(f"{place}: {written!r} could be {found[0]} or {found[1]}")
            # Only the folders of another machine are dropped: one that is here, too, is meant.
            if not re.match(r"/|\w:", _plain(written)) or f"{parts[first]}/" in self._by_ending:
                break
        return path

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        endings = defaultdict[str, list[str]](list)
        for name in filter(is_image, visible_files(self._root)):
            parts = _plain(name).split("/")
            endings.update({f"{folder}/": [] for folder in parts[:-1]})
            for ending in ("/".join(parts[first:]) for first in range(len(parts))):
                endings[ending].append(name)
                endings[ending.rpartition(".")[0]].append(name)
        return endings


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", path.replace("\\", "/")).casefold().removeprefix("./")


def list_tables(root: Path, tables: Sequence[Table]) -> Listing:
    examples, unlabelled = [], 0
    for table in tables:
        if LABEL not in table.columns:
            raise InputError(
                f"{table.file} needs a header with the columns path and label, or with path and "
                "a column for each class, at most one of which is 1 in a row"
            )
        finder, own = Finder(table.file), table.file.relative_to(root).as_posix()
        usual = split_named_in(own) if len(tables) > 1 else None
        for place, cells in table.cells():
            if PATH not in cells or LABEL not in cells:
                unlabelled += 1
                continue
            if (split := cells.get(SPLIT, "").lower()) and split not in _SPLIT_CELLS:
                raise InputError(f"{place}: the split {cells[SPLIT]!r} is not train, val or test")
            path = finder.find(cells[PATH], place)
            name = path.removeprefix(os.path.join(root, "")).replace(os.sep, "/")
            label = re.sub(r"^(-?[0-9]+)\.0+$", r"\1", cells[LABEL])
            examples.append(
                Example(name, path, label, _SPLIT_CELLS.get(split, usual), cells.get(GROUP))
            )
    if not examples:
        raise InputError(f"{tables[0].file} lists no labelled image")
    notes = [f"Left out {unlabelled:,} row(s) without a path or a label."] * bool(unlabelled)
    if not any(one.split for one in examples):  # their folders may give the splits
        sides = [split_named_in(one.name.rpartition("/")[0].partition("/")[0]) for one in examples]
        if all(sides) and len(set(sides)) > 1:
            examples = [one._replace(split=side) for one, side in zip(examples, sides, strict=True)]
    examples = spelt_alike(examples)
    return Listing(examples, in_order(one.label for one in examples), notes)


def with_groups(listing: Listing, table: Table) -> Listing:
    finder, paths = Finder(table.file), {one.source for one in listing.examples}
    groups = {}
    for place, cells in table.cells():
        if PATH in cells and GROUP in cells:
            if (path := finder.find(cells[PATH], place)) not in paths:
                raise InputError(f"{place}: the data has no image {cells[PATH]!r}")
            groups[path] = cells[GROUP]
    examples = [
        one._replace(group=groups.get(str(one.source), one.group)) for one in listing.examples
    ]
    return listing._replace(examples=examples)
