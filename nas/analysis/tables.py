"""Tables of plain text, which the terminal and the report both show."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from nas.budgets.units import METRICS, format_amount, format_count, format_shape
from nas.runs.record import COMPLETE, Candidate
from nas.runs.run import Run


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def _shown(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def candidate_table(title: str, run: Run, candidates: Sequence[Candidate]) -> Table:
    metrics = list(dict.fromkeys(["macs", "params", *run.metrics, *run.budget.limits]))
    picks = {"best": run.best, "at-budget": run.at_budget}
    rows = []
    for candidate in candidates:
        row = run.row(candidate)
        remarks = [name for name, chosen in picks.items() if chosen == candidate.id]
        if row["state"] != COMPLETE:
            remarks.append(row["failure"] or row["state"])
        rows.append(
            [
                f"#{row['id']}",
                *(format_amount(metric, row[metric]) for metric in metrics),
                _shown(row["latency_ms"], ".2f"),
                _shown(row["epochs"], ".1f"),
                _shown(row["val_accuracy"], ".1%"),
                _shown(row["test_accuracy"], ".1%"),
                ", ".join(remarks),
            ]
        )
    labels = [METRICS[metric].label for metric in metrics]
    return Table(title, ["Id", *labels, "CPU ms", "Epochs", "Val", "Test", ""], rows)


def comparison_table(design: Candidate, reference: Mapping[str, Any]) -> Table:
    ours = {
        "name": f"#{design.id} at-budget",
        "input": design.network.input,
        "latency_ms": design.latency_ms,
        **design.costs._asdict(),
    }
    rows = [
        [
            one["name"],
            format_shape(one["input"]),
            *(format_amount(metric, one[metric]) for metric in METRICS),
            _shown(one["latency_ms"], ".2f"),
            "",
        ]
        for one in (ours, reference)
    ]
    labels = [metric.label for metric in METRICS.values()]
    return Table("Beside a known network", ["Network", "Input", *labels, "CPU ms", ""], rows)


def counted_blocks(kinds: Sequence[str]) -> str:
    return ", ".join(f"{len(list(run))} {kind.replace('_', ' ')}" for kind, run in groupby(kinds))


def reference_table(references: Sequence[Mapping[str, Any]]) -> Table:
    rows = [
        [
            one["name"],
            format_shape(one["input"]),
            str(one["classes"]),
            *(format_amount(metric, one[metric]) for metric in METRICS),
            "",
        ]
        for one in references
    ]
    labels = [metric.label for metric in METRICS.values()]
    return Table("Reference networks", ["Name", "Input", "Classes", *labels, ""], rows)


def stage_table(title: str, description: Mapping[str, Any]) -> Table:
    rows = [
        [
            stage["name"],
            format_shape(stage["output"]),
            format_count(stage["macs"]),
            f"{stage['macs'] / max(1, description['macs']):.0%}",
            format_count(stage["params"]),
            counted_blocks(stage["blocks"]),
        ]
        for stage in description["stages"]
    ]
    return Table(title, ["Stage", "Output", "MACs", "Share", "Params", "Blocks"], rows)
