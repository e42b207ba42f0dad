"""A run as the plain data that the page draws."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from nas.budgets.units import COUNTED, LATENCY, METRICS
from nas.models.loader import load_model
from nas.reports.confusion import confusion_view
from nas.reports.json_summary import original_row
from nas.reports.summary import quoted, summarize
from nas.runs.candidate import FINAL, UNTRAINED, Candidate
from nas.runs.pareto import front_of
from nas.runs.record import LATENCY_SHARES
from nas.runs.results import Results
from search_spaces.errors import InputError
from search_spaces.graph.anatomy import blocks_of
from search_spaces.graph.costs import costs
from search_spaces.spaces.space import TaskShape

MAX_DETAILED = 120  # candidates of one run, in an offline page

_MORE_COLUMNS = ("training", "merit", "merit_low", "merit_high", "trial_accuracy", "method")
_REFERENCES = {"mobilenet_v3_small": "MobileNetV3-Small", "resnet18": "ResNet-18"}


def run_names(paths: Sequence[Path]) -> list[str]:
    """Their folders' names, with the parents' where those alone are not distinct."""
    parts = [one.resolve().parts for one in paths]
    if len(set(parts)) < len(parts):
        raise InputError("one run is given twice")
    length = next(n for n in range(1, 999) if len({one[-n:] for one in parts}) == len(parts))
    return ["/".join(one[-length:]) for one in parts]


def run_content(run: Results, name: str) -> dict[str, Any]:
    summary, state = summarize(run, every_candidate=False), run.state
    picks = {"best": run.best, "cheapest tie": run.cheapest_tie, "at-budget": run.at_budget}
    return {
        "name": name,
        "title": summary.title,
        "findings": summary.findings + _estimate_findings(run),
        "next": summary.next_steps,
        "finished": state.finished,
        "seconds": run.elapsed,
        "budget": run.budget.limits,
        "metrics": run.minimize,
        "data": run.settings.data_digest,
        "hardware": state.hardware and f"{run.target} on {state.hardware}",
        "objective": run.objective.label,
        "balanced": len(run.shown_metrics) > 1,
        "picks": {name: pick and pick.id for name, pick in picks.items()},
        "columns": [*run.columns, *_MORE_COLUMNS],
        "rows": [_row(run, candidate) for candidate in run.candidates],
        "fronts": {metric: [c.id for c in _front(run, metric)] for metric in METRICS},
        "results": [(done.ended, c.id, done.val_score) for c in run.usable for done in c.finished],
        "references": list(_references(run)),
        "exploration": state.exploration and _exploration(run),
    }


def _estimate_findings(run: Results) -> list[str]:
    """Says how well the cheap estimates foretold the trained results."""
    first = "the supernet" if run.state.supernet else "training"
    words = {
        "score": ("The training-free score", first),
        "trial": ("The supernet" if run.state.supernet else "Trials", "longer training"),
    }
    findings = []
    for agreement in run.agreement if run.state.design else ():
        estimate, training = words[agreement.estimate]
        findings.append(
            f"{estimate} ordered {agreement.agreed} of {agreement.decided} pairs of networks as "
            f"{training} did (MACs alone: {agreement.macs_agreed}). Another {agreement.tied} pairs "
            "tied within the noise."
        )
    return findings


def _front(run: Results, metric: str) -> list[Candidate]:
    known = [c for c in run.usable if c.evaluations and getattr(c.costs, metric)]
    return front_of(known, [metric], run.budget)


def _row(run: Results, candidate: Candidate) -> list[Any]:
    row, result, trial = run.row(candidate), candidate.result, candidate.trial
    training, bounds = row["state"], [None, None]
    if result:
        is_long = row["epochs"] >= 1 or candidate.origin.weights
        is_finalist = any(done.phase == FINAL for done in candidate.finished)
        training = "finished" if is_finalist and is_long else "brief"
        bounds = [round(end, 5) for end in run.val_interval(result)]  # type: ignore[misc]
    elif training == UNTRAINED:
        training = "predicted"
    trial_score = trial.val_score if trial and len(candidate.finished) > 1 else None
    return [
        *row.values(),
        training,
        row["val_score"],
        *bounds,
        trial_score,
        candidate.origin.method,
    ]


def _references(run: Results) -> Iterator[dict[str, Any]]:
    """Yields known networks on the same task. Only those that the run started from have results."""
    keys = (*COUNTED, LATENCY)
    for name, original in run.state.originals.items():
        row = original_row(run, original)
        merit = original.val.get(run.objective.name)
        yield {"name": name, "merit": merit, **{key: row.get(key) for key in keys}}
    if design := run.state.design:
        yield {"name": design.reference["name"], **{key: design.reference.get(key) for key in keys}}
    if run.candidates and not run.state.originals:
        shape = max(candidate.input for candidate in run.candidates)
        yield from _published(TaskShape(shape, run.candidates[0].network.classes))


@cache
def _published(task: TaskShape) -> list[dict[str, Any]]:
    found = []
    for name, title in _REFERENCES.items():
        with suppress(InputError):
            network = load_model(name).sized_for(task.input).with_classes(task.classes).network
            found.append({"name": title, **costs(network).counted()})
    return found


def _exploration(run: Results) -> dict[str, Any]:
    from nas.exploration.exploration import Exploration

    exploration = Exploration(run)
    studies = {space: exploration.study(space) for space in exploration.spaces.space}
    return exploration.to_dict() | {"studies": studies}


def most_wanted(run: Results) -> list[int]:
    """Returns the ids of the picks, then of the fronts, then of the best others."""
    fronts = [candidate for metric in METRICS for candidate in reversed(_front(run, metric))]
    ranked = sorted(run.candidates, key=lambda c: (-c.val_score, -(c.score or 0)))
    wanted = [run.best, run.at_budget, run.cheapest_tie, *run.front, *fronts, *ranked]
    return [candidate.id for candidate in dict.fromkeys(wanted) if candidate][:MAX_DETAILED]


def candidate_details(run: Results, ids: Sequence[int]) -> dict[int, dict[str, Any]]:
    stored, wanted = run.details(ids), set(ids)
    return {
        one.id: _detail(run, one, stored.get(one.id, {}))
        for one in run.candidates
        if one.id in wanted
    }


def _detail(run: Results, candidate: Candidate, stored: dict[str, Any]) -> dict[str, Any]:
    network, result, timed = candidate.network, candidate.result, stored.get(LATENCY_SHARES)
    if timed is None and run.profile:
        timed = {"shares": run.profile.latency.shares(network), "measured": False}
        timed["ms"] = candidate.costs.latency_ms
    blocks = blocks_of(network, timed["shares"] if timed else {})
    learning = stored.get(result.detail_name, {}) if result else {}
    epoch = run.settings.images.get("train", 1)
    confusion = learning.get("confusion")
    return {
        "input": network.input,
        "choices": candidate.choices,
        "blocks": [asdict(one) | {"label": one.label} for one in blocks],
        "latency": timed and {key: timed[key] for key in ("ms", "measured")},
        "test_interval": run.test_interval(candidate.result),
        "loss": [(round(images / epoch, 3), loss) for images, loss in learning.get("curve", ())],
        "validations": [(done.images / epoch, done.val_score) for done in candidate.finished],
        "confusion": confusion and confusion_view(confusion, run.settings.class_names),
        "commands": _commands(run, candidate),
    }


def _commands(run: Results, candidate: Candidate) -> list[tuple[str, str]]:
    pick = f"{quoted(run.path)} --pick {candidate.id}"
    weights = "" if candidate.result else ", weights=False"
    data = "" if run.settings.data else " --data FOLDER"
    load = [
        "from PIL import Image",
        "from model import model",
        "",
        'image = model.preprocess(Image.open("new.jpg"))',
        f"logits = model.load({weights[2:]})(image[None])",
    ]
    opened = f"module = nas.open_run({str(run.path)!r}).module({candidate.id}{weights})"
    return [
        ("Export as PyTorch and ONNX", f"nas export {pick} --out model"),
        ("Load the export", "\n".join(load)),
        ("Or load it from the run", f"import nas\n\n{opened}"),
        ("Train it for longer", f"nas train {pick}{data} --time 30m"),
    ]
