"""How the search went: its progress, how good its estimates were, and what failed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from math import inf

from nas.budgets.units import format_cost
from nas.dashboard import charts
from nas.dashboard.charts import Json, panel, plain
from nas.dashboard.figure import objective_axis
from nas.dashboard.view import RunView
from nas.reports.tables import Table
from nas.runs.candidate import Candidate

_MAX_NAMED = 12  # So many candidates are named for each reason of failure.

Pair = tuple[float, float]


def progress_panel(views: Sequence[RunView], cost: str) -> Json | None:
    """Draws each run's best result so far. A run by itself also has lines for lower costs."""
    traces = []
    for view in views:
        amounts = [getattr(candidate.costs, cost) for candidate in view.fronts[cost]]
        ceilings = {plain(view.name) if view.is_overlaid else "At any cost": inf}
        if amounts and not view.is_overlaid:
            lower = (float(f"{amounts[-1] / ratio:.2g}") for ratio in (3, 10))
            ceilings |= {f"≤ {format_cost(cost, x)}": x for x in lower if x >= amounts[0]}
        for series, (name, ceiling) in enumerate(ceilings.items(), start=view.number):
            if records := list(_records(view, cost, ceiling)):
                records.append(((view.run.elapsed or 0) / 60, records[-1][1]))
                traces.append(_xy(records) | {"name": name, "line": charts.steps(series)})
    if not traces:
        return None
    traces = [trace | {"mode": "lines", "showlegend": True} for trace in traces]
    chart = charts.figure(traces, charts.axis("Minutes", rangemode="tozero"), objective_axis(views))
    return panel("The front over time", figure=chart)


def _records(view: RunView, cost: str, ceiling: float) -> Iterator[Pair]:
    """Yields the minute and the value of each result that beat all before it."""
    results = [
        done
        for candidate in view.ranked
        if (getattr(candidate.costs, cost) or inf) <= ceiling
        for done in candidate.finished
    ]
    best = -inf
    for done in sorted(results, key=lambda done: done.ended or 0):
        if done.val_score > best:
            best = done.val_score
            yield (done.ended or 0) / 60, view.value(done)


def check_panels(views: Sequence[RunView]) -> Iterator[Json]:
    if traces := _scatter(views, _latencies):
        pairs = [pair for v in views for c in v.run.candidates if (pair := _latencies(v, c))]
        close = sum(abs(predicted / measured - 1) <= 0.1 for predicted, measured in pairs)
        ends = [min(map(min, pairs)), max(map(max, pairs))]
        line = {"color": charts.GREY, "dash": "dot", "width": 1}
        traces.append({"x": ends, "y": ends, "mode": "lines", "line": line, "hoverinfo": "skip"})
        axes = charts.log_axis("Predicted (ms)", ends), charts.log_axis("Measured (ms)", ends)
        yield panel(
            "Predicted against measured latency",
            f"{close} of {len(pairs)} were predicted within 10%.",
            figure=charts.figure(traces, *axes, showlegend=False),
        )
    if traces := _scatter(views, _score_and_first_training):
        chart = charts.figure(traces, charts.axis("Score"), objective_axis(views), showlegend=False)
        note = "Each network is drawn at the result of its first training."
        yield panel("The training-free score against training", note, figure=chart)
    if traces := _scatter(views, _trial_and_longer_training):
        objective = views[0].run.objective
        x, y = (charts.metric_axis(objective, when) for when in ("In the trial", "After longer"))
        note = f"Both are the {objective.label} on validation, of networks that trained again."
        chart = charts.figure(traces, x, y, showlegend=False)
        yield panel("Trials against longer training", note, figure=chart)
    if failures := _failures(views):
        yield panel("Failures", table=Table("", ["Reason", "Count", "Candidates"], failures))


def _latencies(view: RunView, candidate: Candidate) -> Pair | None:
    predicted, measured = candidate.expected.latency_ms, candidate.measurement
    return (predicted, measured.latency_ms) if predicted and measured else None


def _score_and_first_training(view: RunView, candidate: Candidate) -> Pair | None:
    if candidate.score is None or not candidate.finished:
        return None
    return candidate.score, view.value(candidate.finished[0])


def _trial_and_longer_training(view: RunView, candidate: Candidate) -> Pair | None:
    """The longer training counts even if it did worse, and its weights were not kept."""
    trial = candidate.trial
    longest = max(candidate.finished, key=lambda done: done.images, default=None)
    if trial and longest and longest.images > trial.images:
        return view.value(trial), view.value(longest)
    return None


def _scatter(
    views: Sequence[RunView], read: Callable[[RunView, Candidate], Pair | None]
) -> list[Json]:
    """Returns a trace for each run that has at least two points."""
    traces = []
    for view in views:
        pairs = {c: pair for c in view.run.candidates if (pair := read(view, c))}
        shown = charts.thinned(list(pairs), pairs.__getitem__)
        marker = {"color": charts.colour(view.number), "symbol": charts.symbol(view.number)}
        trace = _xy([pairs[c] for c in shown]) | {"mode": "markers", "marker": marker}
        trace |= {"customdata": [view.key(c) for c in shown], "hoverinfo": "x+y+text"}
        if len(shown) > 1:
            traces.append(trace | {"hovertext": [plain(view.label(c)) for c in shown]})
    return traces


def _xy(pairs: Sequence[Pair]) -> Json:
    return {"x": [x for x, _ in pairs], "y": [y for _, y in pairs]}


def _failures(views: Sequence[RunView]) -> list[list[str]]:
    names = defaultdict(list)
    for view in views:
        for candidate in view.run.candidates:
            if reason := view.run.row(candidate)["failure"]:
                names[reason].append(view.label(candidate))
    return [[why, str(len(who)), ", ".join(who[:_MAX_NAMED])] for why, who in names.items()]
