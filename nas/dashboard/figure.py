"""The chart of the front, for the page, for `Run.plot` and for a notebook."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from math import log10
from typing import TYPE_CHECKING

from nas.budgets.units import format_cost
from nas.dashboard import charts
from nas.dashboard.charts import Json, plain
from nas.dashboard.view import BRIEFLY_TRAINED, FULLY_TRAINED, RunView
from nas.models.loader import load_model
from nas.reports.tables import cost_in_words
from nas.runs.activity import activity_of
from nas.runs.candidate import FAILED, Candidate
from nas.runs.results import Results
from search_spaces.errors import InputError
from search_spaces.graph.costs import costs
from search_spaces.spaces.space import TaskShape

if TYPE_CHECKING:
    import plotly.graph_objects as go

_REFERENCES = {"mobilenet_v3_small": "MobileNetV3-Small", "resnet18": "ResNet-18"}
_LABEL_GAP = 0.09  # Labels are this share of the axis apart, which is enough on a phone.

# Networks without a result lie in a strip below the others, which has this share of the height.
_STRIP = 0.17
_STRIP_AXIS: Json = {"range": [-0.7, 3.7], "fixedrange": True, "showgrid": False, "zeroline": False}
_STRIP_AXIS |= {"tickvals": [1.5], "ticktext": ["No<br>result"]}
_STRIP_SHADE: Json = {"type": "rect", "xref": "paper", "yref": "paper", "x0": 0, "x1": 1, "y0": 0}
_STRIP_SHADE |= {"fillcolor": charts.GREY, "opacity": 0.1, "line": {"width": 0}}


def front_figure(run: Results) -> "go.Figure":
    import plotly.graph_objects as go

    chart = front_chart([RunView(run, activity_of(run), run.path.name)], run.minimize[0])
    return go.Figure(chart).update_layout(template="plotly_white", margin={"t": 40, "r": 20})


def objective_axis(views: Sequence[RunView]) -> Json:
    objective = views[0].run.objective
    labels = " or ".join(dict.fromkeys(view.run.objective.label for view in views))
    return charts.metric_axis(objective, f"Validation {labels}")


def front_chart(views: Sequence[RunView], cost: str) -> Json:
    references = {name: amount for view in views for name, amount in _references(view.run, cost)}
    budgets = _budget_lines(views, cost)
    networks = [c for view in views for c in (*view.run.candidates, *view.originals.values())]
    amounts = [amount for c in networks if (amount := getattr(c.costs, cost))]
    amounts = [*amounts, *references.values(), *budgets] or [1]
    low, high = log10(min(amounts)), log10(max(amounts))
    room = 0.05 * max(high - low, 1)

    labelled = _labelled(views, cost, _LABEL_GAP * (high - low + 2 * room))
    traces = [trace for view in views for trace in _run_traces(view, cost, labelled)]
    traces += [_reference_trace(references, cost, (low + high) / 2), *_legend(traces)]
    has_results = any(c.result for c in networks)
    has_strip = any(trace.get("yaxis") and trace["x"] for trace in traces)
    strip = (_STRIP if has_strip else 0.01) if has_results else 0.96
    x = charts.cost_axis(cost, amounts)
    return charts.figure(
        [trace | {"uid": f"trace{index}"} for index, trace in enumerate(traces)],
        x | {"range": [low - room, high + room], "anchor": "y2" if has_strip else "y"},
        objective_axis(views) | {"visible": has_results, "domain": [strip + 0.03, 1]},
        yaxis2=_STRIP_AXIS | {"visible": has_strip, "domain": [0, strip]},
        shapes=[_STRIP_SHADE | {"visible": has_strip, "y1": strip}, *budgets.values()],
    )


def _budget_lines(views: Sequence[RunView], cost: str) -> dict[float, Json]:
    """Returns a line for each limit. Unless all the runs have it, it names those that do."""
    lines = {}
    for limit in filter(None, (view.run.budget.limits.get(cost) for view in views)):
        owners = [view for view in views if view.run.budget.limits.get(cost) == limit]
        name, colour = f"Budget: {format_cost(cost, limit)}", charts.LIMIT
        if len(owners) < len(views):
            name += f" ({plain(', '.join(view.name for view in owners))})"
            colour = charts.colour(owners[0].number)
        lines[limit] = charts.upright(limit, colour) | {"name": name, "showlegend": True}
    return lines


def _labelled(views: Sequence[RunView], cost: str, gap: float) -> list[Candidate]:
    """Returns the points of the fronts that have room for a label. The better ones come first."""
    places: dict[Candidate, float] = {}
    for candidate in sorted((c for v in views for c in v.fronts[cost]), key=lambda c: -c.val_score):
        place = log10(getattr(candidate.costs, cost))
        if all(abs(place - taken) > gap for taken in places.values()):
            places[candidate] = place
    return list(places)


def _run_traces(view: RunView, cost: str, labelled: Sequence[Candidate]) -> list[Json]:
    run, front, colour = view.run, view.fronts[cost], charts.colour(view.number)

    def points(candidates: Sequence[Candidate], size: int) -> Json:
        symbols = [_symbol(view, candidate, cost) for candidate in candidates]
        line = {"color": colour, "width": 1.5}
        return {
            "x": [getattr(c.costs, cost) for c in candidates],
            "y": [view.value(c.result) if c.result else 0 for c in candidates],
            "customdata": [view.key(c) for c in candidates],
            "hovertext": [_hover(view, c, cost) for c in candidates],
            "hoverinfo": "text",
            "mode": "markers",
            "marker": {"size": size, "symbol": symbols, "color": colour, "line": line},
            "legendgroup": str(view.number),
            "showlegend": False,
        }

    def thinned(candidates: list[Candidate]) -> list[Candidate]:
        return charts.thinned(
            candidates, lambda c: (log10(getattr(c.costs, cost)), c.val_score if c.result else 0)
        )

    priced = [c for c in run.candidates if getattr(c.costs, cost) and c not in front]
    untrained = thinned([c for c in priced if not c.result and c.state != FAILED])
    originals = [c for c in view.originals.values() if getattr(c.costs, cost)]
    intervals = [run.val_interval(run.result_of(candidate)) for candidate in front]
    front_trace: Json = points(front, 11) | {
        "name": plain(view.name) if view.is_overlaid else "Front, with 95% interval",
        "showlegend": bool(front),
        "mode": "lines+markers+text",
        "line": charts.steps(view.number),
        "text": [f"#{c.id}" if c in labelled else "" for c in front],
        "textposition": "top left",
        "cliponaxis": False,
    }
    lows, highs = [low for low, _ in intervals], [high for _, high in intervals]
    return [
        points(thinned([c for c in priced if c.result]), 7) | {"opacity": 0.6},
        front_trace,
        *charts.band(front_trace["x"], lows, highs, view.number),
        points(originals, 12),
        points(untrained, 8) | {"yaxis": "y2"},
    ]


def _symbol(view: RunView, candidate: Candidate, cost: str) -> str:
    if candidate.id < 0:
        return "star"
    if not candidate.result:
        return "x-thin"
    shape = "diamond" if candidate.is_predicted(cost) else charts.symbol(view.number)
    return shape if view.training(candidate) == FULLY_TRAINED else f"{shape}-open"


def _hover(view: RunView, candidate: Candidate, cost: str) -> str:
    lines = [f"<b>{plain(view.label(candidate))}</b>", cost_in_words(candidate, cost)]
    if result := candidate.result:
        lines.append(f"{view.run.objective.format(view.value(result))} on validation")
    if candidate.id > 0:
        lines.append(view.training(candidate) + (f", {view.epochs(result)}" if result else ""))
    return "<br>".join(lines)


def _legend(traces: Sequence[Json]) -> list[Json]:
    """Returns empty traces that explain the symbols in use."""
    used = {symbol for trace in traces for symbol in trace.get("marker", {}).get("symbol", ())}
    names = {"circle": FULLY_TRAINED, "circle-open": BRIEFLY_TRAINED, "star": "Original"}
    names |= {"x-thin": "Untrained", "diamond": "Cost predicted"}
    if "diamond-open" in used:
        used.add("diamond")
    style = {"size": 9, "color": charts.GREY, "line": {"color": charts.GREY, "width": 1.5}}
    return [
        {"name": name, "x": [None], "y": [None], "mode": "markers"}
        | {"marker": style | {"symbol": symbol}, "showlegend": True}
        for symbol, name in names.items()
        if symbol in used
    ]


def _reference_trace(references: dict[str, float], cost: str, middle: float) -> Json:
    names = sorted(references, key=references.__getitem__)
    amounts = [references[name] for name in names]
    return {
        "x": amounts,
        "y": [1 + index % 3 for index in range(len(names))],  # Neighbours' labels stay apart.
        "yaxis": "y2",
        "text": [plain(name) for name in names],
        "textposition": [f"middle {'left' if log10(x) > middle else 'right'}" for x in amounts],
        "hovertext": [f"{format_cost(cost, x)}, not trained on this data" for x in amounts],
        "hoverinfo": "text",
        "mode": "markers+text",
        "textfont": {"size": 10},
        "marker": {"symbol": "hexagram", "size": 9, "color": charts.GREY},
        "showlegend": False,
    }


def _references(run: Results, cost: str) -> Iterator[tuple[str, float]]:
    """Yields the names and costs of known networks for the same images and classes."""
    known = [run.state.design.reference] if run.state.design else []
    if run.candidates and not run.state.originals:
        shape = max(candidate.input for candidate in run.candidates)
        known += _published(TaskShape(shape, run.candidates[0].network.classes))
    return ((network["name"], network[cost]) for network in known if network.get(cost))


@cache
def _published(task: TaskShape) -> list[Json]:
    networks = []
    for name, title in _REFERENCES.items():
        with suppress(InputError):  # The images may be too small for it.
            network = load_model(name).sized_for(task.input).with_classes(task.classes).network
            networks.append({"name": title, **costs(network).counted()})
    return networks
