"""What `nas predict` and `nas evaluate` print."""

import csv as csv_module
import json as json_module
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import nas
from evaluators.tasks import TASKS
from nas.cli.output import print_json, print_table, print_text
from nas.progress import printable
from nas.reports.error_tables import error_tables
from nas.runs.results import Pick
from search_spaces.errors import InputError

Row = dict[str, Any]

_OUT_FILE = "predictions.csv"


def predict(
    model: str,
    paths: list[str],
    json: bool,
    csv: bool,
    quiet: bool,
    pick: Pick = None,
    device: str = "auto",
    out: str | None = None,
    **options: Any,
) -> None:
    if json and csv:
        raise InputError("give --csv or --json, not both")
    if missing := [path for path in paths if not Path(path).expanduser().exists()]:
        raise InputError(f"there is no file or folder {missing[0]!r}")
    if out and Path(out, _OUT_FILE).exists():
        raise InputError(f"{Path(out, _OUT_FILE)} exists; remove it, or choose another --out")
    # Rows that scroll past on a terminal show the progress themselves.
    stream = nas.Predictor(model, pick, device).stream(
        paths, quiet=quiet or sys.stdout.isatty(), **options
    )
    skipped: list[Row] = []
    rows = _readable(stream, skipped)
    if (first := next(rows, None)) is None:
        raise InputError("none of the images can be read")
    rows = chain([first], rows)
    with ExitStack() as stack:
        if out:
            Path(out).mkdir(parents=True, exist_ok=True)
            file = Path(out, _OUT_FILE).open("x", -1, "utf-8", "backslashreplace", newline="")  # noqa: SIM115
            rows = _written_as_csv(rows, stack.enter_context(file))
        if json:
            _print_as_json(rows, skipped)
        elif csv:
            for _ in _written_as_csv(rows, sys.stdout):
                pass
        else:
            for row in rows:
                print(printable("  ".join(_in_words(row))))


def _readable(rows: Iterable[Row], skipped: list[Row]) -> Iterator[Row]:
    for row in rows:
        if "error" in row:
            skipped.append({"path": row["path"], "reason": row["error"]})
            print(printable(f"Skipped {row['path']}: {row['error']}"), file=sys.stderr)
        else:
            yield row


def _written_as_csv(rows: Iterable[Row], file: TextIO) -> Iterator[Row]:
    """Passes each row on. A value such as the scores gets a column for each of its keys."""
    writer = csv_module.writer(file, lineterminator="\n")
    for number, row in enumerate(rows):
        cells = {key: value for key, value in row.items() if not isinstance(value, dict)}
        for key in [key for key in row if key not in cells]:
            cells |= {f"{key}.{name}": value for name, value in row[key].items()}
        if number == 0:
            writer.writerow(cells)
        writer.writerow(cells.values())
        yield row


def _print_as_json(rows: Iterable[Row], skipped: list[Row]) -> None:
    """Prints one object, a line for each image, without holding the rows in memory."""
    print('{"predictions": [', end="")
    for number, row in enumerate(rows):
        print("," if number else "", json_module.dumps(row), sep="\n", end="")
    print(f'\n], "skipped": {json_module.dumps(skipped)}}}')


def _in_words(row: Row) -> Iterator[str]:
    """A flag is named if it is set, and the scores are left to --csv and --json."""
    for key, value in row.items():
        if value is True:
            yield key
        elif isinstance(value, float):
            yield f"{value:.3f}"
        elif not isinstance(value, bool | dict):
            yield "(unsure)" if value is None else str(value)


def evaluate(model: str, json: bool, **options: Any) -> None:
    result = nas.evaluate(model, **options)
    if json:
        print_json(result)
        return
    first, *others = TASKS[result["task"]].metrics
    low, high = map(first.format, result["interval"])
    name = model if result["id"] is None else f"#{result['id']}"
    print_text(
        f"{name}: {first.format(result[first.name])} {first.label} (95% interval {low} to "
        f"{high}) on {result['images']:,} {'test ' if result['split'] == 'test' else ''}images."
    )
    for metric in others:
        print_text(f"{metric.label.capitalize()}: {metric.format(result[metric.name])}.")
    for note in result["notes"]:
        print_text(note)
    for table in error_tables(result, first):
        print_table(table)
