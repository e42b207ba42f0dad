"""A run in words: what it found, what limited it, and what to do next."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

from evaluators.data import DEMO
from evaluators.hardware.stopwatch import DRIFT
from nas.budgets.units import LATENCY, format_cost, format_duration, format_shape
from nas.reports.inheritance import before_and_after, inheritance_findings
from nas.reports.inspection import describe
from nas.reports.tables import (
    PREDICTED,
    Table,
    candidate_table,
    comparison_table,
    cost_in_words,
    stage_table,
)
from nas.runs.record import FAILED
from nas.runs.run import Run

IMAGENET_COMMAND = "nas search --space mobile --budget 300M-MACs --input 3x224x224 --classes 1000"
_FEW_EPOCHS = 3
_FEW_PAIRS = 10


class Summary(NamedTuple):
    title: str
    tables: list[Table]
    findings: list[str]
    next_steps: list[tuple[str, str]]  # purpose, command


def summarize(run: Run, *, every_candidate: bool) -> Summary:
    designing = "images" not in run.settings
    tables, findings = [], []
    if run.exploration:
        from nas.exploration.summary import exploration_findings, exploration_tables

        tables += exploration_tables(run.exploration)
        findings += exploration_findings(run.exploration)
    elif designing and run.at_budget:
        design = run.pick("at-budget")
        tables.append(stage_table("The design", describe(design.network)))
        tables.append(comparison_table(design, run.facts["reference"]))
        findings.append(
            f"at-budget is #{design.id}, which uses {run.budget.usage(design.costs):.0%} of the "
            "budget. It is untrained: it was chosen by its proportions, its training-free "
            "score and its latency, and its accuracy is unknown."
        )
    elif run.best:
        shown = list(dict.fromkeys([*run.front_records, run.pick("at-budget")]))
        tables.append(candidate_table("The front, and the picks", run, shown))
        findings += _best_findings(run)
        if "sources" in run.facts:
            tables += before_and_after(run)
            findings += inheritance_findings(run)
        else:
            findings += [*_limit_findings(run), *_estimate_findings(run)]
    if every_candidate and not (designing or run.exploration) and len(run.records) > 1:
        tables.append(candidate_table("Every candidate", run, run.records))
    if start := run.settings.get("start"):
        findings.append(f"The search started from {start}.")
    findings += [
        *run.settings.get("data_notes", ()),
        *run.settings.get("caveats", ()),
        *_target_findings(run),
    ]
    if failed := [one for one in run.records if one.state == FAILED]:
        findings.append(f"{len(failed)} candidate(s) failed; `nas show` gives the reasons.")
    if not run.facts.get("finished"):
        findings.append(
            "This run has not finished. If it was stopped, the same command resumes it."
        )
    return Summary(_title(run), tables, findings, _next_steps(run))


def _title(run: Run) -> str:
    settings = run.settings
    subject = settings.get("data_name") or f"{format_shape(settings['input'])} images"
    if settings["command"] == "train":
        return f"One network, trained on {subject}"
    if run.exploration:
        return f"Exploring {', '.join(settings['spaces'])} on {subject}, within {run.budget}"
    if "from" in settings:
        names = " and ".join(run.facts.get("sources", settings["from"]))
        return f"From {names} on {subject}, within {run.budget}"
    return f"The {settings['space']} space on {subject}, within {run.budget}"


def _best_findings(run: Run) -> list[str]:
    best, tie, metric = run.pick("best"), run.cheapest_tie(), run.metrics[0]
    row, inherits = run.row(best), "supernet" in run.facts or "sources" in run.facts
    result = f"{row['val_accuracy']:.1%} on validation"
    if interval := run.test_interval(best):
        result = (
            f"{row['test_accuracy']:.1%} test accuracy (95% interval {interval[0]:.1%} to "
            f"{interval[1]:.1%}, {run.settings['images']['test']:,} images)"
        )
    findings = [f"best is #{best.id}: {result} at {cost_in_words(best, metric)}."]
    if run.shows_balanced and (balanced := row["test_balanced_accuracy"]) is not None:
        choice = (
            "It was chosen by that"
            if run.is_balanced
            else "The classes are uneven: --objective balanced-accuracy would choose by that"
        )
        findings.append(
            f"Its balanced accuracy, the mean of the classes' recalls, is {balanced:.1%}. {choice}."
        )
    if row["epochs"] < _FEW_EPOCHS and not inherits:
        findings.append(f"It trained for only {row['epochs']:.2g} epochs; more time would help.")
    elif "supernet" not in run.facts and any(
        run.row(one)["epochs"] < 1 for one in run.front_records
    ):
        findings.append(
            "Part of the front had under an epoch, and could do better: train a network on with "
            "`nas train RUN --pick ID`."
        )
    if tie and tie is not best:
        findings.append(
            f"#{tie.id} ties it on validation, within the noise, at {cost_in_words(tie, metric)}."
        )
    return findings


def _estimate_findings(run: Run) -> list[str]:
    findings, supernet = [], run.facts.get("supernet")
    if supernet:
        epochs = supernet.get("images", 0) / run.settings["images"]["train"]
        origin = f", from the run {supernet['from']}," if "from" in supernet else ""
        findings.append(
            f"These networks began as parts of a supernet{origin} that trained for {epochs:.1f} "
            "epochs. Their own epochs come on top."
        )
    first = "the supernet" if supernet else "training"
    words = {
        "score": ("The training-free score", first),
        "trial": ("The supernet" if supernet else "Trials", "longer training"),
    }
    if run.settings["command"] == "search" and not run.agreement:
        findings.append("No two networks trained alike, so the estimates could not be checked.")
    for one in run.agreement:
        name, trained = words[one.estimate]
        if not one.decided:
            findings.append(f"{name} cannot be judged against {trained}: every pair was a tie.")
            continue
        findings.append(
            f"{name} ordered {one.agreed} of {one.decided} pairs of networks as {trained} did "
            f"(MACs alone: {one.macs_agreed})"
            + ", which is too few to judge by" * (one.decided < _FEW_PAIRS)
            + f"; {one.tied} more tied within the noise" * bool(one.tied)
            + "."
        )
    return findings


def _target_findings(run: Run) -> list[str]:
    findings, measured = [], [one.measurement for one in run.records if one.measurement]
    if measured or run.is_remote:
        findings.append(f"Latency is for {run.target} on {run.hardware}.")
    if run.facts.get("timed_on") not in (None, run.hardware):
        findings.append(f"The measured figures come from {run.facts['timed_on']}.")
    if any(
        one.is_predicted(key) and getattr(one.costs, key)
        for one in run.records
        for key in (*run.metrics, LATENCY)
    ):
        findings.append(f"{PREDICTED} marks a figure that is predicted, not measured.")
    if over := [f"#{one.id}" for one in run.records if run.is_over_budget(one)]:
        findings.append(f"Measured over the budget, and so no pick: {', '.join(over)}.")
        if run.is_remote:
            worst = max(run.budget.usage(one.costs) for one in run.records)
            findings.append(
                f"They took up to {worst:.2g} times the budget, so the profile does not describe "
                "them well. Fit it again, or start a new search with a lower budget."
            )
    if failed := [f"#{one.id}" for one in run.failed_on_device]:
        findings.append(f"Failed on the device, and so no pick: {', '.join(failed)}.")
    if (drift := max((one.drift or 0 for one in measured), default=0)) > DRIFT:
        findings.append(
            f"The device ran up to {drift:.0%} slower than usual while it was timed, so latencies "
            "may be too high."
        )
    if run.best and (result := run.pick().result) and result.float_test_accuracy is not None:
        findings.append(
            "Accuracies are those of the int8 files. Before quantising, best's test accuracy was "
            f"{result.float_test_accuracy:.1%}."
        )
    return findings


def _limit_findings(run: Run) -> list[str]:
    if run.limit is None:
        return []
    shares = run.budget.shares(run.pick().costs)
    tightest = max(shares, key=shares.__getitem__)
    used = (
        f"best uses {shares[tightest]:.0%} of {format_cost(tightest, run.budget.limits[tightest])}"
    )
    if run.limit == "budget":
        return [f"The budget was the limit: {used}, and is also the at-budget pick."]
    if run.limit == "neither":
        return [
            f"The budget was not the limit: {used}, and nothing larger did better in this time. "
            f"at-budget is #{run.at_budget}."
        ]
    if run.at_budget == run.best:
        return [f"Time was the limit, not the budget: {used}."]
    design, full = run.pick("at-budget"), run.facts["full_training"]
    return [
        f"Time was the limit, not the budget: {used}. at-budget is #{design.id}, "
        f"{format_cost('macs', design.costs.macs)}, chosen by a training-free score; "
        f"{full['epochs']} epochs of it would take an estimated "
        f"{format_duration(full['seconds'])} here."
    ]


def quoted(path: Path) -> str:
    """For this system's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(path)])


def _next_steps(run: Run) -> list[tuple[str, str]]:
    path, steps = quoted(run.path), []
    if run.exploration:
        narrowed = run.folder.narrowed_file
        return [("Search the narrowed space", f"nas search {quoted(narrowed)}")] * narrowed.exists()
    if run.at_budget:
        out = quoted(Path("exports", run.path.resolve().name))
        steps.append(("Export as PyTorch and ONNX", f"nas export {path} --out {out}"))
    if run.is_remote and run.at_budget and run.pick().measurement is None:
        steps.append(("Time the picks on the device", f"nas profile {path} --kit DIR"))
    elif any(map(run.is_over_budget, run.records)) and not run.is_remote:
        steps.append(("Measure again, if the machine was busy", f"nas profile {path}"))
    if run.limit == "time" and run.at_budget != run.best:
        epochs = run.facts["full_training"]["epochs"]
        steps.append(("Train at-budget", f"nas train {path} --pick at-budget --epochs {epochs}"))
    elif run.at_budget and not run.best:
        steps.append(("Train it on your images", f"nas train {path} --data FOLDER --epochs 100"))
    if run.settings.get("data") == DEMO:
        steps.append(("Search on your images", "nas search --budget 300M-MACs --data FOLDER"))
        steps.append(("Design an ImageNet-scale network, without data", IMAGENET_COMMAND))
    return steps
