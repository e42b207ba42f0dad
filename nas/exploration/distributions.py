"""Each space's distribution of results at matched cost (Radosavovic et al., 2019 and 2020)."""

import numpy as np
import pandas as pd

from nas.exploration.statistics import Array, bootstrap, interval

# These were chosen by hand.
_COST_BINS = 4
_MIN_LOG_SPAN = 0.4  # Costs that lie closer together than this get fewer bins.
_POINTS = 120


def matching_weights(samples: pd.DataFrame) -> pd.Series:
    """Returns weights that give every space the spread of costs that all have in common."""
    logs = np.log(samples.cost)
    places = (logs - logs.min()) / max(np.ptp(logs), _MIN_LOG_SPAN)
    bins = (places * _COST_BINS).clip(upper=_COST_BINS - 1)
    keys = [samples.space, bins.astype(int)]
    shares = pd.crosstab(*keys, normalize="index")
    weights = (shares.min() / shares).stack().reindex(pd.MultiIndex.from_arrays(keys))
    return pd.Series(weights.to_numpy() if weights.any() else 1.0, samples.index)


def curves(samples: pd.DataFrame, sign: int) -> pd.DataFrame:
    """Returns the share of a space's networks that are at least as good as each result."""
    grid = np.unique(np.quantile(sign * samples.result, np.linspace(0, 1, _POINTS)))
    parts = []
    for space, own in samples.groupby("space", sort=False):
        reached = (sign * own.result.to_numpy())[:, None] <= grid
        weights = own.weight.to_numpy()

        def shares(rows: Array, reached: Array = reached, weights: Array = weights) -> Array:
            return np.asarray(weights[rows] @ reached[rows] / (weights[rows].sum() or 1))

        low, high = interval(bootstrap(shares, len(own)))
        curve = {"result": sign * grid, "share": shares(np.arange(len(own)))}
        parts.append(pd.DataFrame({"space": space, **curve, "low": low, "high": high}))
    return pd.concat(parts, ignore_index=True)


def standings(samples: pd.DataFrame, sign: int) -> pd.DataFrame:
    """Returns each space's weighted median, best first. `sign` is 1 if lower is better."""
    rows = []
    for space, own in samples.groupby("space", sort=False):
        results, weights = own.result.to_numpy(), own.weight.to_numpy() + 1e-12

        def median(rows: Array, results: Array = results, weights: Array = weights) -> float:
            order = rows[np.argsort(results[rows])]
            below = np.cumsum(weights[order]) - weights[order] / 2
            return float(np.interp(weights[rows].sum() / 2, below, results[order]))

        low, high = interval(bootstrap(median, len(own)))
        best = sign * (sign * results).min()
        rows.append((space, len(own), median(np.arange(len(own))), low, high, best))
    frame = pd.DataFrame(rows, columns=["space", "samples", "median", "low", "high", "best"])
    return frame.sort_values("median", ascending=sign > 0, ignore_index=True)
