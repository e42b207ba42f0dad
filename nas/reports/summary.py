"""A run in words: what to ship, how good it is, and what to do next."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

from evaluators.compression.names import PLAIN
from evaluators.data import DEMO
from evaluators.hardware.stopwatch import DRIFT
from nas.budgets.units import LATENCY, format_cost, format_duration, format_shape
from nas.exploration.narrowing import narrowed_file
from nas.reports.data import describe_labels
from nas.reports.inspection import describe
from nas.reports.tables import (
    PREDICTED,
    Table,
    before_and_after,
    candidate_table,
    comparison_table,
    cost_in_words,
    old_and_new,
    stage_table,
)
from nas.runs.activity import LIVE, STOPPED, UNKNOWN, activity_of
from nas.runs.candidate import FAILED, Candidate
from nas.runs.results import Results
from nas.runs.state import FULL_EPOCHS

IMAGENET_COMMAND = "nas search --space mobile --budget 300M-MACs --input 3x224x224 --classes 1000"
_FEW_EPOCHS = 3
_UNFINISHED = {
    LIVE: "This run has not finished: it is running now.",
    STOPPED: "This run has not finished: it was stopped, and the same command resumes it.",
    UNKNOWN: "This run has not finished. If it was stopped, the same command resumes it.",
}


class Summary(NamedTuple):
    title: str
    tables: list[Table]
    findings: list[str]
    next_steps: list[tuple[str, str]]  # Each has a purpose and a command.


def summarize(run: Results, *, every_candidate: bool) -> Summary:
    settings, tables, findings = run.settings, [], []
    if run.state.exploration:
        from nas.exploration.exploration import Exploration
        from nas.reports.exploration import exploration_findings, exploration_tables

        exploration = Exploration(run)
        tables, findings = exploration_tables(exploration), exploration_findings(exploration)
    elif run.best and run.at_budget:
        shown = list(dict.fromkeys([*run.front, run.at_budget]))
        tables = [candidate_table("The front, and the picks", run, shown), *before_and_after(run)]
        tables += old_and_new(run)
        findings = [*_what_to_ship(run, run.best), *_origin(run, run.best), *_limit(run, run.best)]
    elif run.design and run.state.design and not settings.images:
        design = run.design
        tables = [stage_table("The design", describe(design.network))]
        tables.append(comparison_table(design, run.state.design.reference))
        findings = [
            f"at-budget is #{design.id}, which uses {run.budget.usage(design.costs):.0%} of the "
            "budget. It is untrained, so its accuracy is unknown."
        ]
    if (
        every_candidate
        and settings.images
        and not run.state.exploration
        and len(run.candidates) > 1
    ):
        tables.append(candidate_table("Every candidate", run, run.candidates))
    findings += settings.caveats + _target_findings(run)
    findings += describe_labels(settings.class_counts, settings.columns) + settings.data_notes
    if settings.start:
        findings.append(f"The search started from {settings.start}.")
    if failed := sum(candidate.state == FAILED for candidate in run.candidates):
        findings.append(f"{failed} candidate(s) failed; `nas show` gives the reasons.")
    if not run.state.finished:
        findings.append(_UNFINISHED[activity_of(run)])
    within = f", within {run.budget}" if run.budget.limits else ""
    title = f"{settings.title} on {settings.data_name}{within}"
    return Summary(title, tables, findings, _next_steps(run))


def _what_to_ship(run: Results, best: Candidate) -> list[str]:
    result, (metric, *others) = run.result_of(best), run.task.metrics
    quality = f"{metric.format(result.val[metric.name])} {metric.label} on validation"
    if interval := run.test_interval(best.result):
        low, high = map(metric.format, interval)
        quality = (
            f"{metric.format(result.test[metric.name])} test {metric.label} (95% interval {low} "
            f"to {high}, {result.test_images:,} images)"
        )
    costs = " and ".join(
        cost_in_words(best, key) for key in run.shown_costs if getattr(best.costs, key)
    )
    verb = "Ship" if run.state.finished else "The best so far is"
    findings = [f"{verb} #{best.id}: {quality}, at {format_shape(best.input)} input, for {costs}."]
    for other in others:
        if other in run.shown_metrics and result.test:
            option = f"--objective {other.name.replace('_', '-')} would choose by that"
            use = "it was chosen by that" if other == run.objective else option
            findings.append(
                f"Its test {other.label} is {other.format(result.test[other.name])}; {use}."
            )
    if result.float_test:
        findings.append(
            f"These figures are the {run.target.precision} file's. Before quantising, its test "
            f"{metric.label} was {metric.format(result.float_test[metric.name])}."
        )
    if (tie := run.cheapest_tie) and tie is not best:
        findings.append(
            f"#{tie.id} is as good on validation, within the noise, for only "
            f"{cost_in_words(tie, run.minimize[0])} at {format_shape(tie.input)} input."
        )
    if any(done.images > result.images for done in best.finished):
        kept = (
            f"those after {run.epochs(result):.2g} epochs"
            if result.images
            else "those it came with"
        )
        findings.append(f"Longer training did not improve it, so its weights are {kept}.")
    elif run.epochs(result) < _FEW_EPOCHS and not best.origin.weights:
        findings.append(
            f"It trained for only {run.epochs(result):.2g} epochs; more time would help."
        )
    brief = [c for c in run.front if c is not best and run.epochs(run.result_of(c)) < 1]
    if names := [f"#{candidate.id}" for candidate in brief if not candidate.origin.weights]:
        findings.append(
            f"{', '.join(names)} trained for less than an epoch. To train one further, run "
            "`nas train RUN --pick ID`."
        )
    return findings


def _origin(run: Results, best: Candidate) -> list[str]:
    findings, supernet = [], run.state.supernet
    plain = [
        c for c in run.candidates if c.origin.method == PLAIN and c.result and run.is_eligible(c)
    ]
    if best in plain:
        findings.append(f"The plain {best.origin.model} wins: no changed network did better.")
    elif plain:
        rival = max(plain, key=lambda candidate: candidate.val_score)
        result = run.result_of(rival)
        tie = ", a tie within the noise" if run.is_tie(result, run.result_of(best)) else ""
        findings.append(
            f"The plain {rival.origin.model} fits at {max(rival.input[1:])} px: #{rival.id}, with "
            f"{run.objective.format(result.val[run.objective.name])} on validation{tie}."
        )
    if best.origin.is_packed:
        findings.append(
            "Its size is that of the exported model.safetensors. Once loaded, and in model.onnx, "
            "it is as large and as slow as a dense network."
        )
    if best.origin.credit:
        findings.append(f"The weights come from {best.origin.credit}.")
    elif supernet:
        epochs = supernet.images / run.settings.images["train"]
        donor = f" of the run {supernet.copied_from}" if supernet.copied_from else ""
        findings.append(f"It began as part of a supernet{donor}, which had {epochs:.1f} epochs.")
    return findings


def _limit(run: Results, best: Candidate) -> list[str]:
    if not (run.limit and run.state.finished and run.at_budget and run.state.design):
        return []
    shares = run.budget.shares(best.costs)
    tightest = max(shares, key=shares.__getitem__)
    used = f"it uses {shares[tightest]:.0%} of {format_cost(tightest, run.budget.limits[tightest])}"
    if run.limit == "budget":
        return [f"The budget was the limit: {used}."]
    if run.limit == "neither":
        return [
            f"The budget was not the limit: {used}, and nothing larger did better in this time."
        ]
    finding = f"Time was the limit, not the budget: {used}."
    if run.at_budget is not best and (seconds := run.state.design.full_training_seconds):
        finding += (
            f" at-budget is #{run.at_budget.id}, an untrained design that fills the budget; "
            f"{FULL_EPOCHS} epochs of it would take about {format_duration(seconds)} here."
        )
    return [finding]


def _target_findings(run: Results) -> list[str]:
    state, findings = run.state, []
    measured = [candidate.measurement for candidate in run.candidates if candidate.measurement]
    if measured or (state.remote and run.profile):
        findings.append(f"Latency is for {run.target} on {state.hardware}.")
    if state.timed_on not in (None, state.hardware):
        findings.append(f"The measured figures come from {state.timed_on}.")
    keys = (*run.minimize, LATENCY)
    if any(c.is_predicted(key) and getattr(c.costs, key) for c in run.candidates for key in keys):
        findings.append(f"{PREDICTED} marks a figure that is predicted, not measured.")
    if over := [f"#{c.id}" for c in run.candidates if run.is_over_budget(c)]:
        findings.append(
            f"These were measured over the budget, and are left out: {', '.join(over)}."
        )
        if state.remote:
            worst = max(run.budget.usage(candidate.costs) for candidate in run.candidates)
            findings.append(
                f"They took up to {worst:.2g} times the budget, so the profile does not describe "
                "them well. Fit it again, or start a new search with a lower budget."
            )
    if failed := [f"#{number}" for number in state.failed_on_device]:
        findings.append(f"These failed on the device, and are left out: {', '.join(failed)}.")
    if (drift := max((measurement.drift or 0 for measurement in measured), default=0)) > DRIFT:
        findings.append(
            f"The device ran up to {drift:.0%} slower than usual while it was timed, so latencies "
            "may be too high."
        )
    return findings


def quoted(path: Path) -> str:
    """Quotes a path for this system's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(path)])


def _next_steps(run: Results) -> list[tuple[str, str]]:
    path, steps = quoted(run.path), []
    if run.state.exploration:
        narrowed = narrowed_file(run.path)
        command = f"nas search {quoted(narrowed)}"
        return [("Search the narrowed space", command)] if narrowed.exists() else []
    if run.at_budget:
        out = quoted(Path("exports", run.path.resolve().name))
        steps.append(("Export for PyTorch and the target", f"nas export {path} --out {out}"))
    if run.state.remote and run.at_budget and run.pick().measurement is None:
        steps.append(("Time the picks on the device", f"nas profile {path} --kit DIR"))
    elif any(map(run.is_over_budget, run.candidates)) and not run.state.remote:
        steps.append(("Measure again, if the machine was busy", f"nas profile {path}"))
    if run.state.finished and run.limit == "time" and run.at_budget is not run.best:
        steps.append(
            ("Train at-budget", f"nas train {path} --pick at-budget --epochs {FULL_EPOCHS}")
        )
    elif run.at_budget and not run.best:
        steps.append(("Train it on your images", f"nas train {path} --data FOLDER --epochs 100"))
    if run.settings.data == DEMO:
        steps.append(("Search on your images", "nas search --budget 300M-MACs --data FOLDER"))
        steps.append(("Design an ImageNet-scale network, without data", IMAGENET_COMMAND))
    return steps
