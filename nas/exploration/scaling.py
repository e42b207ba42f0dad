"""How the best depth, width and resolution grow with cost: EfficientNet's compound scaling."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from statistics import geometric_mean
from typing import Any

import numpy as np

from nas.exploration.statistics import Array, fitted, interval, resampled
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Conv

DIMENSIONS = ("depth", "width", "resolution")

_MIN_SAMPLES, _MIN_SPAN = 24, 1.5
_MIN_FREEDOM = 0.5  # of a dimension's spread, that must be left at equal cost
_WIDEST_SETTLED = 0.5  # of an exponent's interval; EfficientNet's lie between 0.1 and 0.3
_BEST_SHARE = 0.05  # of the shapes, averaged: the very best is an accident of the fit


def shape_of(network: Network) -> dict[str, float]:
    """The convolutions on its longest path, their typical channels, and its input's longer side."""
    depths, channels = [0], []
    for _, op, inputs, shape in network.nodes[1:]:
        is_layer = isinstance(op, Conv) and max(shape[1:]) > 1  # a gate's are not
        depths.append(max(depths[source] for source in inputs) + is_layer)
        channels += [shape[0]] * is_layer
    sizes = max(1, depths[-1]), geometric_mean(channels or [1]), max(network.input[1:])
    return dict(zip(DIMENSIONS, sizes, strict=True))


def exponents(shapes: Array, costs: Array, badness: Array) -> Iterator[dict[str, Any]]:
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
    spreads, apart = free[:, :2].std(0), fitted(free[:, 2:], free[:, :2])[1].std(0)
    if (apart < _MIN_FREEDOM * spreads).any() or spreads.max() < 1e-9:
        return
    asked = [np.column_stack([free[:, :2], np.full(len(free), end)]) for end in ends]

    def estimate(rows: Array) -> Array:
        surface = fitted(_quadratic(free[rows]), badness[rows])[0]
        widths = fitted(np.column_stack([free[rows], np.ones(len(rows))]), logs[rows, 1])[0]
        best = []
        for points in asked:
            order = np.argsort(_quadratic(points) @ surface)
            depth, resolution, _ = point = points[order[: 3 + int(_BEST_SHARE * len(order))]].mean(
                0
            )
            best.append([depth, point @ widths[:3], resolution])
        return np.asarray(np.diff(best, axis=0)[0] / np.ptp(ends))

    found, bounds = estimate(np.arange(len(costs))), interval(resampled(estimate, len(costs)))
    for name, column, exponent, low, high in zip(DIMENSIONS, logs.T, found, *bounds, strict=False):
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
