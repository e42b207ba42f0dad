"""Resampling and regression, as each of the analyses uses them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

RESAMPLES = 200
_ROUNDING = 1e-7  # a smaller sum of squares is only that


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


def cross_products(columns: Array, counts: Array) -> Array:
    """For each row of `counts`, which says how often a resample has each row of `columns`.

    All the resamples' regressions can then be solved at once.
    """
    return np.stack([(columns.T * one) @ columns for one in counts])


def inverted(products: Array) -> tuple[Array, Array]:
    """The pseudo-inverses and ranks. The columns' values must be about 1."""
    values, vectors = np.linalg.eigh(products)
    is_kept = values > _ROUNDING
    scaled = vectors * (is_kept / values.clip(_ROUNDING))[:, None]
    return scaled @ vectors.mT, is_kept.sum(1)


def beyond(products: Array, known: int, first: int) -> tuple[Array, Array]:
    """Of the columns from `first`, less their fit to those before `known`; and those ones' rank."""
    (inverse, rank), shared = inverted(products[:, :known, :known]), products[:, :known, first:]
    return products[:, first:, first:] - shared.mT @ inverse @ shared, rank
