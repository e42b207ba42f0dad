"""How the best depth, width and resolution grow with cost: EfficientNet's compound scaling."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from statistics import geometric_mean
from typing import Any

import numpy as np

from nas.exploration.statistics import Array, bootstrap, interval, least_squares
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Conv

DIMENSIONS = ("depth", "width", "resolution")

# These were chosen by hand.
_MIN_SAMPLES, _MIN_SPAN = 24, 1.5
_MIN_FREEDOM = 0.5  # This share of a dimension's spread must be left at equal cost.
_WIDEST_SETTLED = 0.5  # A wider interval says nothing: EfficientNet's exponents are 0.1 to 0.3.
_BEST_SHARE = 0.05  # So many shapes are averaged, because the very best is an accident of the fit.


def shape_of(network: Network) -> dict[str, float]:
    """Returns the convolutions on its longest path, their typical channels, and its input size."""
    depths, channels = [0], []
    for _, op, inputs, shape in network.nodes[1:]:
        is_layer = isinstance(op, Conv) and max(shape[1:]) > 1  # A gate's are left out.
        depths.append(max(depths[source] for source in inputs) + is_layer)
        if is_layer:
            channels.append(shape[0])
    sizes = max(1, depths[-1]), geometric_mean(channels or [1]), max(network.input[1:])
    return dict(zip(DIMENSIONS, sizes, strict=True))


def exponents(shapes: Array, costs: Array, losses: Array) -> Iterator[dict[str, Any]]:
    """Each dimension of the best network is about cost to this power.

    The best samples would mostly repeat how the sample was drawn. So a quadratic surface is fitted
    over depth, resolution and cost, and its best shapes at a low and a high cost are compared.
    Width takes up the rest of the cost.
    """
    logs = np.log(np.column_stack([shapes, costs]))
    logs -= logs.mean(0)
    ends, free = np.quantile(logs[:, 3], [0.1, 0.9]), logs[:, [0, 2, 3]]
    if len(costs) < _MIN_SAMPLES or np.ptp(ends) < np.log(_MIN_SPAN):
        return
    spreads, apart = free[:, :2].std(0), least_squares(free[:, 2:], free[:, :2])[1].std(0)
    if (apart < _MIN_FREEDOM * spreads).any() or spreads.max() < 1e-9:
        return
    asked = [np.column_stack([free[:, :2], np.full(len(free), end)]) for end in ends]

    def estimate(rows: Array) -> Array:
        surface = least_squares(_quadratic(free[rows]), losses[rows])[0]
        widths = least_squares(np.column_stack([free[rows], np.ones(len(rows))]), logs[rows, 1])[0]
        best = []
        for points in asked:
            order = np.argsort(_quadratic(points) @ surface)
            point = points[order[: 3 + int(_BEST_SHARE * len(order))]].mean(0)
            depth, resolution, _ = point
            best.append([depth, point @ widths[:3], resolution])
        return np.asarray(np.diff(best, axis=0)[0] / np.ptp(ends))

    bounds = interval(bootstrap(estimate, len(costs)))
    rows = zip(DIMENSIONS, logs.T[:3], estimate(np.arange(len(costs))), *bounds, strict=True)
    for name, column, exponent, low, high in rows:
        if np.ptp(column) > 1e-9:
            yield {
                "dimension": name,
                "exponent": exponent,
                "low": min(low, exponent),
                "high": max(high, exponent),
                "per_doubling": 2**exponent,
                "settled": bool(high - low < _WIDEST_SETTLED),
            }


def _quadratic(points: Array) -> Array:
    columns = [np.ones(len(points)), *points.T]
    return np.column_stack([a * b for a, b in combinations_with_replacement(columns, 2)])
