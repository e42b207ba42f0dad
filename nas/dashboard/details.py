"""One network's figures, blocks, costs by stage, learning curve, confusion and commands."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from nas.budgets.units import LATENCY, METRICS, format_amount, format_cost, format_shape
from nas.dashboard import charts
from nas.dashboard.charts import Json, panel
from nas.dashboard.view import MISSING, RunView
from nas.reports.confusion import confusion_view
from nas.reports.summary import quoted
from nas.reports.tables import Table, shown_cost
from nas.runs.candidate import Candidate
from nas.runs.record import LATENCY_SHARES
from search_spaces.graph.anatomy import Block, blocks_of
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Conv, Linear

MAX_DETAILED = 120  # A page without a server has the details of so many candidates of each run.


def leading_ids(view: RunView) -> list[int]:
    """Returns the ids of the originals and the picks, then the fronts, then the best others."""
    run = view.run
    fronts = [candidate for front in view.fronts.values() for candidate in reversed(front)]
    ranked = sorted(run.candidates, key=lambda c: (-c.val_score, -(c.score or 0)))
    picks = [*view.originals.values(), run.best, run.at_budget, run.cheapest_tie]
    leading = dict.fromkeys(filter(None, [*picks, *run.front, *fronts, *ranked]))
    return [candidate.id for candidate in leading][:MAX_DETAILED]


def candidate_details(view: RunView, ids: Sequence[int]) -> dict[str, Json]:
    """Returns them by the candidates' keys."""
    stored = {} if view.activity == MISSING else view.run.details(ids)
    return {
        view.key(candidate): _detail(view, candidate, stored.get(candidate.id, {}))
        for candidate in (*view.run.candidates, *view.originals.values())
        if candidate.id in ids
    }


def _detail(view: RunView, candidate: Candidate, stored: Json) -> Json:
    original = view.originals.get(candidate.origin.model)
    detail: Json = {"name": view.label(candidate), "figures": list(_figures(view, candidate))}
    if candidate is original:
        anatomy = _anatomy(view, candidate, None) if candidate.network_json else {}
        return detail | anatomy | {"remarks": [candidate.origin.credit], "panels": []}
    training = view.training(candidate)
    if candidate.result:
        training += f", {view.epochs(candidate.result)}"
    space, _ = view.samples.get(candidate.id, (None, None))
    remarks = [training, *view.remarks(candidate), view.run.row(candidate)["failure"]]
    choices = [[name, str(option)] for name, option in candidate.choices.items()]
    panels = [
        _changes_panel(original, candidate) if original and original.network_json else None,
        _curve_panel(view, candidate, stored),
        _confusion_panel(view, candidate, stored),
        panel("Use it", code=_commands(view, candidate)),
    ]
    return detail | {
        **_anatomy(view, candidate, stored.get(LATENCY_SHARES)),
        "remarks": list(filter(None, [space and f"From the {space} space", *remarks])),
        "original": original and view.key(original),
        "panels": list(filter(None, panels)),
        "has_photos": bool(candidate.result and view.run.settings.data),
        "choices": Table("Its decisions", ["Decision", "Choice"], choices)._asdict(),
    }


def _figures(view: RunView, candidate: Candidate) -> Iterator[Json]:
    """Two networks' results are compared by their difference, and their costs by their ratio."""
    run, result = view.run, candidate.result
    if view.exploration and candidate.id in view.samples:
        from nas.reports.exploration import outcome_metric

        outcome, value = outcome_metric(view.exploration), view.samples[candidate.id][1]
        name = f"Explored {outcome.label}"
        yield {"name": name, "text": outcome.format(value)}
    for metric in run.shown_metrics:
        intervals = {
            "Validation": result and metric == run.objective and run.val_interval(result),
            "Test": metric == run.task.metrics[0] and run.test_interval(result),
        }
        parts = {"Validation": result.val, "Test": result.test} if result else {}
        for part, values in parts.items():
            if metric.name in values:
                yield {
                    "name": f"{part} {metric.label}",
                    "text": metric.format(values[metric.name]),
                    "points": values[metric.name] * (100 if metric.is_share else 1),
                    "interval": " to ".join(map(metric.format, intervals[part] or ())),
                }
    for key, cost in METRICS.items():
        if amount := getattr(candidate.costs, key):
            yield {"name": cost.title, "text": shown_cost(candidate, key), "amount": amount}
        elif key == LATENCY:
            yield {"name": cost.title, "text": "Not timed"}


def _anatomy(view: RunView, candidate: Candidate, timed: Json | None) -> Json:
    """Returns the diagram's stages, and their costs. Stages without weights share one row."""
    network, profile = candidate.network, view.run.profile
    if timed is None and profile:
        timed = {"shares": profile.latency.shares(network), "measured": False}
    blocks = blocks_of(network, timed["shares"] if timed else {})
    stages, others = [], []
    for name, members in groupby(blocks, key=lambda block: block.stage):
        stage = list(members)
        if any(block.macs or block.params for block in stage):
            stages.append((name, stage))
        else:
            others += stage
    # The stages add up to the latency that is shown for the whole network.
    latency = (candidate.costs.latency_ms or timed.get("ms")) if timed else None
    rows = [*stages, ("other", others)] if others else stages
    amounts = [_stage_costs(stage, latency) for _, stage in rows]
    header = [METRICS[cost].title for cost in amounts[0]]
    cells = [
        [name, *(format_amount(cost, amount) for cost, amount in row.items())]
        for (name, _), row in zip(rows, amounts, strict=True)
    ]
    note = "RAM is the peak, for 32-bit activations."
    if timed and not timed["measured"]:
        note += " The stages' shares of the latency are predicted."
    elif timed and not candidate.costs.latency_ms:
        note += " The latencies are those under the runtime's profiler."
    image = {"shape": network.input, "title": "The input"}
    return {
        "diagram": [
            {"name": "image", "output": format_shape(network.input), "blocks": [image]},
            *(_drawn_stage(name, stage) for name, stage in stages),
        ],
        "stages": panel(
            "Costs by stage",
            note,
            Table("", ["Stage", *header], cells),
            bars=[dict(zip(header, row.values(), strict=True)) for row in amounts],
        ),
    }


def _stage_costs(blocks: Sequence[Block], latency: float | None) -> dict[str, float]:
    amounts: dict[str, float] = {
        "macs": sum(block.macs for block in blocks),
        "params": sum(block.params for block in blocks),
        "peak_memory_bytes": max(block.memory for block in blocks),
    }
    if latency:
        amounts[LATENCY] = latency * sum(block.latency_share for block in blocks)
    return amounts


def _drawn_stage(name: str, blocks: Sequence[Block]) -> Json:
    drawn = [
        {
            "kind": block.label,
            "shape": block.output,
            "title": f"{block.name}: {block.label}\n{format_shape(block.output)}, "
            f"{format_cost('macs', block.macs)}",
        }
        for block in blocks
        if block.macs or block.params
    ]
    return {"name": name, "output": format_shape(blocks[-1].output), "blocks": drawn}


def _changes_panel(original: Candidate, candidate: Candidate) -> Json:
    before, after = (_channels(each.network) for each in (original, candidate))
    rows = [
        [name, before.get(name, "-"), after.get(name, "removed")]
        for name in before | after
        if before.get(name) != after.get(name)
    ]
    note = "A block's numbers are the output channels of its layers. Unchanged blocks are left out."
    if not rows:
        note = "It has the original's layers and channels."
    if original.input != candidate.input:
        rows.insert(0, ["image", format_shape(original.input), format_shape(candidate.input)])
    return panel(
        "What changed from the original", note, Table("", ["Block", "Before", "After"], rows)
    )


def _channels(network: Network) -> dict[str, str]:
    """Returns the output channels of each block's convolutions and linear layers."""
    layers = [node for node in network.nodes if isinstance(node.op, Conv | Linear)]
    return {
        block.name: ", ".join(
            str(node.shape[0]) for node in layers if f"{node.name}.".startswith(f"{block.name}.")
        )
        for block in blocks_of(network, {})
        if block.macs
    }


def _curve_panel(view: RunView, candidate: Candidate, stored: Json) -> Json | None:
    """Draws the loss of the longest training, even if an earlier one's weights were kept."""
    run, result, finished = view.run, candidate.result, candidate.finished
    if result is None:
        return None
    longest = max(finished, key=lambda done: done.images)
    curve = stored.get(longest.detail_name, {}).get("curve", ())
    loss = {
        "name": "Training loss",
        "x": [round(images / run.settings.images["train"], 3) for images, _ in curve],
        "y": [value for _, value in curve],
        "mode": "lines",
        "line": {"color": charts.colour(0)},
    }
    validations = {
        "name": "Validation",
        "x": [run.epochs(done) for done in finished],
        "y": [view.value(done) for done in finished],
        "yaxis": "y2",
        "mode": "markers",
        "marker": {"color": charts.colour(1), "size": 9, "symbol": "square"},
    }
    right = charts.metric_axis(run.objective, f"Validation {run.objective.label}")
    chart = charts.figure(
        [loss, validations],
        charts.axis("Epochs", rangemode="tozero"),
        charts.axis("Loss", visible=bool(curve)),
        yaxis2=right | {"overlaying": "y", "side": "right", "showgrid": False, "tickmode": "auto"},
        uirevision=view.key(candidate),
    )
    note = f"Longer training did not help, so the weights are those after {view.epochs(result)}."
    return panel("Learning curve", note if result.images < longest.images else "", figure=chart)


def _confusion_panel(view: RunView, candidate: Candidate, stored: Json) -> Json | None:
    counts = candidate.result and stored.get(candidate.result.detail_name, {}).get("confusion")
    if not counts:
        return None
    confusion = confusion_view(counts, view.run.settings.class_names)
    note = "Rows are the true classes, and columns the answers."
    if confusion["left_out"]:
        note += f" Of {len(view.run.settings.class_names):,} classes, these have the lowest recall."
    recall = ["-" if share is None else f"{share:.0%}" for share in confusion["recall"]]
    title = "Confusion and recall, on validation"
    return panel(title, note, confusion=confusion | {"recall": recall})


def _commands(view: RunView, candidate: Candidate) -> list[tuple[str, str]]:
    run, folder = view.run, view.run.path.resolve()
    pick = f"{quoted(folder)} --pick {candidate.id}"
    out = Path("exports", f"{folder.name}-{candidate.id}")
    weights = "" if candidate.result else ", weights=False"
    data = "" if run.settings.data else " --data FOLDER"
    load = [
        "import nas",
        "from PIL import Image",
        "",
        f"module = nas.open_run({str(folder)!r}).module({candidate.id}{weights})",
        'outputs = module(module.preprocess(Image.open("new.jpg"))[None])',
    ]
    commands = [
        ("Export for PyTorch and the target", f"nas export {pick} --out {quoted(out)}"),
        ("Load it in Python", "\n".join(load)),
        ("Train it for longer", f"nas train {pick}{data} --time 30m"),
    ]
    if candidate.result and not candidate.costs.latency_ms:
        commands.append(("Time the best trained networks", f"nas profile {quoted(folder)}"))
    return commands
