"""An exploration's charts: which space, which decisions, which shapes, and which slow blocks."""

from collections.abc import Iterator, Sequence
from math import log
from typing import Any

from nas.dashboard import charts
from nas.dashboard.charts import Json, panel, plain
from nas.dashboard.view import RunView
from nas.exploration.exploration import Exploration
from nas.reports.exploration import (
    exploration_findings,
    option_table,
    outcome_metric,
    scaling_table,
    space_table,
)

_MAX_DECISIONS, _SLOWEST, _QUICKEST = 12, 10, 4  # The charts have room for so many rows.


def exploration_content(view: RunView, exploration: Exploration) -> Json:
    spaces = list(exploration.spaces.space)
    return {
        "title": view.titled("What the exploration found"),
        "findings": exploration_findings(exploration),
        "panels": list(_overall_panels(view, exploration)) if spaces else [],
        "spaces": [
            {
                "name": space,
                "title": view.titled(f"Inside {space}"),
                "panels": list(_space_panels(view, exploration, space)),
            }
            for space in spaces
        ],
    }


def _overall_panels(view: RunView, exploration: Exploration) -> Iterator[Json]:
    outcome, curves, points = outcome_metric(exploration), [], []
    for series, (space, samples) in enumerate(exploration.samples.groupby("space", sort=False)):
        rows = exploration.distributions[exploration.distributions.space == space]
        named = {"name": plain(str(space)), "legendgroup": str(series), "showlegend": True}
        curve = {"x": rows.result.tolist(), "y": rows.share.tolist(), "mode": "lines"}
        curves += charts.band(curve["x"], rows.low.tolist(), rows.high.tolist(), series)
        curves.append(curve | named | {"line": charts.steps(series)})
        shown = charts.thinned(list(samples.itertuples()), lambda row: (log(row.cost), row.result))
        marker = {"color": charts.colour(series), "symbol": charts.symbol(series), "opacity": 0.75}
        points.append(_points(view, exploration, shown, "cost", "result", marker) | named)
    predicted = " (predicted)" if "result" in exploration.predicted else ""
    results = charts.metric_axis(outcome, outcome.label.capitalize() + predicted)
    best_on_left = results | {"autorange": "reversed" if outcome.higher_is_better else True}
    shares = charts.axis("Share at least this good", tickformat=".0%")
    yield panel(
        "The spaces at matched cost",
        "Higher and further left is better. Bands are 95% intervals.",
        figure=charts.figure(curves, best_on_left, shares),
    )
    note = "Click one to see its network."
    if "cost" in exploration.predicted:
        note += " These costs are mostly predicted."
    costs = charts.cost_axis(view.run.minimize[0], exploration.samples.cost.tolist())
    yield panel("Every sample", note, figure=charts.figure(points, costs, results))
    yield panel((table := space_table(exploration)).title, table=table)
    if blocks := list(exploration.blocks.itertuples()):
        shown = blocks[:_SLOWEST] + blocks[_SLOWEST:][-_QUICKEST:]
        bars = [(row.block, row.slowness, row.low, row.high, row.low > 1) for row in shown]
        ends = [1, *(row.slowness for row in shown if row.slowness)]
        chart = _interval_chart(bars, charts.log_axis("Time for each MAC", ends))
        chart["layout"]["shapes"] = [charts.upright(1, charts.GREY)]
        how = "Predicted for" if "blocks" in exploration.predicted else "Measured with"
        note = f"The average block takes 1. {how} {view.run.target} on {view.run.state.hardware}."
        if len(shown) < len(blocks):
            note += " Only the slowest and the quickest kinds are shown."
        yield panel("Which blocks are slower than their MACs suggest", note, figure=chart)


def _space_panels(view: RunView, exploration: Exploration, space: str) -> Iterator[Json]:
    if decisions := [row for row in exploration.decisions.itertuples() if row.space == space]:
        bars = [(row.decision, row.importance, row.low, row.high, row.matters) for row in decisions]
        shares = charts.axis("Share of variance", tickformat=".0%", rangemode="tozero")
        note = "Among networks of equal cost. Hollow ones cannot be told from noise."
        if len(bars) > _MAX_DECISIONS:
            note += f" These are the strongest of {len(bars)}."
        chart = _interval_chart(bars[:_MAX_DECISIONS], shares)
        yield panel("How much each decision matters", note, figure=chart)
        options, note = (
            option_table(exploration, space),
            "✓ is not shown to be worse than the best.",
        )
        if not options.rows:
            note = "No decision stands out. More samples or longer trainings would tell more."
        yield panel(options.title, note, options)
    yield _shape_panel(view, exploration, space)
    scaling = scaling_table(exploration, space)
    note = (
        "For twice the MACs, EfficientNet takes 1.2 in depth, 1.1 in width and 1.15 in resolution."
    )
    if not scaling.rows:
        note = "This needs a space with a global width, and more networks over a range of costs."
    yield panel(scaling.title, note, scaling)
    study = ("A study file for nas search", exploration.study(space))
    yield panel("The narrowed space", code=[study])


def _shape_panel(view: RunView, exploration: Exploration, space: str) -> Json:
    outcome = outcome_metric(exploration)
    samples = [row for row in exploration.samples.itertuples() if row.space == space]
    shown = charts.thinned(samples, lambda row: (row.depth, log(row.width)))
    least, most = min(row.resolution for row in shown), max(row.resolution for row in shown)
    marker = {
        "size": [7 + 9 * (row.resolution - least) / (most - least or 1) for row in shown],
        "color": [row.result for row in shown],
        "colorscale": "Viridis",
        "reversescale": not outcome.higher_is_better,
        "colorbar": {"thickness": 10, "tickformat": ".1~%" if outcome.is_share else ""},
        "line": {"color": charts.GREY, "width": 0.5},
    }
    note = f"The colour is the {outcome.label}, and yellow is better."
    if most > least:
        note += f" Larger dots have larger inputs, from {least} to {most} px."
    widths = [row.width for row in shown]
    axes = charts.axis("Depth (convolutions)"), charts.log_axis("Width (channels)", widths)
    chart = charts.figure([_points(view, exploration, shown, "depth", "width", marker)], *axes)
    return panel("Depth, width and resolution", note, figure=chart)


def _points(
    view: RunView, exploration: Exploration, samples: Sequence[Any], x: str, y: str, marker: Json
) -> Json:
    show = outcome_metric(exploration).format
    return {
        "x": [getattr(row, x) for row in samples],
        "y": [getattr(row, y) for row in samples],
        "customdata": [view.key(row) for row in samples],
        "hovertext": [f"#{row.id}: {show(row.result)} at {row.resolution} px" for row in samples],
        "hoverinfo": "text",
        "mode": "markers",
        "marker": marker,
    }


def _interval_chart(rows: Sequence[tuple[str, float, float, float, bool]], x: Json) -> Json:
    """Draws rows of a name, a value, its interval, and whether it stands out."""
    names, values, lows, highs, stand_out = zip(*rows, strict=True)
    colour, places = charts.colour(0), list(range(len(rows)))
    symbols = ["circle" if stands_out else "circle-open" for stands_out in stand_out]
    bars = {
        "array": [high - value for value, high in zip(values, highs, strict=True)],
        "arrayminus": [value - low for value, low in zip(values, lows, strict=True)],
    }
    trace = {"x": values, "y": places, "mode": "markers", "hoverinfo": "x", "cliponaxis": False}
    trace |= {"marker": {"size": 10, "color": colour, "symbol": symbols}}
    trace |= {"error_x": bars | {"color": colour, "thickness": 1.5, "width": 0}}
    labels = [f"{plain(name)} " for name in names]
    y = {"tickvals": places, "ticktext": labels, "range": [len(rows) - 0.5, -0.5]}
    return charts.figure([trace], x, y, dragmode=False) | {"height": 70 + 24 * len(rows)}
