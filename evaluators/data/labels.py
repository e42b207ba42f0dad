"""From a column's values to classes. Values that are not classes are refused as what they are."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from itertools import product
from typing import Any

import numpy as np

from evaluators.data.examples import Example, Listing, Skipped, some_of
from evaluators.data.files import has_image_suffix
from evaluators.data.names import hints_at_label
from search_spaces.errors import InputError

NO_LABEL = "it has no label"
ONE_CLASS = "nas learns one class for each image, and not yet multi-label data"
ONLY_CLASSIFIES = "nas does not do segmentation or detection yet"

_WITHHELD = -1  # how the Hugging Face Hub marks the labels that it keeps secret
# What spreadsheets, R, pandas and databases write for a missing value.
_MISSING = re.compile(
    r"|NA|NaT|\\N|#[A-Z/0]+[!?]|(?i:#?n[/.]a\.?|nan|null|<(na|null)>|\(blank\)|tbd|unlabell?ed)"
)
_MAYBE_MISSING = {"None", "NONE", "na", "nil", "undefined"}
_PLACEHOLDER = re.compile(r"[-\u2013\u2014?.]*")
_SENTINELS = (99, 255, 999, 9999)
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_QUANTITY = re.compile(rf"[$€£]?{_NUMBER.pattern} ?[%°a-zA-Z]{{0,3}}")
_FLOAT = re.compile(r"-?[0-9]{1,30}\.[0-9]{1,30}([eE]\+[0-9]{1,2})?")
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_SEPARATORS = (r"\s*(?:[,;|+&/]|\band\b)\s*", r"[\s,;|]+")  # of the labels in a list
_FRACTION = re.compile(r"[.,]\d*[1-9]|[eE]-")

# These were chosen by hand. With so many rows, nearly all different, a column holds no classes.
_MIN_JUDGED_ROWS = 30
_MAX_LEVELS = 20  # of whole numbers that are plainly grades or classes, and not a measurement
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
    if _FLOAT.fullmatch(text) and Decimal(text) == int(Decimal(text)):
        return str(int(Decimal(text)))
    return "" if _MISSING.fullmatch(text) else text


def placeholders_among(texts: Iterable[str]) -> set[str]:
    """Returns marks such as "-" and "?", unless other symbols, such as "+", make them classes."""
    symbols = {text for text in texts if not any(map(str.isalnum, text))}
    return symbols if all(map(_PLACEHOLDER.fullmatch, symbols)) else set()


def group_key(text: str) -> str | None:
    """Returns one spelling for P7, p7 and p007. Joining two groups by mistake leaks nothing."""
    return re.sub("(?<![0-9])0+(?=[0-9])", "", _normal(text).casefold()) or None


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
    for separator, label in product(_SEPARATORS, labels):
        items = _items(label, separator)
        orders[frozenset(items)].add(items)
        is_reordered = len(orders[frozenset(items)]) > 1
        if len(items) > 1 and (is_reordered or all(item in labels for item in items)):
            lists.append(label)
    if labels and all(map(has_image_suffix, labels)):
        raise InputError(f"the column {heading!r} names images, as of masks, and {ONLY_CLASSIFIES}")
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
    item_sets = {frozenset(_items(label, _SEPARATORS[1])) for label in counts}
    items = set().union(*item_sets)
    are_combined = len(item_sets) > len(items) and any(
        members - {item} in item_sets for members in item_sets for item in members
    )
    rows = counts.total()
    numbers = sorted(int(label) for label in counts if _INTEGER.fullmatch(label))
    are_numbers = len(numbers) == len(counts) > 2
    marks = [label for label in counts if label in _MAYBE_MISSING]
    if are_numbers and numbers[0] < 0 <= numbers[1]:
        marks.append(str(numbers[0]))
    if are_numbers and numbers[-1] in _SENTINELS and numbers[-1] > 2 * numbers[-2]:
        marks.append(str(numbers[-1]))
    are_numbered = are_numbers and numbers[-1] <= len(numbers)
    has_many_levels = len(counts) > _MAX_LEVELS and not (are_numbered or hints_at_label(heading))
    is_measured = all(map(_QUANTITY.fullmatch, counts)) and (
        has_many_levels or any(map(_FRACTION.search, counts))
    )
    listed = Counter(item.strip() for label in counts for item in set(_items(label, "[|;]")))
    share_items = max(listed.values(), default=0) > 1
    if are_combined or share_items or any(re.fullmatch(r"\d+( \d+)+", label) for label in counts):
        doubt = f"seems to hold lists, such as {max(counts, key=len)!r}, and {ONE_CLASS}"
    elif marks:
        doubt = f"holds {marks[0]}, which may mean no label. If it does, empty those cells"
    elif is_measured:
        doubt = f"seems to hold measurements, such as {some_of(list(counts), 3)}"
    elif rows >= _MIN_JUDGED_ROWS and len(counts) > _MAX_DISTINCT_SHARE * rows:
        doubt = f"has {len(counts):,} classes for {rows:,} images, as a measurement or an id would"
    else:
        return
    raise InputError(
        f"the column {heading!r} {doubt}. If each value is a class, say --label {heading!r}"
    )


def _items(label: str, separator: str) -> tuple[str, ...]:
    return tuple(filter(None, re.split(separator, label)))


def in_order(labels: Iterable[str]) -> list[str]:
    """Sorts by number if all are numbers, so that a folder 10 comes where the label 10 would."""
    ordered = sorted(set(labels))
    return sorted(ordered, key=int) if all(map(_INTEGER.fullmatch, ordered)) else ordered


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
