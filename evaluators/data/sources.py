"""Telling which layout the user's data has, and listing it."""

import os
import re
from pathlib import Path
from typing import Any

from evaluators.data import DEMO, DOWNLOADS, DataSource, named_set
from evaluators.data.examples import Listing, Report, check_one_set, silent, stamp_of
from evaluators.data.layouts import archives, binaries, tables
from evaluators.data.layouts.folders import is_image, list_folder, visible_files
from evaluators.data.layouts.npz import list_npz
from evaluators.data.layouts.objects import list_objects
from search_spaces.errors import InputError

DEMO_FILE = Path(__file__).parent / "fashion_mnist" / "sample.npz"

Source = Any  # a path, a set's name, or Python objects

_PICKLED = re.compile(r"(^|/)(data_batch_\d|test_batch)$|\.(pkl|pickle|pt|pth)$")
_MAX_TABLES = 8  # more are some other kind of annotation


def list_examples(source: Source, report: Report = silent) -> Listing:
    source = source if isinstance(source, DataSource) else DataSource(source)
    listing = _list_location(source.location, report)
    if not isinstance(source.location, str | os.PathLike):
        return listing
    options = (source.label, source.group, source.split)
    return listing._replace(subject=f"{os.path.abspath(source.location)} {options}")


def _list_location(source: Source, report: Report) -> Listing:
    if not isinstance(source, str | os.PathLike):
        return list_objects(source)
    if (name := named_set(source)) is None:
        return _list_path(Path(os.path.abspath(os.path.expanduser(source))), report)
    if name == DEMO:
        return _list_path(DEMO_FILE, report)
    from evaluators.data.downloads import SETS, fetched

    listing, names = _list_path(fetched(name, report), report), SETS[name].names
    return listing._replace(
        examples=[one._replace(label=names.get(one.label, one.label)) for one in listing.examples],
        classes=[names.get(one, one) for one in listing.classes],
        notes=[f"{name} is by {SETS[name].credit}."],
    )


def _list_path(path: Path, report: Report) -> Listing:
    if not path.exists():
        raise InputError(
            f"there is no data at {path}; give a folder or a file, or one of: "
            f"{', '.join(DOWNLOADS)}"
        )
    if path.is_file() and path.name.lower().endswith(archives.SUFFIXES):
        path = archives.unpacked(path, report)
    root, names = (path, list(visible_files(path))) if path.is_dir() else (path.parent, [path.name])
    images = list(filter(is_image, names))
    others = [name for name in names if not is_image(name)]
    # A data set's card may come with pictures.
    if len({name.rpartition("/")[0] for name in images}) < 2 and (
        found := _list_packed(root, others, report)
    ):
        return found
    if pickled := not images and next(filter(_PICKLED.search, others), None):
        raise InputError(
            f"{pickled} is a pickle, which could run any code; give CIFAR's binary version, an "
            ".npz file or a folder of classes"
        )
    if path.is_dir():
        listing = _list_files(root, images, others)
    elif path.suffix.lower() in (*tables.SUFFIXES, ".txt", ".jsonl"):
        listing = tables.list_tables(root, [tables.Table(path)])
    else:
        raise InputError(
            f"{path} is no kind of data that nas reads; give a folder of classes, a CSV of paths "
            "and labels, a zip or tar file, .npz, Parquet, IDX or CIFAR's batches"
        )
    return listing._replace(stamp=stamp_of(str(one.source) for one in listing.examples))


def _list_packed(root: Path, names: list[str], report: Report) -> Listing | None:
    """From files that hold the images themselves."""

    def matching(pattern: re.Pattern[str]) -> list[Path]:
        return [root / name for name in names if pattern.search(name)]

    if files := matching(re.compile(r"(?i)\.parquet$")):
        from evaluators.data.layouts.parquet import list_parquet  # pyarrow is slow to import

        listing = list_parquet(root, files)
    elif files := matching(re.compile(r"(?i)\.npz$")):
        check_one_set(files)
        listing = list_npz(root, files, report)
    elif files := matching(binaries.IDX):
        check_one_set(files)
        listing = binaries.list_idx(root, files)
    elif files := matching(binaries.CIFAR):
        listing = binaries.list_cifar(root, files)
    else:
        return None
    return listing._replace(stamp=stamp_of(files))


def _list_files(root: Path, images: list[str], others: list[str]) -> Listing:
    """By the folders' names or by the tables among them. If both give labels, they must agree."""
    found = _tables(root, others, *tables.SUFFIXES)
    labelled = [one for one in found if tables.LABEL in one.columns and not one.is_marked]
    listing, fault = None, None
    try:
        listing = list_folder(root, images)
    except InputError as error:
        fault = error
    if not labelled and not (listing and len(listing.classes) > 1):
        # These are as often about something else, so they count only where nothing else does.
        weaker = [one for one in found if one.is_marked] or _tables(root, others, tables.METADATA)
        labelled = [one for one in weaker if tables.LABEL in one.columns]
    if labelled:
        by_table = tables.list_tables(root, labelled)
        listing = _agreed(listing, by_table, labelled[0].file) if listing else by_table
    if listing is None:
        assert fault
        raise fault
    for table in found:
        if tables.GROUP in table.columns and table not in labelled:
            listing = tables.with_groups(listing, table)
    return listing


def _tables(root: Path, names: list[str], *endings: str) -> list[tables.Table]:
    kept = [
        one for one in names if one.lower().endswith(endings) and "submission" not in one.lower()
    ]
    return [tables.Table(root / name) for name in kept] if len(kept) <= _MAX_TABLES else []


def _agreed(by_folder: Listing, by_table: Listing, table: Path) -> Listing:
    if len(by_folder.classes) < 2:
        return by_table
    folders = {one.source: one for one in by_folder.examples}
    rows = [(one, folders[one.source]) for one in by_table.examples if one.source in folders]
    pairs = {(one.label, other.label) for one, other in rows}  # the table may number the classes
    is_one_to_one = len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})
    if not is_one_to_one or len({one.source for one, _ in rows}) < len(folders):
        raise InputError(
            f"{table} and the folders beside it label the images differently. To follow the "
            "table, give it as --data; to follow the folders, move it away"
        )
    examples = [
        other._replace(split=one.split or other.split, group=one.group) for one, other in rows
    ]
    return by_folder._replace(examples=examples)
