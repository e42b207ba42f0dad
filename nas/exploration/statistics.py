"""Resampling and regression, as each of the analyses uses them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

RESAMPLES = 200
_ROUNDING = 1e-7  # A smaller sum of squares is only rounding error.


def bootstrap(statistic: Callable[[Array], Any], count: int) -> Array:
    """Returns the statistic of each bootstrap resample of the rows. The resamples never vary."""
    rng = np.random.default_rng(0)
    return np.array([statistic(rng.integers(count, size=count)) for _ in range(RESAMPLES)], float)


def interval(draws: Array) -> Array:
    """Returns the bounds of the central 95%, along the first axis."""
    return np.asarray(np.quantile(draws, [0.025, 0.975], axis=0))


def cost_basis(costs: Array) -> Array:
    """Returns powers of the log cost, to fit its smooth effect. A small sample gets fewer."""
    logs = np.log(costs) - np.log(costs).mean()
    degree = 0 if np.ptp(logs) < 0.01 else min(3, len(costs) // 12, len(np.unique(logs)) - 1)
    return np.asarray(np.vander(logs / (logs.std() or 1), degree + 1))


def least_squares(columns: Array, values: Array) -> tuple[Array, Array, int]:
    """Returns the coefficients, the residuals, and the columns' rank."""
    coefficients, _, rank, _ = np.linalg.lstsq(columns, values, rcond=1e-8)
    return coefficients, values - columns @ coefficients, int(rank)


def cross_products(columns: Array, counts: Array) -> Array:
    """Returns the columns' Gram matrix in each resample, so that all can be solved at once.

    A row of `counts` says how often one resample has each row of `columns`.
    """
    return np.stack([(columns.T * weights) @ columns for weights in counts])


def pseudo_inverses(products: Array) -> tuple[Array, Array]:
    """Returns the pseudo-inverses and the ranks. The columns' values must be about 1."""
    values, vectors = np.linalg.eigh(products)
    is_kept = values > _ROUNDING
    scaled = vectors * (is_kept / values.clip(_ROUNDING))[:, None]
    return scaled @ vectors.mT, is_kept.sum(1)


def partial_out(products: Array, known: int, first: int) -> tuple[Array, Array]:
    """Regresses the columns from `first` on those before `known`.

    Returns the cross products of the residuals, and the rank of the known columns.
    """
    inverse, rank = pseudo_inverses(products[:, :known, :known])
    shared = products[:, :known, first:]
    return products[:, first:, first:] - shared.mT @ inverse @ shared, rank
