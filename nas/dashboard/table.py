"""The table of candidates. Each cell has a value to sort and filter by, and a text to show."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from io import StringIO
from typing import Any, NamedTuple

from evaluators.tasks import Metric
from nas.budgets.units import METRICS, format_amount
from nas.dashboard.charts import Json
from nas.dashboard.view import RunView
from nas.reports.tables import PREDICTED
from nas.runs.candidate import Candidate


class Column(NamedTuple):
    key: str  # This is a key of `_values`.
    name: str
    show: Callable[[Any], str] = str
    words: tuple[str, ...] = ()  # A filter compares the column by these. One of text has none.
    scale: float = 1  # A filter's numbers are multiplied by this.
    descending: bool = False  # It is first sorted this way, so that the best come first.


def candidate_table(views: Sequence[RunView]) -> Json:
    candidates = [(view, c, _values(view, c)) for view in views for c in view.run.candidates]
    columns = [
        column
        for column in _columns(views)
        if any(values.get(column.key) is not None for _, _, values in candidates)
    ]
    exported = ["run", "space"] if any(view.samples for view in views) else ["run"]
    exported += dict.fromkeys(key for view in views for key in view.run.columns)
    rows = [
        {
            "key": view.key(candidate),
            "values": [values.get(column.key) for column in columns],
            "cells": [_cell(candidate, column, values) for column in columns],
            "csv": _csv_line([values.get(key) for key in exported]),
        }
        for view, candidate, values in candidates
    ]
    described = [column._asdict() | {"show": None} for column in columns]
    return {"columns": described, "rows": rows, "csv": _csv_line(exported)}


def _values(view: RunView, candidate: Candidate) -> Json:
    row = view.run.row(candidate)
    return row | {
        "run": view.name,
        "overlaid run": view.name if view.is_overlaid else None,
        "space": view.samples.get(candidate.id, [None])[0],
        "training": view.training(candidate),
        "notes": ", ".join(filter(None, [*view.remarks(candidate), row["failure"]])),
        **{f"known {cost}": amount for cost, amount in candidate.costs._asdict().items()},
    }


def _columns(views: Sequence[RunView]) -> Iterator[Column]:
    yield Column("id", "Id", "#{}".format, ("id",))
    yield Column("overlaid run", "Run")
    yield Column("space", "Space")
    metrics = [m for view in views for m in (view.run.objective, *view.run.shown_metrics)]
    for metric in dict.fromkeys(metrics):
        for part, name in (("val", "Validation"), ("test", "Test")):
            yield _metric_column(metric, part, name, is_objective=metric == metrics[0])
    for key, cost in METRICS.items():
        words = tuple(dict.fromkeys([cost.name, cost.label.lower(), cost.title.split()[0].lower()]))
        yield Column(f"known {key}", cost.label, words=words)
    yield Column("resolution", "Pixels", words=("pixels", "px"))
    yield Column("score", "Score", "{:.1f}".format, ("score",), descending=True)
    yield Column("epochs", "Epochs", "{:.1f}".format, ("epochs",))
    yield Column("training", "Training")
    yield Column("notes", "Notes")


def _metric_column(metric: Metric, part: str, name: str, is_objective: bool) -> Column:
    key = f"{part}_{metric.name}"
    words = (part, name.lower(), key) if is_objective else (key,)
    scale = 0.01 if metric.is_share else 1
    return Column(
        key, f"{name} {metric.label}", metric.format, words, scale, metric.higher_is_better
    )


def _cell(candidate: Candidate, column: Column, values: Json) -> str:
    value, cost = values.get(column.key), column.key.removeprefix("known ")
    if value is None:
        return "-"
    if cost in METRICS:
        return (PREDICTED if candidate.is_predicted(cost) else "") + format_amount(cost, value)
    return column.show(value)


def _csv_line(values: Sequence[Any]) -> str:
    """A spreadsheet would run text that starts like a formula, so that gets an apostrophe."""
    line = StringIO()
    csv.writer(line).writerow(
        f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value
        for value in values
    )
    return line.getvalue()
