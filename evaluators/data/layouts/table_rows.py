"""The rows of one or more tables, as one example for each image file that they name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from evaluators.data import FOLDER, DataSource
from evaluators.data.columns import Columns
from evaluators.data.examples import Example, Listing, Skipped, some_of
from evaluators.data.labels import ONE_CLASS, ONLY_CLASSIFIES
from evaluators.data.layouts.finder import Finder, joined
from evaluators.data.layouts.table_files import TableFile
from evaluators.data.limits import MIN_CLASS_SIZE
from evaluators.data.names import is_split_name, plain, splits_named_in, words_of
from search_spaces.errors import InputError

MISSING = "a table lists it, but there is no such file"

_BOX_HEADINGS = {"bbox", "boxes", "xmin", "ymin", "xcenter", "encodedpixels", "rle"}
_EDGE_HEADINGS = {"x", "y", "w", "h", "width", "height", "left", "top", "right", "bottom"}


class Table:
    """A table's columns, and the file that each of its rows means."""

    def __init__(self, table: TableFile, finder: Finder, options: DataSource) -> None:
        self.file, self.name = table.file, finder.name_of(str(table.file))
        self._table, self._finder = table, finder
        others = {name: cells for name, cells in table.columns.items() if name != table.image}
        if is_of_groups(self.file) and len(others) == 1 and not options.group:
            options = replace(options, label=("",), group=next(iter(others)))
        self.columns = Columns(str(self.file), table.image, others, options, row_name=self._line)
        self.paths: list[str] = []  # where a missing file would be; empty if the row names none
        self.is_present: list[bool] = []
        for row, written in enumerate(table.columns[table.image]):
            matches = finder.matches(written, self.file) if written else []
            if len(matches) > 1:
                both = " or ".join(map(finder.name_of, matches[:2]))
                raise InputError(
                    f"{self.place(row)}: {written!r} could be {both}; write its folder too, or say "
                    f"--label {FOLDER} if the folders are the classes"
                )
            self.is_present.append(bool(matches))
            self.paths.append(
                matches[0] if matches else written and joined(self.file.parent, written)
            )

    def place(self, row: int) -> str:
        return f"{self.name}, {self._line(row)}"

    def examples(self, split: str | None) -> list[Example]:
        images = [(self._finder.name_of(path), path) for path in self.paths]
        return self.columns.examples(images, split)

    def check_classifies(self) -> None:
        boxes = [heading for heading in self.columns.values if plain(heading) in _BOX_HEADINGS]
        edges = [heading for heading in self.columns.values if plain(heading) in _EDGE_HEADINGS]
        boxes += edges if len(edges) >= 4 else []
        if not self.columns.label_columns:
            boxes += [name for name in self.columns.values if "mask" in words_of(name)]
        if boxes:
            raise InputError(
                f"{self.file} holds boxes, outlines or masks ({some_of(boxes)}), and "
                f"{ONLY_CLASSIFIES}. If a column classifies whole images, name it with --label"
            )

    def _line(self, row: int) -> str:
        return f"line {self._table.lines[row]}"


def is_of_groups(file: Path) -> bool:
    return plain(file.stem) in ("group", "groups")


def merged_rows(tables: Sequence[Table], splits: Mapping[str, str]) -> Listing:
    """Returns what the tables say of each image, which must agree. `splits` is by table's name."""
    examples: dict[str, Example] = {}
    origins: dict[str, tuple[Table, int]] = {}
    skipped, missing = [], {}
    for table in tables:
        if table.paths and not any(table.is_present):
            raise InputError(
                f"none of the images in {table.file} can be found, starting with "
                f"{table.paths[0] or 'an empty cell'}; paths start at the table's folder, and "
                "URLs are not downloaded"
            )
        for row, example in enumerate(table.examples(splits.get(table.name))):
            name = example.name
            if not name:
                skipped.append(Skipped(table.place(row), "it names no image"))
            elif not table.is_present[row]:
                missing[name] = example
            elif name in examples:
                first_table, first_row = origins[name]
                places = f"{first_table.place(first_row)} and {table.place(row)}"
                examples[name] = _combined(examples[name], example, places, first_table is table)
                if first_table is table:
                    skipped.append(Skipped(table.place(row), "it repeats an earlier row"))
            else:
                examples[name], origins[name] = example, (table, row)
    present = {example.label for example in examples.values()}
    for label, count in Counter(example.label for example in missing.values()).items():
        if label and label not in present and count >= MIN_CLASS_SIZE:
            name = next(name for name, example in missing.items() if example.label == label)
            raise InputError(
                f"none of the {count:,} images of the class {label!r} can be found, starting with "
                f"{name}; restore them, or remove their rows"
            )
    skipped += [Skipped(name, MISSING) for name in missing]
    return Listing(list(examples.values()), [], skipped=skipped)


def _combined(first: Example, second: Example, places: str, is_one_table: bool) -> Example:
    for role in ("label", "split", "group"):
        values = getattr(first, role), getattr(second, role)
        if all(values) and values[0] != values[1]:
            remedy = "correct one, or give one table as --data"
            if is_one_table:
                remedy = ONE_CLASS if role == "label" else "remove one of the rows"
            if role != "label":
                remedy += f", or say --{role} none"
            raise InputError(
                f"{places} give {first.name} the {role}s {values[0]!r} and {values[1]!r}; {remedy}"
            )
    return first._replace(
        label=first.label or second.label,
        split=first.split or second.split,
        group=first.group or second.group,
    )


def with_folder_splits(examples: list[Example]) -> list[Example]:
    """Takes the splits from the images' folders, if no table gives any."""
    if any(example.split for example in examples):
        return examples
    folders = [example.name.rpartition("/")[0] for example in examples]
    named = splits_named_in({part for folder in set(folders) for part in folder.split("/")})
    splits = {}
    for folder in set(folders):
        parts = [part for part in folder.split("/") if part in named]
        splits[folder] = named[next(filter(is_split_name, parts), parts[0])] if parts else None
    # Beside other folders, bullet_train and test_tube are not splits.
    is_clear = None not in splits.values() or all(map(is_split_name, named))
    if not is_clear or len({*splits.values()} - {None}) < 2:
        return examples
    return [
        example._replace(split=splits[folder])
        for example, folder in zip(examples, folders, strict=True)
    ]
