"""Which blocks take more of the time than of the MACs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nas.exploration.statistics import Array, interval, resampled
from search_spaces.graph.anatomy import Block

_MIN_NETWORKS = 3
_MIN_MACS = 0.01  # of its network's; a pool's time cannot be set against its MACs


def slowness(networks: Sequence[tuple[list[Block], float]]) -> Iterator[dict[str, Any]]:
    """From each network's blocks and latency. 1 is the time that the average MAC takes."""
    labels = sorted({block.label for blocks, _ in networks for block in blocks if block.macs})
    # Each network counts alike, whatever its size: both figures are divided by its MACs.
    spent = np.zeros((len(networks), len(labels), 2))
    for row, (blocks, latency) in zip(spent, networks, strict=True):
        macs = sum(block.macs for block in blocks)
        for block in (one for one in blocks if one.macs):
            row[labels.index(block.label)] += (
                block.latency_share * latency / macs,
                block.macs / macs,
            )

    def ratios(rows: Array) -> Array:
        time, macs = spent[rows].sum(0).T
        with np.errstate(invalid="ignore"):
            return np.asarray(time / macs / (time.sum() / macs.sum()))

    if not labels:
        return
    found, draws = ratios(np.arange(len(spent))), resampled(ratios, len(spent))
    for at in np.argsort(-found):
        shares = spent[:, at, 1][spent[:, at, 1] > 0]
        if len(shares) >= _MIN_NETWORKS and shares.mean() > _MIN_MACS:
            low, high = interval(draws[np.isfinite(draws[:, at]), at])
            yield {
                "block": labels[at],
                "networks": len(shares),
                "slowness": found[at],
                "low": low,
                "high": high,
            }
