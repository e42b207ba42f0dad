"""Which blocks take more of the time than of the MACs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nas.exploration.statistics import Array, bootstrap, interval
from search_spaces.graph.anatomy import Block

_MIN_NETWORKS = 3
_MIN_MACS = 0.01  # A block with a smaller share of the MACs, such as a pool, is left out.


def slowness(networks: Sequence[tuple[list[Block], float]]) -> Iterator[dict[str, Any]]:
    """Takes each network's blocks and latency. The average MAC has a slowness of 1."""
    labels = sorted({block.label for blocks, _ in networks for block in blocks if block.macs})
    # Each network counts alike, whatever its size: both figures are divided by its MACs.
    spent = np.zeros((len(networks), len(labels), 2))
    for row, (blocks, latency) in zip(spent, networks, strict=True):
        macs = sum(block.macs for block in blocks)
        for block in blocks:
            if block.macs:
                time = block.latency_share * latency
                row[labels.index(block.label)] += (time / macs, block.macs / macs)

    def ratios(rows: Array) -> Array:
        time, macs = spent[rows].sum(0).T
        with np.errstate(invalid="ignore"):
            return np.asarray(time / macs / (time.sum() / macs.sum()))

    if not labels:
        return
    estimates, draws = ratios(np.arange(len(spent))), bootstrap(ratios, len(spent))
    for index in np.argsort(-estimates):
        shares = spent[:, index, 1][spent[:, index, 1] > 0]
        if len(shares) >= _MIN_NETWORKS and shares.mean() > _MIN_MACS:
            low, high = interval(draws[np.isfinite(draws[:, index]), index])
            yield {
                "block": labels[index],
                "networks": len(shares),
                "slowness": estimates[index],
                "low": low,
                "high": high,
            }
