"""Fitting a predictor to measurements."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from evaluators.hardware.execution import RuntimeTraits
from evaluators.hardware.predictor import Errors, Predictor
from evaluators.hardware.workload import GENERAL_KINDS, workload
from search_spaces.graph.network import Network

_BLOCKS = (0, 8, 16)
_FOLDS = 5
_MIN_PAST = 6
_RIDGE, _LASSO = 0.03, 0.01
_OUTLIER = 0.05  # larger errors count only linearly, so that a disturbed timing does little harm

Matrix = NDArray[np.float64]


def fit_predictor(networks: Sequence[Network], values: Sequence[float]) -> Predictor:
    """Non-negative prices that make relative errors small, for the habits that predict best."""
    fits, pruning = [], {False, any(network.unneeded for network in networks)}
    for habits in (RuntimeTraits(block, prunes) for block in _BLOCKS for prunes in pruning):
        loads = [workload(network, habits) for network in networks]
        seen = Counter(kind for load in loads for kind, amount in load.items() if amount)
        # A network just past a size would set a price that is absurd for one far past it.
        kinds = sorted(kind for kind in seen if " past " not in kind or seen[kind] >= _MIN_PAST)
        # Each row is divided by its measurement, so a perfect fit predicts 1 for all.
        rows = np.array([[load[kind] for kind in kinds] for load in loads]) / np.c_[values]
        fits.append((_held_out_errors(rows, kinds), habits, kinds, rows))
    errors, habits, kinds, rows = min(fits, key=lambda fit: np.minimum(fit[0], 0.5).mean())
    prices = {
        kind: float(price) for kind, price in zip(kinds, _solved(rows, kinds), strict=True) if price
    }
    median, p95 = np.quantile(errors, [0.5, 0.95]).tolist()
    return Predictor(habits, prices, Errors(len(rows), median, p95, float(np.mean(errors <= 0.1))))


def _held_out_errors(rows: Matrix, kinds: list[str]) -> Matrix:
    folds = np.random.default_rng(0).permutation(len(rows)) % _FOLDS
    errors = np.empty(len(rows))
    for fold in range(_FOLDS):
        errors[folds == fold] = abs(rows[folds == fold] @ _solved(rows[folds != fold], kinds) - 1)
    return errors


def _solved(rows: Matrix, kinds: list[str]) -> Matrix:
    """Penalties let the general kinds explain what they can, and keep rare ones in check."""
    scales = rows.max(axis=0)
    scales[scales == 0] = 1
    penalties = np.array([0.01 if kind in GENERAL_KINDS else 1 for kind in kinds])
    scaled, trust = rows / scales, np.ones(len(rows))
    for _ in range(3):
        # The normal equations' Cholesky factor is a far smaller problem with the same solution.
        weighted = scaled.T * trust
        factor = np.linalg.cholesky(weighted @ scaled + _RIDGE * np.diag(penalties))
        wanted = np.linalg.solve(factor, weighted.sum(axis=1) - _LASSO * penalties)
        prices: Matrix = nnls(factor.T, wanted)[0]
        trust = _OUTLIER / np.maximum(_OUTLIER, abs(scaled @ prices - 1))
    return np.asarray(prices / scales)
