"""What the page's charts and panels share. A chart is plotly's JSON, which is quick to make."""

from collections.abc import Callable, Sequence
from html import escape
from typing import Any, TypeVar

from evaluators.tasks import Metric
from nas.budgets.units import COUNTED, METRICS
from nas.reports.tables import Table

Json = dict[str, Any]
Item = TypeVar("Item")

# The first six follow Okabe and Ito's, which stay apart for colour-blind readers. All twelve show
# on both a light and a dark page.
COLOURS = ["#1f83c3", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
COLOURS += ["#8f7fe8", "#999933", "#e0405a", "#44bbaa", "#a9744f", "#78879b"]
GREY, LIMIT = "#848b95", "#d9701e"
MAX_POINTS = 400  # More in one trace would only hide each other.

_SYMBOLS = ("circle", "square", "triangle-up", "pentagon", "triangle-down")
_DASHES = ("solid", "dash", "dot", "dashdot")


def panel(title: str, note: str = "", table: Table | None = None, **content: Any) -> Json:
    """Returns a titled part of the page. Its `content` is a `figure`, or `code` to copy."""
    shown = table._asdict() if table and table.rows else None
    return {"title": title, "note": note, "table": shown, **content}


def figure(traces: Sequence[Json], x: Json, y: Json, **layout: Any) -> Json:
    """A click on a point chooses the network whose key is in its trace's `customdata`."""
    legend = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "uirevision": "kept"}
    usual = {"xaxis": x, "yaxis": y, "legend": legend, "hovermode": "closest", "uirevision": "kept"}
    return {"data": list(traces), "layout": usual | layout}


def plain(text: str) -> str:
    """Escapes a user's text, because plotly reads links and other tags in its labels."""
    return escape(text, quote=False)


def axis(title: str, **more: Any) -> Json:
    return {"title": {"text": title, "standoff": 8}, **more}


def log_axis(title: str, values: Sequence[float], **more: Any) -> Json:
    """Ticks are at each power of ten, or at 1, 2 and 5. Plotly's own would run into each other."""
    ratio = max(values) / min(values)
    ticks = {"dtick": 1 if ratio > 500 else "D2"} if ratio > 5 else {"nticks": 6}
    return axis(title, type="log", tickformat="~r", **ticks) | more


def cost_axis(cost: str, values: Sequence[float]) -> Json:
    suffix = "B" if cost.endswith("bytes") else ""
    style = {"tickformat": "~s" if cost in COUNTED else "~r", "ticksuffix": suffix}
    return log_axis(METRICS[cost].title, values, uirevision=cost, **style)


def metric_axis(metric: Metric, title: str) -> Json:
    if not metric.is_share:
        return axis(title, tickformat=".4~g")
    return axis(title, tickformat=".1~%", autorangeoptions={"clipmin": -0.01, "clipmax": 1.01})


def colour(series: int) -> str:
    return COLOURS[series % len(COLOURS)]


def symbol(series: int) -> str:
    return _SYMBOLS[series % len(_SYMBOLS)]


def steps(series: int) -> Json:
    """Returns the style of a line that holds each value until the next."""
    return {"shape": "hv", "color": colour(series), "dash": _DASHES[series % len(_DASHES)]}


def band(
    x: Sequence[float], low: Sequence[float], high: Sequence[float], series: int
) -> list[Json]:
    """Returns the two traces that shade an interval, in the legend's group for the series."""
    edge: Json = {"x": list(x), "mode": "lines", "line": {"shape": "hv", "width": 0}}
    edge |= {"hoverinfo": "skip", "showlegend": False, "legendgroup": str(series)}
    red, green, blue = bytes.fromhex(colour(series)[1:])
    fill = {"fill": "tonexty", "fillcolor": f"rgba({red},{green},{blue},0.13)"}
    return [edge | {"y": list(low)}, edge | fill | {"y": list(high)}]


def upright(x: float, line_colour: str) -> Json:
    """Returns a dashed line across the whole height of a chart."""
    line = {"color": line_colour, "dash": "dash", "width": 1.5}
    return {"type": "line", "x0": x, "x1": x, "y0": 0, "y1": 1, "yref": "paper", "line": line}


def thinned(items: Sequence[Item], place: Callable[[Item], tuple[float, float]]) -> list[Item]:
    """Keeps one item for each cell of a grid, which is made coarser until few enough are left."""
    if len(items) <= MAX_POINTS:
        return list(items)
    places = [place(item) for item in items]
    width, height = (max(values) - min(values) or 1 for values in zip(*places, strict=True))
    kept, cells = dict(zip(places, items, strict=True)), 100.0
    while len(kept) > MAX_POINTS:
        across, down = width / cells, height / cells
        kept = {(x // across * across, y // down * down): item for (x, y), item in kept.items()}
        cells *= 0.7
    return list(kept.values())
