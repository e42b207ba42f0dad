"""Which columns give the labels, groups and splits, in a table of any format.

An option decides first, and then a usual heading. Where that leaves two readings which differ, the
table is refused, with the option that settles it.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from evaluators.data import NONE, DataSource
from evaluators.data.examples import TEST, TRAIN, VAL, Content, Example, Listing, some_of
from evaluators.data.labels import ONE_CLASS, cell_text, group_key, placeholders_among, with_classes
from evaluators.data.names import (
    LABEL_WORDS,
    hints_at_label,
    is_split_name,
    names_a_group,
    plain,
    splits_named_in,
    words_of,
)
from search_spaces.errors import InputError

PATH, LABEL, GROUP, SPLIT = "path", "label", "group", "split"

_MARKS = {
    **dict.fromkeys(("1", "true", "yes", "x"), True),
    **dict.fromkeys(("0", "false", "no", "-", ""), False),
}
_SPLIT_HEADINGS = ("split", "partition")  # These must hold splits. Other columns may.
# For a column of marks such as fastai's is_valid: the splits of its unmarked and marked rows.
_SPLIT_FLAGS = {TRAIN: (TEST, TRAIN), VAL: (TRAIN, VAL), TEST: (TRAIN, TEST)}
_ID_ENDINGS = (["id"], ["uid"], ["pid"])
_SAMPLED_ROWS = 2000  # that show what kind of column it is
_ONE_HOT_SHARE = 0.9  # of the rows; chosen by hand, to allow a few that nobody has marked


class Columns:
    """The columns of one table, apart from the one that gives its images."""

    def __init__(
        self,
        place: str,
        image: str,
        values: Mapping[str, Sequence[Any]],
        options: DataSource,
        names: Mapping[str, Sequence[str]] | None = None,
        row_name: Callable[[int], str] = "row {}".format,
    ) -> None:
        """`names` gives the meanings of the numbers in some of the columns."""
        self.place, self.image, self.values = place, image, values
        self._options, self._names, self._row_name = options, names or {}, row_name
        self._texts: dict[str, list[str]] = {}

    def __len__(self) -> int:
        return max(map(len, self.values.values()), default=0)

    def texts(self, heading: str) -> list[str]:
        if heading not in self._texts:
            values, names = self.values[heading], self._names.get(heading, ())
            # In a list of class numbers, [0, 1] would pass for one-hot.
            if len({len(value) for value in values if isinstance(value, list) and value}) > 1:
                raise InputError(f"{self.place}: the column {heading!r} holds lists; {ONE_CLASS}")
            known: dict[str, str] = {}
            try:
                for value in values:
                    if repr(value) not in known:
                        known[repr(value)] = cell_text(value, names)
            except ValueError as error:
                raise InputError(f"{self.place}: in the column {heading!r}, {error}") from None
            blanks = set() if names else placeholders_among(known.values())
            known = {key: "" if text in blanks else text for key, text in known.items()}
            self._texts[heading] = [known[repr(value)] for value in values]
        return self._texts[heading]

    @cached_property
    def label(self) -> str | None:
        """The column that an option, or its own heading, calls the label."""
        if self._options.label:
            return self._named_labels[0] if len(self._named_labels) == 1 else None
        candidates = self._label_headings
        exact = [heading for heading in candidates if plain(heading) == LABEL]
        if self._one_hot:
            return None
        if len(exact) == 1:
            return exact[0]
        if not all(self._are_equivalent(candidates[0], other) for other in candidates[1:]):
            raise self._doubt(f"the label could be {' or '.join(map(repr, candidates))}", LABEL)
        return candidates[0] if candidates else None

    @cached_property
    def label_columns(self) -> list[str]:
        """The label's column, or else the one-hot ones, or else a lone one that is like it."""
        if self.label or self._options.label:
            return [self.label] if self.label else self._named_labels
        spare = [
            heading
            for heading in self._free
            if not (names_a_group(heading) or self._may_be_split(heading))
        ]
        is_like_label = len(spare) == 1 and (
            hints_at_label(spare[0]) or self._holds_marks(spare[0])
        )
        return self._one_hot or (spare if is_like_label and self.repeats(spare[0]) else [])

    @cached_property
    def split(self) -> str | None:
        if self._options.split:
            return self._optional(self._options.split)
        candidates = [
            heading
            for heading in self._free
            if heading not in self.label_columns and self._may_be_split(heading)
        ]
        candidates = [heading for heading in candidates if heading.lower() == SPLIT] or candidates
        if any(self._splits(candidates[0]) != self._splits(other) for other in candidates[1:]):
            raise self._doubt(f"the split could be {' or '.join(map(repr, candidates))}", SPLIT)
        return candidates[0] if candidates else None

    @cached_property
    def group(self) -> str | None:
        if self._options.group:
            return self._optional(self._options.group)
        spare = [name for name in self._free if name not in (*self.label_columns, self.split)]
        if exact := [heading for heading in spare if heading.lower() in (GROUP, "groups")]:
            return exact[0]
        # A column with one value for each class describes the classes, and not the images.
        suspects = [
            heading
            for heading in spare
            if (names_a_group(heading) or words_of(heading)[-1:] in _ID_ENDINGS)
            and not (any(self.labels) and determines(self.labels, self.texts(heading)))
        ]
        candidates = list(filter(names_a_group, suspects))
        for heading in candidates:  # A patient's images include those of each of their lesions.
            if all(determines(self.texts(other), self.texts(heading)) for other in candidates):
                return heading
        if doubtful := candidates or list(filter(self.repeats, suspects)):
            headings = " or ".join(map(repr, doubtful))
            raise self._doubt(f"images with the same {headings} may belong on one side", GROUP)
        return None

    @cached_property
    def labels(self) -> list[str]:
        """Each row's label, which is empty if it has none."""
        if len(self.label_columns) < 2:
            return self.texts(self.label_columns[0]) if self.label_columns else [""] * len(self)
        marked = self._marked(self.label_columns)
        for row, headings in enumerate(marked):
            if len(headings) > 1:
                raise InputError(
                    f"{self.place}, {self._row_name(row)}: {' and '.join(headings)} are both "
                    f"marked; {ONE_CLASS}. To learn one column, name it with --label"
                )
        return [headings[0] if headings else "" for headings in marked]

    @property
    def used(self) -> dict[str, str]:
        label = ", ".join(self.label_columns)
        roles = {PATH: self.image, LABEL: label, GROUP: self.group, SPLIT: self.split}
        return {role: heading for role, heading in roles.items() if heading}

    @property
    def unused(self) -> list[str]:
        used = {*self.label_columns, self.group, self.split}
        return [heading for heading in self.values if heading not in used]

    @property
    def class_names(self) -> Sequence[str]:
        return self._names.get(self.label or "", ())

    def examples(
        self, images: Sequence[tuple[str, str | Content | Callable[[], Content]]], split: str | None
    ) -> list[Example]:
        """Returns an example for each row's (name, source). `split` is for rows that give none."""
        blank = [""] * len(images)
        labels = self.labels if self.label_columns else blank
        splits = self._splits(self.split) if self.split else blank
        groups = self.texts(self.group) if self.group else blank
        keys = {group: group_key(group) for group in set(groups)}
        return [
            Example(name, source, label, own_split or split, keys[group])
            for (name, source), label, own_split, group in zip(
                images, labels, splits, groups, strict=True
            )
        ]

    def without_label(self) -> "Columns":
        """Returns the same table, read only for its groups and splits."""
        options = replace(self._options, label=("",))
        return Columns(self.place, self.image, self.values, options, self._names, self._row_name)

    def require_label(self) -> None:
        if self.label_columns:
            return
        headings = some_of([self.image, *self.values], 30)
        for name in self._options.label:
            if not heading_called(name, self.values):
                raise InputError(f"{self.place} has no column {name!r}; its columns are {headings}")
        raise InputError(
            f"{self.place} needs the columns path and label, and has {headings}; name the column "
            "of classes with --label, or name every column if each class has one"
        )

    def repeats(self, heading: str) -> bool:
        """Says whether the column has several values, and two rows or more for each on average."""
        if len(self._sample(heading)) < 2:
            return False
        counts = Counter(filter(None, self.texts(heading)))
        return 2 * len(counts) <= counts.total()

    @cached_property
    def _named_labels(self) -> list[str]:
        """The columns that --label names, if they are all here. Several must be one-hot."""
        headings = [heading_called(name, self.values) or "" for name in self._options.label]
        if not all(headings):
            return []
        if len(headings) > 1 and not all(map(self._holds_marks, headings)):
            raise InputError(f"--label names {some_of(headings)}, but {ONE_CLASS}; name one column")
        return headings

    @cached_property
    def _free(self) -> list[str]:
        """The columns that no option names, other than those of row numbers."""
        chosen = (*self._options.label, self._options.group, self._options.split)
        taken = {heading_called(name, self.values) for name in chosen if name}
        return [
            heading
            for heading in self.values
            if heading not in taken and not re.fullmatch(r"Unnamed: \d+", heading)
        ]

    @cached_property
    def _label_headings(self) -> list[str]:
        by_word = [name for word in LABEL_WORDS for name in self._free if plain(name) == word]
        if any("x" in words_of(heading) for heading in self.values):  # Then y is a coordinate.
            by_word = [heading for heading in by_word if plain(heading) != "y"]
        return by_word or [heading for heading in self._free if self._names.get(heading)]

    @cached_property
    def _one_hot(self) -> list[str]:
        """The columns of a table that has one for each class, with a mark in each row."""
        spare = [heading for heading in self._free if not self._may_be_split(heading)]
        binary = list(filter(self._holds_marks, spare))
        # A class may be called Y or Target. Otherwise, any further column could be the label.
        rivals = self._label_headings or [
            name for name in spare if not names_a_group(name) and self.repeats(name)
        ]
        if len(binary) < 2 or not {*rivals} <= {*binary}:
            return []
        has_label = [plain(heading) for heading in self._label_headings].count(LABEL) == 1
        marks = Counter(min(2, len(headings)) for headings in self._marked(binary))
        if marks[1] >= _ONE_HOT_SHARE * len(self) and (len(binary) > 2 or not has_label):
            return binary
        if has_label:
            return []
        if marks[2] > (1 - _ONE_HOT_SHARE) * len(self):  # The columns are separate facts.
            return [] if self._label_headings else binary
        if self._label_headings:
            doubt = f"the label could be {self._label_headings[0]!r}, or each column be a class"
            raise self._doubt(f"{doubt}, though {marks[0]:,} rows have no mark", LABEL)
        return binary

    def _sample(self, heading: str) -> set[str]:
        """Returns some of the column's values, or none if it holds something other than cells."""
        values = self.values[heading][:: 1 + len(self) // _SAMPLED_ROWS]
        try:
            return {cell_text(value, self._names.get(heading, ())) for value in values} - {""}
        except ValueError:
            return set()

    def _holds_marks(self, heading: str) -> bool:
        sample = {text.lower() for text in self._sample(heading)}
        return (
            bool(sample)
            and sample <= _MARKS.keys()
            and all(text.lower() in _MARKS for text in set(self.texts(heading)))
        )

    def _marked(self, headings: list[str]) -> list[list[str]]:
        return [
            [heading for heading, text in zip(headings, row, strict=True) if _MARKS[text.lower()]]
            for row in zip(*map(self.texts, headings), strict=True)
        ]

    def _may_be_split(self, heading: str) -> bool:
        if plain(heading).startswith("is") and _flagged_splits(heading):
            return self._holds_marks(heading)
        sample = self._sample(heading)
        splits = splits_named_in(filter(is_split_name, sample))
        mentions = splits_named_in(sample)
        is_all_splits = bool(splits) and len(mentions) == len(sample)
        return plain(heading) in _SPLIT_HEADINGS or is_all_splits or len({*splits.values()}) > 1

    def _splits(self, heading: str) -> list[str]:
        texts = self.texts(heading)
        if (flag := _flagged_splits(heading)) and self._holds_marks(heading):
            return [flag[_MARKS[text.lower()]] for text in texts]
        splits = {"": ""} | splits_named_in(set(texts))
        for row, text in enumerate(texts):
            if text not in splits:
                raise InputError(
                    f"{self.place}, {self._row_name(row)}: the split {text!r} in the column "
                    f"{heading!r} is not train, val or test; correct it, or say --split {NONE}"
                )
        return [splits[text] for text in texts]

    def _are_equivalent(self, first: str, second: str) -> bool:
        return are_equivalent(self.texts(first), self.texts(second))

    def _optional(self, name: str) -> str | None:
        return None if name == NONE else heading_called(name, self.values)

    def _doubt(self, doubt: str, role: str) -> InputError:
        otherwise = "" if role == LABEL else f", or say --{role} {NONE}"
        return InputError(f"{self.place}: {doubt}; name the column with --{role}{otherwise}")


def _flagged_splits(heading: str) -> tuple[str, str] | None:
    name = plain(heading).removeprefix("is")
    return _SPLIT_FLAGS[splits_named_in([name])[name]] if is_split_name(name) else None


def heading_called(name: str, headings: Iterable[str]) -> str | None:
    """Returns the heading that an option means. Case, spaces and underscores need not match."""

    def key(text: str) -> str:
        return re.sub(r"[\s_-]", "", text).casefold()

    matches = [heading for heading in headings if key(heading) == key(name)]
    return name if name in matches else next(iter(matches), None)


def determines(first: Iterable[str], second: Iterable[str]) -> bool:
    """Says whether rows that agree in the first column always agree in the second."""
    pairs = {pair for pair in zip(first, second, strict=True) if pair[0]}
    return len(pairs) == len(dict(pairs))


def are_equivalent(first: Sequence[str], second: Sequence[str]) -> bool:
    """Says whether two columns differ only in what they call things, as names and numbers do."""
    return determines(first, second) and determines(second, first)


def listing_of(examples: list[Example], tables: Sequence[Columns], options: DataSource) -> Listing:
    """Returns the listing of examples whose labels all come from these tables."""
    for table in tables:
        table.require_label()
    listing = with_columns(Listing(examples, []), tables)
    names = [str(name) for table in tables for name in table.class_names]
    return with_classes(listing, bool(options.label), names)


def with_columns(listing: Listing, tables: Sequence[Columns]) -> Listing:
    used = {role: heading for table in reversed(tables) for role, heading in table.used.items()}
    unused = dict.fromkeys(heading for table in tables for heading in table.unused)
    return listing._replace(columns=used, unused_columns=list(unused))
