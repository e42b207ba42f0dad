"""The front as a plotly figure."""

from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

from nas.budgets.units import COUNTED, METRICS, format_cost
from nas.reports.tables import cost_in_words
from nas.runs.candidate import Candidate
from nas.runs.results import Results

_BLUE, _GREY, _ORANGE = "#0072b2", "#8a8f98", "#d55e00"  # apart for colour-blind readers too


def front_figure(run: Results) -> go.Figure:
    metric = run.minimize[0]
    others = [one for one in run.candidates if one.result and one not in run.front]
    guessed = any(one.is_predicted(metric) for one in [*others, *run.front])
    figure = go.Figure()
    figure.add_scatter(
        name="Other candidates",
        mode="markers",
        marker={"color": _GREY, "size": 8, "symbol": "circle-open"},
        **_points(run, others),
    )
    figure.add_scatter(
        name="Front",
        mode="lines+markers+text" if len(run.minimize) == 1 else "markers+text",
        line={"color": _BLUE, "shape": "hv"},
        marker={"size": 10},
        text=[f"#{one.id}" + " best" * (one is run.best) for one in run.front],
        textposition="top center",
        **_points(run, run.front),
    )
    accuracies = [run.row(one)["val_score"] for one in run.candidates if one.result]
    if accuracies and (limit := run.budget.limits.get(metric)):
        figure.add_scatter(
            name=f"Budget: {format_cost(metric, limit)}",
            x=[limit, limit],
            y=[min(accuracies), max(accuracies)],
            mode="lines",
            line={"color": _ORANGE, "dash": "dash"},
            hoverinfo="name",
        )
    figure.update_layout(
        template="plotly_white",
        xaxis={
            "title": METRICS[metric].label + ", predicted" * guessed + " (log scale)",
            "type": "log",
            "tickformat": "~s" if metric in COUNTED else "~r",
            "dtick": "D2",
        },
        yaxis={"title": f"Validation {run.objective.label}", "tickformat": ".1%"},
        legend={"orientation": "h", "y": 1.1},
        margin={"t": 40, "r": 20},
    )
    return figure


def _points(run: Results, candidates: Sequence[Candidate]) -> dict[str, Any]:
    metric = run.minimize[0]
    rows = [run.row(candidate) for candidate in candidates]
    return {
        "x": [getattr(one.costs, metric) for one in candidates],
        "y": [row["val_score"] for row in rows],
        "hoverinfo": "text",
        "hovertext": [
            f"#{row['id']}: {run.objective.format(row['val_score'])} after {row['epochs']:.1f} "
            f"epochs<br>{cost_in_words(one, metric)}"
            for one, row in zip(candidates, rows, strict=True)
        ],
    }
