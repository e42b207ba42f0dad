"""Resampling and regression, as each of the analyses uses them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

RESAMPLES = 200


def resampled(statistic: Callable[[Array], Any], count: int) -> Array:
    """The statistic of rows drawn with replacement, stacked. It is the same every time."""
    rng = np.random.default_rng(0)
    return np.array([statistic(rng.integers(count, size=count)) for _ in range(RESAMPLES)], float)


def interval(draws: Array) -> Array:
    """The central 95%, along the first axis."""
    return np.asarray(np.quantile(draws, [0.025, 0.975], axis=0))


def cost_basis(costs: Array) -> Array:
    """Columns that can follow any smooth effect of cost. Few samples get fewer."""
    logs = np.log(costs) - np.log(costs).mean()
    degree = 0 if np.ptp(logs) < 0.01 else min(3, len(costs) // 12, len(np.unique(logs)) - 1)
    return np.asarray(np.vander(logs / (logs.std() or 1), degree + 1))


def fitted(columns: Array, values: Array) -> tuple[Array, Array, int]:
    """Least squares: the coefficients, the residuals, and the columns' rank."""
    coefficients, _, rank, _ = np.linalg.lstsq(columns, values, rcond=1e-8)
    return coefficients, values - columns @ coefficients, int(rank)
