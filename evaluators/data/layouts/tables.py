"""Image files that tables describe, alone or together with class folders."""

import os
import re
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from evaluators.data import FOLDER, NONE, SUBFOLDER, DataSource
from evaluators.data.columns import GROUP, SPLIT, are_equivalent, with_columns
from evaluators.data.examples import TRAIN, Example, Listing, Skipped
from evaluators.data.files import DOCUMENT, Files
from evaluators.data.labels import relabelled, with_classes
from evaluators.data.layouts.finder import Finder
from evaluators.data.layouts.folders import list_folder
from evaluators.data.layouts.not_classes import check_annotations
from evaluators.data.layouts.table_files import SUFFIXES, UNREAD_SUFFIXES, read_table
from evaluators.data.layouts.table_rows import (
    MISSING,
    Table,
    is_of_groups,
    merged_rows,
    with_folder_splits,
)
from evaluators.data.limits import MIN_CLASS_SIZE
from evaluators.data.names import (
    LABEL_WORDS,
    hints_at_label,
    is_about_splits,
    is_split_name,
    names_a_group,
    plain,
    split_named_in,
    splits_named_in,
    words_of,
)
from search_spaces.errors import InputError

UNRELATED = "it gives no label, group or split of the images"


def companions_of(file: Path) -> Files:
    """Returns the files beside a table that are named for its groups or splits."""
    names = [
        other.name
        for other in sorted(file.parent.iterdir())
        if (role_of(other) or (names_a_group(other.stem) and other.suffix.lower() in SUFFIXES))
        and other != file
    ]
    return Files(file.parent, others=dict.fromkeys(names, DOCUMENT))


def role_of(file: Path) -> str | None:
    """Returns what a table of any format holds, if its name says groups or splits."""
    if file.suffix.lower() not in (*SUFFIXES, *UNREAD_SUFFIXES):
        return None
    is_of_splits = is_about_splits(file.stem) and "split" in file.stem.lower()
    is_of_splits &= not is_split_name(file.stem)  # test_split.csv holds only one of them.
    return GROUP if is_of_groups(file) else SPLIT if is_of_splits else None


def list_table(file: Path, companions: Files, options: DataSource) -> Listing:
    """Lists the images in one table. Its companions give any groups or splits that it lacks."""
    finder = Finder(file.parent)
    table = Table(read_table(file, finder), finder, options)
    if not options.label:
        table.check_classifies()
    table.columns.require_label()
    tables = [table]
    for other in _tables_among(companions, finder, options)[0]:
        other.columns = other.columns.without_label()
        if {GROUP, SPLIT} & (other.columns.used.keys() - table.columns.used.keys()):
            tables.append(other)
    listing = merged_rows(tables, {})
    own = set(table.paths)
    examples = [example for example in listing.examples if example.source in own]
    return _finished(listing._replace(examples=examples), tables, options)


def list_files(files: Files, options: DataSource) -> Listing:
    """Lists a folder's images by its tables, by its folders, or by both where they agree."""
    finder = Finder(files.root, files)
    tables, unread = _tables_among(files, finder, options)
    labelling = [table for table in tables if table.columns.label]
    keywords = () if labelling else (FOLDER, SUBFOLDER)  # A column may be called folder.
    level = next((word for word in options.label if word in keywords), None)
    labelled = {finder.name_of(path) for table in labelling for path in table.paths}
    by_folder, fault = Listing([], []), None
    try:
        if not (level or labelling):
            check_annotations(files)
        by_folder = list_folder(files, level, labelled)
    except InputError as error:
        fault = error
    has_classes = len(by_folder.classes) > 1
    if not (level or labelling or has_classes):
        # One-hot and unnamed columns are as often about something else, so folders come first.
        labelling = [table for table in tables if table.columns.label_columns]
    for table in tables:
        if table in labelling and not options.label:
            table.check_classifies()
        elif table not in labelling:
            if not (level or labelling or has_classes) and table.columns.values:
                table.check_classifies()
                table.columns.require_label()
            table.columns = table.columns.without_label()
            if not (options.label or labelling):
                _check_rivals(table, by_folder)
    if fault and not labelling:
        raise unread[0][1] if unread and not (files.images or level) else fault

    used = [table for table in tables if table in labelling or _divides(table)]
    splits = splits_named_in(table.name for table in used)
    if {*splits.values()} == {TRAIN} or (len(used) == 1 and not has_classes):
        splits = {}  # A lone table's name does not set it apart from anything.
    _check_versions(labelling, splits)
    listing = merged_rows(used, splits)
    if has_classes or not labelling:
        listing = _with_folders(by_folder, listing, labelling, options)
    if labelling:
        _check_training_folders(files, listing, fault)
    listing = _finished(
        listing, used, options, by_folder.classes if has_classes or not labelling else ()
    )
    unused = [heading for table in tables if table not in used for heading in table.columns.unused]
    skipped = [Skipped(table.name, UNRELATED) for table in tables if table not in used]
    return listing._replace(
        skipped=[*listing.skipped, *skipped, *(Skipped(name, UNRELATED) for name, _ in unread)],
        unused_columns=list(dict.fromkeys([*listing.unused_columns, *unused])),
    )


def has_labels(files: Files, options: DataSource) -> bool:
    """Says whether a table in the folder labels its image files."""
    tables, _ = _tables_among(files, Finder(files.root, files), options)
    return any(table.columns.label_columns for table in tables)


def _tables_among(
    files: Files, finder: Finder, options: DataSource
) -> tuple[list[Table], list[tuple[str, InputError]]]:
    """Returns the tables that are about the images, and why each of the others is not read."""
    tables, unread = [], []
    for name in files.readable:
        file = files.root / name
        is_table = file.suffix.lower() in SUFFIXES and "submission" not in name.lower()
        if not is_table or (file.suffix.lower() == ".txt" and not _is_a_list(file)):
            continue
        is_needed = is_of_groups(file) and options.group != NONE
        try:
            head = read_table(file, finder, head_only=True)
            if not (head.names_images or is_needed):
                raise InputError(f"none of the images in {file} can be found")
            headings = {plain(heading) for heading in head.columns}
            is_needed |= SPLIT in headings or any(map(names_a_group, headings))
            if not {*options.label} & {FOLDER, SUBFOLDER}:
                is_needed |= bool(options.label) or not headings.isdisjoint(LABEL_WORDS)
            tables.append(Table(read_table(file, finder), finder, options))
        except InputError as error:
            if is_needed and is_of_groups(file):
                raise InputError(f"{error}. To go on without it, say --group {NONE}") from None
            if is_needed:
                raise
            unread.append((name, error))
    return tables, unread


def _is_a_list(file: Path) -> bool:
    """Says whether a text file is named as a table is. Most are notes, or captions of one image."""
    is_of_labels = re.fullmatch("(?i)([a-z]+[-_ ])?(labels|annotations)", file.stem)
    return bool(is_of_labels or role_of(file)) or _lists_a_split(file)


def _lists_a_split(file: Path) -> bool:
    return is_split_name(re.sub("(?i)list|files", "", file.stem))


def _divides(table: Table) -> bool:
    """Says whether the table gives groups or splits."""
    return bool(table.columns.group or table.columns.split) or _lists_a_split(table.file)


def _check_rivals(table: Table, by_folder: Listing) -> None:
    """Refuses a column that may be the label, where the folders could be something else."""
    folders = {
        os.path.normpath(str(example.source)): example.label for example in by_folder.examples
    }
    labels = [folders.get(path, "") for path in table.paths]
    columns = table.columns
    rivals = list(filter(columns.repeats, columns.unused))
    if any(are_equivalent(labels, columns.texts(heading)) for heading in rivals):
        return
    words = [{*words_of(name)} for name in by_folder.classes]
    are_parts = bool(words) and bool(set.intersection(*words))  # such as site_a and site_b
    for heading in rivals:
        if are_parts or hints_at_label(heading):
            raise InputError(
                f"the classes could be the folders beside {table.file}, or its column "
                f"{heading!r}; say --label {heading!r} or --label {FOLDER}"
            )


def _check_versions(tables: Sequence[Table], splits: dict[str, str]) -> None:
    """Refuses two tables of one split that overlap and differ, as a backup and its original do."""
    for first, second in combinations(tables, 2):
        paths, others = {*first.paths} - {""}, {*second.paths} - {""}
        is_one_split = splits.get(first.name) == splits.get(second.name)
        if is_one_split and paths & others and paths != others:
            raise InputError(
                f"{first.file} and {second.name} list some of the same images, and not others; "
                "give one of them as --data"
            )


def _with_folders(
    by_folder: Listing, by_table: Listing, labelling: Sequence[Table], options: DataSource
) -> Listing:
    """Joins what the folders and the tables say. Where they differ, an option must choose."""
    folders = {example.name: example for example in by_folder.examples}
    rows = {example.name: example for example in by_table.examples}
    both = [name for name, row in rows.items() if row.label and name in folders]
    in_table, in_folders = [rows[n].label for n in both], [folders[n].label for n in both]
    to_folder = {name.casefold(): name for name in by_folder.classes if not both}
    to_folder |= {a.casefold(): b for a, b in zip(in_table, in_folders, strict=True)}
    only_table = [row for name, row in rows.items() if row.label and name not in folders]
    # A table of held-out images says nothing about the rest.
    covered = {folders[name].split for name in both if rows[name].split in (None, TRAIN)}
    omitted = {name for name in folders.keys() - {*both} if folders[name].split in covered}
    agree = are_equivalent([label.casefold() for label in in_table], in_folders) and all(
        row.label.casefold() in to_folder for row in only_table
    )
    if labelling and (omitted or not agree) and not options.label:
        how = f": the table leaves out {min(omitted)}" if agree else ""
        raise InputError(
            f"{labelling[0].file} and the folders beside it label the images differently{how}. "
            f"Say --label {labelling[0].columns.label!r} to follow the table, or --label {FOLDER}"
        )
    if not agree:
        return by_table

    examples = []
    for name, example in folders.items():
        row = rows.get(name, example)
        if row.split and example.split not in (None, TRAIN, row.split) and not options.split:
            raise InputError(
                f"{name} is in a folder of the {example.split} split, but a table puts it in "
                f"{row.split}; name the table's column with --split, or say --split {NONE}"
            )
        if name not in omitted:
            examples.append(example._replace(split=row.split or example.split, group=row.group))
    examples += [
        row._replace(
            label=to_folder[row.label.casefold()],
            split=row.split or split_named_in(row.name.rpartition("/")[0]),
        )
        for row in only_table
    ]
    if labelling and options.label:
        examples = relabelled(examples, dict(zip(in_folders, in_table, strict=True)))
    _check_groups(by_table, examples)
    return Listing(examples, [], skipped=[*by_folder.skipped, *by_table.skipped])


def _check_groups(by_table: Listing, examples: Sequence[Example]) -> None:
    """Refuses what may be a mistyped path, which would leave an image without its group."""
    listed = {example.name for example in by_table.examples}
    unlisted = next((example.name for example in examples if example.name not in listed), None)
    missing = [path for path, reason in by_table.skipped if reason == MISSING]
    if missing and unlisted and any(example.group for example in examples):
        raise InputError(
            f"the data has no image {missing[0]}, which a table gives a group, and {unlisted} has "
            "no group; correct the row, or remove it"
        )


def _check_training_folders(files: Files, listing: Listing, fault: InputError | None) -> None:
    """Refuses to go on without any of the images that are plainly meant for training."""
    folders = {name.rpartition("/")[0] for name in files.images}
    training = {folder for folder, split in splits_named_in(folders).items() if split == TRAIN}
    names = [name for name in files.images if name.rpartition("/")[0] in training]
    labelled = {example.name for example in listing.examples if example.label}
    is_held_out = all(
        (example.split or split_named_in(example.name.rpartition("/")[0])) not in (None, TRAIN)
        for example in listing.examples
    )
    if len(names) >= MIN_CLASS_SIZE and labelled.isdisjoint(names) and is_held_out:
        raise InputError(
            f"no table labels the {len(names):,} training images, such as {names[0]}, and "
            f"{fault or 'their folders name other classes than the tables do'}"
        )


def _finished(
    listing: Listing, tables: Sequence[Table], options: DataSource, classes: Sequence[str] = ()
) -> Listing:
    listing = with_columns(listing, [table.columns for table in tables])
    listing = with_classes(listing, bool(options.label), classes)
    if not listing.examples:
        raise InputError(f"{tables[0].file} lists no labelled image")
    return listing._replace(
        examples=with_folder_splits(listing.examples) if not classes else listing.examples,
        tables=[table.name for table in tables],
    )
