"""From a column's values to classes. Values that are not classes are refused as what they are."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from evaluators.data.examples import Example, Listing, Skipped, some_of
from search_spaces.errors import InputError

NO_LABEL = "it has no label"
ONE_CLASS = "nas learns one class for each image, and not yet multi-label data"

_WITHHELD = -1  # how the Hugging Face Hub marks the labels that it keeps secret
# What spreadsheets, R, pandas and databases write for a missing value.
_MISSING = re.compile(r"|NA|<NA>|NaT|\\N|[-?]|(?i:#?n/a|nan|null)")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_FRACTION = re.compile(r"[.,]\d*[1-9]|[eE]-")

# With this many rows, nearly all different, a column holds no classes. Both were chosen by hand.
_MIN_JUDGED_ROWS = 30
_MAX_DISTINCT_SHARE = 0.9


def cell_text(value: Any, names: Sequence[str] = ()) -> str:
    """Returns a label, group or split as text, which is empty if the value is missing.

    `names` are those of the numbers 0, 1, 2 and so on.
    """
    if hasattr(value, "tolist"):  # an array or a tensor
        value = value.tolist()
    if isinstance(value, list | tuple):
        values = np.ravel(np.array(value, object)).tolist()
        if len(values) < 2:
            return cell_text(values[0], names) if values else ""
        if values.count(1) != 1 or values.count(0) != len(values) - 1:
            raise ValueError(f"a label is {value!r:.60}; {ONE_CLASS}")
        value = values.index(1)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if names and type(value) is int:
        if value not in range(_WITHHELD, len(names)):
            raise ValueError(f"the label {value} has no class name")
        return "" if value == _WITHHELD else str(names[value])
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    text = "" if value is None else str(value).strip()
    return "" if _MISSING.fullmatch(text) else re.sub(r"^(-?[0-9]+)\.0+$", r"\1", text)


def with_classes(listing: Listing, is_named: bool, names: Sequence[str] = ()) -> Listing:
    """Sets aside the examples that have no label, and orders the classes of the rest.

    `is_named` says that the user named the label's column, which settles the doubtful values.
    `names` are the classes that the data itself declares.
    """
    counts = Counter(example.label for example in listing.examples if example.label)
    heading = listing.columns.get("label")
    missing = {""}
    if heading and not counts.keys() <= {*names}:
        negative = [label for label in counts if re.fullmatch(r"-[0-9]+", label)]
        if negative == ["-1"] and not counts.keys() <= {"-1", "0", "1"}:
            missing.add("-1")
            del counts["-1"]
        _check_kind(heading, counts)
        if not is_named:
            _check_doubts(heading, counts)
    examples = [example for example in listing.examples if example.label not in missing]
    unlabelled = [
        Skipped(example.name, NO_LABEL) for example in listing.examples if example.label in missing
    ]
    examples = spelt_alike(examples, apart=[names])
    labels = {example.label for example in examples}
    declared = [name for name in dict.fromkeys(names) if name in labels]
    return listing._replace(
        examples=examples,
        classes=declared if len(declared) == len(labels) else in_order(labels),
        skipped=[*listing.skipped, *unlabelled],
    )


def _check_kind(heading: str, labels: Collection[str]) -> None:
    """Refuses measurements and lists of labels."""
    fractions = [label for label in labels if _NUMBER.fullmatch(label) and _FRACTION.search(label)]
    lists = [label for label in labels if re.fullmatch(r"\[.*\]|\(.*,.*\)|\{.*\}", label)]
    orders = defaultdict(set)
    for label in labels:
        items = _items(label)
        orders[frozenset(items)].add(items)
        is_reordered = len(orders[frozenset(items)]) > 1
        if is_reordered or (len(items) > 1 and all(item in labels for item in items)):
            lists.append(label)
    if lists:
        raise InputError(
            f"the column {heading!r} holds lists of labels, such as {lists[0]!r}; {ONE_CLASS}. "
            "If that is one class's name, join its words with _"
        )
    if fractions and sum(bool(_NUMBER.fullmatch(label)) for label in labels) > len(labels) / 2:
        raise InputError(
            f"the column {heading!r} holds measurements, such as {some_of(fractions, 3)}, and nas "
            "does not do regression yet. Name a column of classes with --label, or give each "
            "class a name or a whole number"
        )


def _check_doubts(heading: str, counts: Counter[str]) -> None:
    """Refuses values that may be classes, but are as likely to be something else."""
    item_sets = {frozenset(_items(label)) for label in counts}
    items = set().union(*item_sets)
    are_combined = len(item_sets) > len(items) and any(
        members - {item} in item_sets for members in item_sets for item in members
    )
    rows = counts.total()
    if are_combined or any(re.search("[|;]", label) for label in counts):
        doubt = f"seems to hold lists, such as {max(counts, key=len)!r}, and {ONE_CLASS}"
    elif "None" in counts or counts.keys() == {"-1", "0", "1"}:
        mark = "None" if "None" in counts else "-1"
        doubt = f"holds {mark}, which may mean no label. If it does, empty those cells"
    elif rows >= _MIN_JUDGED_ROWS and len(counts) > _MAX_DISTINCT_SHARE * rows:
        doubt = f"has {len(counts):,} classes for {rows:,} images, as a measurement or an id would"
    else:
        return
    raise InputError(
        f"the column {heading!r} {doubt}. If each value is a class, say --label {heading!r}"
    )


def _items(label: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,;|]+", label))


def in_order(labels: Iterable[str]) -> list[str]:
    """Sorts by number if all are numbers, so that a folder 10 comes where the label 10 would."""
    ordered = sorted(set(labels))
    are_numbers = all(re.fullmatch(r"-?[0-9]{1,18}", label) for label in ordered)
    return sorted(ordered, key=int) if are_numbers else ordered


def spelt_alike(examples: list[Example], apart: Iterable[Iterable[str]] = ()) -> list[Example]:
    """Gives labels that differ only in case, spacing or Unicode form their commonest spelling.

    Single letters keep their case, and so do labels that occur together in one set of `apart`.
    """
    distinct = {
        key
        for labels in apart
        for key, count in Counter(form.casefold() for form in {*map(_normal, labels)}).items()
        if count > 1
    }
    commonest: dict[str, str] = {}
    usual = {}
    for label, _ in Counter(example.label for example in examples).most_common():
        key = _normal(label)
        if len(key) > 1 and key.casefold() not in distinct:
            key = key.casefold()
        usual[label] = commonest.setdefault(key, unicodedata.normalize("NFC", label))
    return relabelled(examples, usual)


def relabelled(examples: list[Example], labels: dict[str, str]) -> list[Example]:
    changed = {old: new for old, new in labels.items() if old != new}
    return [
        example._replace(label=changed[example.label]) if example.label in changed else example
        for example in examples
    ]


def _normal(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", label)).split())
