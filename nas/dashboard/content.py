"""A run as the plain data that the page draws."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from nas.budgets.units import COUNTED, LATENCY, METRICS
from nas.models.networks import find_source
from nas.reports.anatomy import blocks_of
from nas.reports.confusion import confusion_view
from nas.reports.summary import quoted, summarize
from nas.runs.pareto import front_of
from nas.runs.record import COMPLETE, FINAL, LATENCY_SHARES, UNTRAINED, Candidate, learning_of
from nas.runs.run import COLUMNS, Run
from nas.runs.uncertainty import confidence_interval
from search_spaces.errors import InputError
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


def run_content(run: Run, name: str) -> dict[str, Any]:
    summary, tie = summarize(run, every_candidate=False), run.cheapest_tie()
    return {
        "name": name,
        "title": summary.title,
        "findings": summary.findings,
        "next": summary.next_steps,
        "finished": run.facts.get("finished", False),
        "seconds": run.facts.get("elapsed"),
        "budget": run.budget.limits,
        "metrics": run.metrics,
        "data": run.settings.get("data_digest"),
        "hardware": run.hardware and f"{run.target} on {run.hardware}",
        "objective": run.objective,
        "balanced": run.shows_balanced,
        "picks": {"best": run.best, "cheapest tie": tie and tie.id, "at-budget": run.at_budget},
        "columns": [*COLUMNS, *_MORE_COLUMNS],
        "rows": [_row(run, one) for one in run.records],
        "fronts": {metric: [one.id for one in _front(run, metric)] for metric in METRICS},
        "results": [
            (done.ended, one.id, done.merit) for one in run.usable for done in one.finished
        ],
        "references": list(_references(run)),
        "exploration": run.exploration and _exploration(run),
    }


def _front(run: Run, metric: str) -> list[Candidate]:
    known = [one for one in run.usable if one.evaluations and getattr(one.costs, metric)]
    return front_of(known, [metric], run.budget)


def _row(run: Run, candidate: Candidate) -> list[Any]:
    row, result, trial = run.row(candidate), candidate.result, candidate.trial
    training, bounds = row["state"], [None, None]
    if result and row["state"] == COMPLETE:
        is_long = row["epochs"] >= 1 or "sources" in run.facts or "supernet" in run.facts
        is_finalist = any(done.phase == FINAL for done in candidate.finished)
        training = "finished" if is_finalist and is_long else "brief"
        found = confidence_interval(result.merit or 0, run.judged_images)
        bounds = [round(end, 5) for end in found]  # type: ignore[misc]
    elif training == UNTRAINED:
        training = "predicted"
    trial_accuracy = trial.merit if trial and len(candidate.finished) > 1 else None
    return [
        *row.values(),
        training,
        candidate.merit,
        *bounds,
        trial_accuracy,
        run.method(candidate),
    ]


def _references(run: Run) -> Iterator[dict[str, Any]]:
    """Known networks on the same task. Only those that the run started from have an accuracy."""
    keys = (*COUNTED, LATENCY)
    for name, source in run.facts.get("sources", {}).items():
        merit = source.get("val_balanced_accuracy" if run.is_balanced else "val_accuracy")
        yield {"name": name, "merit": merit, **{key: source.get(key) for key in keys}}
    if known := run.facts.get("reference"):
        yield {"name": known["name"], **{key: known.get(key) for key in keys}}
    if run.records and "sources" not in run.facts:
        shape = max(one.input for one in run.records)
        yield from _published(TaskShape(shape, run.records[0].network.classes))


@cache
def _published(task: TaskShape) -> list[dict[str, Any]]:
    found = []
    for name, title in _REFERENCES.items():
        with suppress(InputError):
            network = find_source(name).sized_for(task.input).with_classes(task.classes).network
            found.append({"name": title, **costs(network).counted()})
    return found


def _exploration(run: Run) -> dict[str, Any]:
    found = run.exploration
    assert found
    return found.to_dict() | {"studies": {one: found.study(one) for one in found.spaces.space}}


def most_wanted(run: Run) -> list[int]:
    """The picks, then the fronts, then the most accurate."""
    fronts = [one.id for metric in METRICS for one in reversed(_front(run, metric))]
    ranked = sorted(run.records, key=lambda one: (-(one.merit or 0), -(one.score or 0)))
    tie = run.cheapest_tie()
    ids = [
        run.best,
        run.at_budget,
        tie.id if tie else None,
        *(one.id for one in run.front_records),
        *fronts,
    ]
    ids += [one.id for one in ranked[:MAX_DETAILED]]
    return [one for one in dict.fromkeys(ids) if one][:MAX_DETAILED]


def candidate_details(run: Run, ids: Sequence[int]) -> dict[int, dict[str, Any]]:
    stored, wanted = run.details(ids), set(ids)
    return {
        one.id: _detail(run, one, stored.get(one.id, {})) for one in run.records if one.id in wanted
    }


def _detail(run: Run, candidate: Candidate, stored: dict[str, Any]) -> dict[str, Any]:
    network, result, timed = candidate.network, candidate.result, stored.get(LATENCY_SHARES)
    if timed is None and run.profile:
        timed = {"shares": run.profile.latency.shares(network), "measured": False}
        timed["ms"] = candidate.costs.latency_ms
    blocks = blocks_of(network, timed["shares"] if timed else {})
    learning = stored.get(learning_of(result), {}) if result else {}
    epoch = run.settings.get("images", {}).get("train")
    confusion = learning.get("confusion")
    return {
        "input": network.input,
        "choices": candidate.choices,
        "blocks": [asdict(one) | {"label": one.label} for one in blocks],
        "latency": timed and {key: timed[key] for key in ("ms", "measured")},
        "test_interval": run.test_interval(candidate),
        "loss": [(round(images / epoch, 3), loss) for images, loss in learning.get("curve", ())],
        "validations": [((done.images or 0) / epoch, done.merit) for done in candidate.finished],
        "confusion": confusion and confusion_view(confusion, run.settings["class_names"]),
        "commands": _commands(run, candidate),
    }


def _commands(run: Run, candidate: Candidate) -> list[tuple[str, str]]:
    pick = f"{quoted(run.path)} --pick {candidate.id}"
    weights = "" if candidate.result else ", weights=False"
    data = "" if run.settings.get("data") else " --data FOLDER"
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
