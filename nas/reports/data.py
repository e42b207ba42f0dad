"""How a data set was read, in words and as JSON."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nas.budgets.units import format_shape

if TYPE_CHECKING:
    from evaluators.data.dataset import Dataset

_MAX_NAMED = 20  # classes in one line; `nas data` lists them all


def data_report(data: "Dataset") -> dict[str, Any]:
    return {
        "input": list(data.task.input),
        "classes": data.class_counts,
        "columns": dict(data.columns),
        "unused_columns": list(data.unused_columns),
        "tables": list(data.tables),
        "splits": {
            name: sorted(e.name for e in part.examples) for name, part in data.parts.items()
        },
        "skipped": [skipped._asdict() for skipped in data.skipped],
        "conflicts": [[example.name for example in pair] for pair in data.conflicts],
        "notes": data.notes,
    }


def describe_data(data: "Dataset") -> list[str]:
    train, val, test = map(len, data.parts.values())
    lines = [
        f"Data: {format_shape(data.task.input)} images; {train:,} to train, {val:,} to validate, "
        f"{test:,} to test.",
        *describe_labels(data.class_counts, data.columns),
    ]
    if data.unused_columns:
        lines.append(f"Columns not used: {', '.join(data.unused_columns[:_MAX_NAMED])}.")
    if data.skipped:
        lines.append(f"{len(data.skipped):,} file(s) are not used; `nas data` gives the reasons.")
    return lines + data.notes


def describe_labels(counts: Mapping[str, int], columns: Mapping[str, str]) -> list[str]:
    named = [f"{name} ({count:,})" for name, count in counts.items()]
    if len(named) > _MAX_NAMED:
        named[_MAX_NAMED:] = [f"and {len(named) - _MAX_NAMED:,} more"]
    lines = [f"{len(counts):,} classes: {', '.join(named)}."] if counts else []
    if columns:
        roles = (f"{heading!r} as the {role}" for role, heading in columns.items())
        lines.append(f"Columns used: {', '.join(roles)}.")
    return lines
