"""Tables of plain text, which the terminal and the report both show."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from evaluators.hardware.profile import Profile
from evaluators.hardware.target import FP32
from evaluators.tasks import Metric
from nas.budgets.units import (
    COUNTED,
    LATENCY,
    METRICS,
    format_amount,
    format_cost,
    format_count,
    format_shape,
)
from nas.runs.activity import STOPPED, activity_of
from nas.runs.candidate import RUNNING, Candidate
from nas.runs.results import Results


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


PREDICTED = "~"


def _shown(metric: Metric, values: Mapping[str, float]) -> str:
    return metric.format(values[metric.name]) if metric.name in values else "-"


def shown_cost(candidate: Candidate, metric: str) -> str:
    if (amount := getattr(candidate.costs, metric)) is None:
        return "-"
    return (PREDICTED if candidate.is_predicted(metric) else "") + format_amount(metric, amount)


def cost_in_words(candidate: Candidate, metric: str) -> str:
    words = format_cost(metric, getattr(candidate.costs, metric))
    return f"{words} (predicted)" if candidate.is_predicted(metric) else words


def candidate_table(title: str, run: Results, candidates: Sequence[Candidate]) -> Table:
    costs = [cost for cost in METRICS if cost in ("params", *run.shown_costs)]
    header = ["Id", "Input", *(METRICS[cost].label for cost in costs), "Epochs", "Val", "Test"]
    for metric in run.shown_metrics[1:]:
        short = metric.label[:3].title()
        header += [f"{short}. val", f"{short}. test"]
    has_one_origin = (
        len({(c.origin.source, c.origin.model) for c in run.candidates if c.result}) < 2
    )
    rows = []
    for candidate in candidates:
        row, result, origin = run.row(candidate), candidate.result, candidate.origin
        picks = {"best": run.best, "at-budget": run.at_budget}
        remarks = [name for name, pick in picks.items() if pick is candidate]
        if origin.method:
            remarks.append(
                origin.method if has_one_origin else f"{origin.method} of {origin.model}"
            )
        elif origin.model:
            remarks.append(origin.model.removeprefix("timm:").partition(".")[0])
        elif origin.source and not has_one_origin:
            remarks.append(f"from the {origin.source}" if origin.weights else "from scratch")
        if not result:
            is_cut_off = candidate.state == RUNNING and activity_of(run) == STOPPED
            remarks.append("interrupted" if is_cut_off else row["failure"] or row["state"])
        if row["over_budget"]:
            remarks.append("over budget")
        parts = (result.val, result.test) if result else ({}, {})
        rows.append(
            [
                f"#{candidate.id}",
                format_shape(candidate.input),
                *(shown_cost(candidate, cost) for cost in costs),
                f"{row['epochs']:.1f}" if result else "-",
                *(_shown(metric, part) for metric in run.shown_metrics for part in parts),
                ", ".join(remarks),
            ]
        )
    return Table(title, [*header, ""], rows)


def before_and_after(run: Results) -> list[Table]:
    """Sets `best` beside the trained model that it was made from, once that has been measured."""
    best, metric = run.pick("best"), run.objective
    original, result = run.state.originals.get(best.origin.model), run.result_of(best)
    if not (original and original.input):
        return []
    measured = original.latency_ms if original.hardware == run.state.hardware else None
    latency, mark = measured or original.predicted_latency_ms, "" if measured else PREDICTED
    remarks = [best.origin.model]
    if original.fine_tuned:
        remarks.append("briefly fine-tuned")
    if run.target.precision != FP32:
        remarks.append("before quantising")
    before = [format_amount(cost, original.costs[cost]) for cost in COUNTED]
    before.append(mark + format_amount(LATENCY, latency) if latency else "-")
    after = [shown_cost(best, cost) for cost in (*COUNTED, LATENCY)]
    change = [f"x{getattr(best.costs, cost) / original.costs[cost]:.2f}" for cost in COUNTED]
    mark = PREDICTED if best.is_predicted(LATENCY) else mark
    change.append(
        f"{mark}x{best.costs.latency_ms / latency:.2f}"
        if latency and best.costs.latency_ms
        else "-"
    )
    for old, new in ((original.val, result.val), (original.test, result.test)):
        before.append(_shown(metric, old))
        after.append(_shown(metric, new))
        gain = (
            (100 if metric.is_share else 1) * (new[metric.name] - old[metric.name]) if new else None
        )
        change.append("-" if gain is None else f"{gain:+.1f}")
    rows = [
        ["Before", format_shape(original.input), *before, ", ".join(remarks)],
        ["After", format_shape(best.input), *after, f"#{best.id}, {best.origin.method}"],
        ["Change", "", *change, ""],
    ]
    header = [
        "",
        "Input",
        *(METRICS[cost].label for cost in (*COUNTED, LATENCY)),
        "Val",
        "Test",
        "",
    ]
    return [Table(f"Before and after, in {metric.label}", header, rows)]


def comparison_table(design: Candidate, reference: Mapping[str, Any]) -> Table:
    metrics = [*COUNTED, LATENCY]
    known = [format_amount(metric, reference[metric]) for metric in COUNTED]
    if LATENCY in reference:
        known.append(format_amount(LATENCY, reference[LATENCY]))
    else:
        predicted = reference["predicted_latency_ms"]
        known.append(PREDICTED + format_amount(LATENCY, predicted) if predicted else "-")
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
            reference["name"],
            format_shape(reference["input"]),
            str(reference["classes"]),
            *(format_amount(metric, reference[metric]) for metric in COUNTED),
            "",
        ]
        for reference in references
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


def old_and_new(run: Results) -> list[Table]:
    """Sets a retrained network beside the model that it started from."""
    comparison, metric = run.state.comparison, run.task.metrics[0]
    if comparison is None:
        return []
    rows = [
        [each.part, f"{each.images:,}", metric.format(each.before), metric.format(each.after), ""]
        for each in comparison.parts
    ]
    title = f"Test {metric.label} of {comparison.model} and of this network, on the same images"
    return [Table(title, ["Images", "Count", "Old", "New", ""], rows)]
