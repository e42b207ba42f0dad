"""The tables of an evaluation: by class, by threshold, by corruption, and the doubtful files."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evaluators.tasks import Metric
from nas.reports.confusion import confusion_view
from nas.reports.tables import Table

_MAX_FILES = 10  # in one table; --json has them all


def error_tables(report: Mapping[str, Any], metric: Metric) -> Iterator[Table]:
    """Yields a table for each part that the report has, which depends on its task."""
    if "confusion" in report:
        rows = [
            [name, _share(report["precision"].get(name)), _share(recall), ""]
            for name, recall in report["recall"].items()
        ]
        yield Table("By class", ["Class", "Precision", "Recall", ""], rows)
        yield _confusion_table(report["confusion"])
    if "thresholds" in report:
        rows = [
            [f"{row['threshold']:g}", _share(row["coverage"]), _share(row["accuracy"]), ""]
            for row in report["thresholds"]
        ]
        title = f"By confidence (expected calibration error {report['calibration_error']:.3f})"
        yield Table(title, ["Threshold", "Coverage", "Accuracy", ""], rows)
    if "robustness" in report:
        rows = [[name, metric.format(value), ""] for name, value in report["robustness"].items()]
        yield Table("On worse photos", ["Change", metric.label.capitalize(), ""], rows)
    if report["mistakes"]:
        yield _file_table("mistake(s), the most confident first", report["mistakes"])
    if report.get("suspects"):
        yield _file_table("training label(s) to check, the most doubtful first", report["suspects"])


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def _confusion_table(confusion: Mapping[str, Mapping[str, int]]) -> Table:
    names = list(dict.fromkeys([*confusion, *(name for row in confusion.values() for name in row)]))
    numbers = {name: number for number, name in enumerate(names)}
    counts = [
        (numbers[label], numbers[answer], count)
        for label, row in confusion.items()
        for answer, count in row.items()
    ]
    view = confusion_view(counts, names)
    rows = [
        [f"{number} {name}", *(str(count or ".") for count in row), ""]
        for number, (name, row) in enumerate(zip(view["classes"], view["counts"], strict=True), 1)
    ]
    title = "Confusion: rows are the labels, and columns the answers"
    if view["left_out"]:
        title += f" (the {len(rows)} classes of lowest recall)"
    return Table(title, ["", *(str(number + 1) for number in range(len(rows))), ""], rows)


def _file_table(subject: str, files: Sequence[Mapping[str, Any]]) -> Table:
    more = f"; --json lists those past {_MAX_FILES}" if len(files) > _MAX_FILES else ""
    rows = [
        [
            *(
                f"{value:.3f}" if isinstance(value, float) else str(value)
                for value in file.values()
            ),
            "",
        ]
        for file in files[:_MAX_FILES]
    ]
    return Table(f"{len(files):,} {subject}{more}", [*map(str.capitalize, files[0]), ""], rows)
