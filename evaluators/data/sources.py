"""Telling which layout the user's data has, listing it, and accounting for what is not used."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from evaluators.data import DEMO, DOWNLOADS, FOLDER, NONE, SUBFOLDER, DataSource, named_set
from evaluators.data.columns import GROUP, LABEL, SPLIT
from evaluators.data.examples import Listing, Report, Skipped, silent, some_of, stamp_of
from evaluators.data.files import DOCUMENT, HIDDEN, UNKNOWN, Files, scan
from evaluators.data.labels import relabelled
from evaluators.data.layouts import archives, binaries, table_files, tables
from evaluators.data.layouts.npz import list_npz
from evaluators.data.layouts.objects import list_objects
from evaluators.data.names import is_about_splits, is_split_name, words_of
from search_spaces.errors import InputError

DEMO_FILE = Path(__file__).parent / "fashion_mnist" / "sample.npz"

Source = Any  # a DataSource, or its location alone: a path, a set's name, or Python objects

_PICKLED = re.compile(r"(^|/)(data_batch_\d|test_batch)$|\.(pkl|pickle|pt|pth)$")
_TABLE_SUFFIXES = (*table_files.SUFFIXES, *table_files.UNREAD_SUFFIXES)
_UNREMARKABLE = (HIDDEN, DOCUMENT, tables.UNRELATED)  # reasons that need no note


def list_examples(source: Source, report: Report = silent) -> Listing:
    """Lists the labelled images. Every other file is in `skipped`, or was read as a table."""
    source = source if isinstance(source, DataSource) else DataSource(source)
    if isinstance(source.label, str):
        source = replace(source, label=(source.label,))
    location = source.location
    if not isinstance(location, str | os.PathLike):
        listing = list_objects(location, source)
    elif not os.fspath(location).strip():
        raise InputError("the data's path is empty; write . for the current folder")
    else:
        name = named_set(location)
        path = Path(os.path.abspath(os.path.expanduser(location)))
        listing = _list_named(name, source, report) if name else _list_path(path, source, report)
        options = (source.label, source.group, source.split)
        listing = listing._replace(subject=f"{name or path} {options}")
    listing = _with_options(listing, source)
    _check_unused(listing, source)
    return listing._replace(notes=[*listing.notes, *_notes_on(listing.skipped)])


def _list_named(name: str, options: DataSource, report: Report) -> Listing:
    if name == DEMO:
        return _list_path(DEMO_FILE, options, report)
    from evaluators.data.downloads import SETS, fetched

    listing, names = _list_path(fetched(name, report), options, report), SETS[name].names
    return listing._replace(
        examples=relabelled(listing.examples, names),
        classes=[names.get(code, code) for code in listing.classes],
        notes=[f"{name} is by {SETS[name].credit}."],
    )


def _list_path(path: Path, options: DataSource, report: Report) -> Listing:
    if not os.path.exists(path):
        raise InputError(
            f"there is no data at {path}; give --data a folder or a file, or one of: "
            f"{', '.join(DOWNLOADS)}"
        )
    if path.is_file() and path.suffix.lower() in table_files.SUFFIXES:
        files = tables.companions_of(path)
        listing = tables.list_table(path, files, options)
        return _accounted(listing, files, (str(example.source) for example in listing.examples))
    if path.is_dir():
        files = scan(path)
    elif path.name.lower().endswith(archives.SUFFIXES):
        files = archives.unpacked(path, report)
    else:
        files = Files(path.parent, others={path.name: UNKNOWN})
    if files.unreachable and not options.label:
        name, reason = next(iter(files.unreachable.items()))
        raise InputError(
            f"{path / name} may hold a class or a split, but {reason}. Mend or remove it, or go on "
            f"without it by saying where the labels are: --label {FOLDER}, or --label COLUMN"
        )
    if packed := _list_packed(files, options, report):
        return _accounted(packed, files, (files.root / name for name in packed.tables))
    pickled = next(filter(_PICKLED.search, files.readable), None)
    if pickled and not files.images:
        raise InputError(
            f"{pickled} is a pickle, which could run any code; give CIFAR's binary version, an "
            ".npz file or a folder of classes"
        )
    if files.root == path.parent:
        raise InputError(
            f"{path} is no kind of data that nas reads; give a folder of classes, a table of paths "
            "and labels saved as CSV, a zip or tar file, .npz, Parquet, IDX or CIFAR's batches"
        )
    listing = tables.list_files(files, options)
    return _accounted(listing, files, (str(example.source) for example in listing.examples))


def _list_packed(files: Files, options: DataSource, report: Report) -> Listing | None:
    """Lists files that hold the images themselves, unless the images beside them are the data."""

    def matching(pattern: str | re.Pattern[str]) -> list[Path]:
        return [files.root / name for name in files.readable if re.search(pattern, name)]

    # A data set's card may come with pictures, in one folder.
    folders = {name.rpartition("/")[0] for name in files.images}
    if len(folders) > 1:
        return None
    if folders and matching(r"(?i)\.(parquet|npz)$") and tables.has_labels(files, options):
        return None
    if packed := matching(r"(?i)\.parquet$"):
        from evaluators.data.layouts.parquet import list_parquet  # pyarrow is slow to import.

        return list_parquet(files.root, packed, options)
    if packed := matching(r"(?i)\.npz$"):
        _check_one_set(packed)
        return list_npz(files.root, packed, options, report)
    if packed := matching(binaries.IDX):
        _check_one_set(packed)
        return binaries.list_idx(files.root, packed, options)
    if packed := matching(binaries.CIFAR):
        return binaries.list_cifar(files.root, packed, options)
    return None


def _check_one_set(files: list[Path]) -> None:
    """Refuses files whose names differ in more than their splits and numbers."""
    kinds = {
        frozenset(word for word in words_of(file.name) if not is_split_name(word))
        - {"t", "k", "gz"}  # as in t10k-images-idx3-ubyte.gz
        for file in files
    }
    if len(kinds) > 1:
        names = some_of([file.name for file in files])
        raise InputError(f"{files[0].parent} holds several data sets ({names}); give one of them")


def _accounted(listing: Listing, files: Files, read: Iterable[str | Path]) -> Listing:
    """Gives every file that is not used exactly one reason. `read` are those with the pixels."""
    reasons = dict.fromkeys(files.images, "nothing gives it a label")
    reasons |= files.others | files.unreachable | dict(listing.skipped)
    used = {*listing.tables, *(example.name for example in listing.examples)}
    skipped = [Skipped(name, reason) for name, reason in reasons.items() if name not in used]
    notes = [f"The folder {name} is empty." for name in files.empty[:1]]
    return listing._replace(skipped=skipped, stamp=stamp_of(read), notes=[*listing.notes, *notes])


def _with_options(listing: Listing, options: DataSource) -> Listing:
    """Refuses an option that found no column, and drops the splits if they are not wanted."""
    chosen = {LABEL: next(iter(options.label), None), GROUP: options.group, SPLIT: options.split}
    for role, name in chosen.items():
        keywords = (FOLDER, SUBFOLDER) if role == LABEL else (NONE,)
        if name and name not in keywords and role not in listing.columns:
            headings = some_of([*listing.columns.values(), *listing.unused_columns], 30)
            known = f"its columns are {headings}" if headings else "no table describes its images"
            raise InputError(f"--{role}: the data has no column {name!r}; {known}")
    if options.split == NONE:
        return listing._replace(
            examples=[example._replace(split=None) for example in listing.examples]
        )
    return listing


def _check_unused(listing: Listing, options: DataSource) -> None:
    """Refuses to go on without groups, splits or labels that are given in a form we cannot read."""
    lacking = {
        GROUP: not (options.group or any(example.group for example in listing.examples)),
        SPLIT: not (options.split or len({example.split for example in listing.examples}) > 1),
    }
    heading = next(filter(is_about_splits, listing.unused_columns), None)
    if heading and lacking[SPLIT]:
        raise InputError(
            f"{heading!r} may give the splits. If it has a value for each image, say --split "
            f"{heading!r}; or add a column split of train, val and test; or say --split {NONE}"
        )
    for name, reason in listing.skipped:
        if reason == HIDDEN or not name.lower().endswith(_TABLE_SUFFIXES):
            continue
        role = tables.role_of(Path(name))
        if role and lacking[role]:
            raise InputError(
                f"{name} seems to give the {role}s, but nas cannot match it to the images. Give "
                f"them in a CSV with the columns path and {role} (for arrays, in an array called "
                f"{role}), or say --{role} {NONE}"
            )
        if len(listing.classes) < 2 and name.lower().endswith(table_files.UNREAD_SUFFIXES):
            raise InputError(
                f"the images have no classes, and nas does not read {name}. If it holds the "
                "labels, save it as a CSV with the columns path and label"
            )


def _notes_on(skipped: Iterable[Skipped]) -> list[str]:
    by_reason = defaultdict(list)
    for path, reason in skipped:
        if reason not in _UNREMARKABLE:
            by_reason[reason].append(path)
    return [
        f"Left out {len(paths):,} file(s) or row(s), such as {paths[0]}: {reason}."
        for reason, paths in by_reason.items()
    ]
