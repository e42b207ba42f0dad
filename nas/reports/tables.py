"""Tables of plain text, which the terminal and the report both show."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from evaluators.hardware.profile import Profile
from nas.budgets.units import (
    COUNTED,
    LATENCY,
    METRICS,
    format_amount,
    format_cost,
    format_count,
    format_shape,
)
from nas.runs.record import COMPLETE, Candidate
from nas.runs.run import Run


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def shown_share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


PREDICTED = "~"


def shown_cost(candidate: Candidate, metric: str) -> str:
    amount = getattr(candidate.costs, metric)
    return (
        "-"
        if amount is None
        else PREDICTED * candidate.is_predicted(metric) + format_amount(metric, amount)
    )


def cost_in_words(candidate: Candidate, metric: str) -> str:
    return format_cost(
        metric, getattr(candidate.costs, metric)
    ) + " (predicted)" * candidate.is_predicted(metric)


def candidate_table(title: str, run: Run, candidates: Sequence[Candidate]) -> Table:
    asked = {"macs", "params", LATENCY, *run.metrics, *run.budget.limits}
    metrics = [metric for metric in METRICS if metric in asked]
    picks = {"best": run.best, "at-budget": run.at_budget}
    accuracies = {"val_accuracy": "Val", "test_accuracy": "Test"}
    if run.shows_balanced:
        accuracies |= {"val_balanced_accuracy": "Bal. val", "test_balanced_accuracy": "Bal. test"}
    rows = []
    for candidate in candidates:
        row = run.row(candidate)
        remarks = [name for name, chosen in picks.items() if chosen == candidate.id]
        if method := run.method(candidate):
            source = f" of {candidate.choices['source']}" * (len(run.facts["sources"]) > 1)
            remarks.append(f"{method}{source} at {row['resolution']} px")
        if row["state"] != COMPLETE:
            remarks.append(row["failure"] or row["state"])
        if row["over_budget"]:
            remarks.append("over budget")
        rows.append(
            [
                f"#{row['id']}",
                *(shown_cost(candidate, metric) for metric in metrics),
                "-" if row["epochs"] is None else f"{row['epochs']:.1f}",
                *(shown_share(row[key]) for key in accuracies),
                ", ".join(remarks),
            ]
        )
    labels = [METRICS[metric].label for metric in metrics]
    return Table(title, ["Id", *labels, "Epochs", *accuracies.values(), ""], rows)


def comparison_table(design: Candidate, reference: Mapping[str, Any]) -> Table:
    metrics = [*COUNTED, LATENCY]
    known = [format_amount(metric, reference[metric]) for metric in COUNTED]
    if LATENCY in reference:
        known.append(format_amount(LATENCY, reference[LATENCY]))
    else:
        known.append(PREDICTED + format_amount(LATENCY, reference["predicted_latency_ms"]))
    ours = [shown_cost(design, metric) for metric in metrics]
    rows = [
        [f"#{design.id} at-budget", format_shape(design.network.input), *ours, ""],
        [reference["name"], format_shape(reference["input"]), *known, ""],
    ]
    labels = [METRICS[metric].label for metric in metrics]
    return Table("Beside a known network", ["Network", "Input", *labels, ""], rows)


def counted_blocks(kinds: Sequence[str]) -> str:
    return ", ".join(f"{len(list(run))} {kind.replace('_', ' ')}" for kind, run in groupby(kinds))


def reference_table(references: Sequence[Mapping[str, Any]]) -> Table:
    rows = [
        [
            one["name"],
            format_shape(one["input"]),
            str(one["classes"]),
            *(format_amount(metric, one[metric]) for metric in COUNTED),
            "",
        ]
        for one in references
    ]
    labels = [METRICS[metric].label for metric in COUNTED]
    return Table("Reference networks", ["Name", "Input", "Classes", *labels, ""], rows)


def profile_table(profile: Profile) -> Table:
    rows = [
        [name, str(count), f"{median:.1%}", f"{p95:.1%}", f"{within:.1%}", ""]
        for name, predictor in (("Latency", profile.latency), ("Energy", profile.energy))
        if predictor
        for count, median, p95, within in [predictor.errors]
    ]
    header = ["Held-out error", "Networks", "Median", "95th percentile", "Within 10%", ""]
    return Table(f"{profile.target} on {profile.hardware}", header, rows)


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
