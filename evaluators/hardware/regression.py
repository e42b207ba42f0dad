"""Fitting a predictor to measurements."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from evaluators.hardware.execution import RuntimeTraits
from evaluators.hardware.predictor import Errors, Predictor
from evaluators.hardware.workload import GENERAL_KINDS, workload
from search_spaces.graph.network import Network

_BLOCKS = (0, 8, 16)  # no blocked layout, then the floats in an AVX2 and an AVX-512 register
# The rest were chosen by hand. studies/latency_prediction.py measures the errors that they give.
_FOLDS = 5
# A kind of work that begins past some size gets a price only if this many networks have it. One
# network just past the size would set a price that is absurd for a network far past it.
_MIN_NETWORKS_PAST = 6
_RIDGE = 0.03
_LASSO = 0.01
_GENERAL_PENALTY = 0.01  # relative to that of other kinds
_HUBER_DELTA = 0.05  # Larger errors count only linearly, so a disturbed timing does little harm.
_REWEIGHTINGS = 3

Matrix = NDArray[np.float64]


class _Fit(NamedTuple):
    traits: RuntimeTraits
    kinds: list[str]
    rows: Matrix  # each network's amounts over its measurement, so a perfect fit predicts 1 for all
    errors: Matrix  # cross-validated


def fit_predictor(networks: Sequence[Network], values: Sequence[float]) -> Predictor:
    """Fits non-negative prices for small relative errors, under the traits that predict best."""
    pruning = {False, any(network.unneeded for network in networks)}
    fits = [
        _cross_validated(networks, values, RuntimeTraits(block, prunes))
        for block in _BLOCKS
        for prunes in pruning
    ]
    # Errors are capped, so that a few wild ones cannot decide between the traits.
    traits, kinds, rows, errors = min(fits, key=lambda fit: np.minimum(fit.errors, 0.5).mean())
    solution = zip(kinds, _solved(rows, kinds), strict=True)
    prices = {kind: float(price) for kind, price in solution if price}
    median, p95 = np.quantile(errors, [0.5, 0.95]).tolist()
    return Predictor(traits, prices, Errors(len(rows), median, p95, float(np.mean(errors <= 0.1))))


def _cross_validated(
    networks: Sequence[Network], values: Sequence[float], traits: RuntimeTraits
) -> _Fit:
    loads = [workload(network, traits) for network in networks]
    seen = Counter(kind for load in loads for kind, amount in load.items() if amount)
    kinds = sorted(
        kind for kind in seen if " past " not in kind or seen[kind] >= _MIN_NETWORKS_PAST
    )
    rows = np.array([[load[kind] for kind in kinds] for load in loads]) / np.c_[values]
    return _Fit(traits, kinds, rows, _held_out_errors(rows, kinds))


def _held_out_errors(rows: Matrix, kinds: list[str]) -> Matrix:
    folds = np.random.default_rng(0).permutation(len(rows)) % _FOLDS
    errors = np.empty(len(rows))
    for fold in range(_FOLDS):
        errors[folds == fold] = abs(rows[folds == fold] @ _solved(rows[folds != fold], kinds) - 1)
    return errors


def _solved(rows: Matrix, kinds: list[str]) -> Matrix:
    """Solves a non-negative elastic net with a Huber loss, by reweighted least squares.

    The general kinds of work have small penalties, so they explain what they can, and the prices
    of rare kinds stay in check.
    """
    scales = rows.max(axis=0)
    scales[scales == 0] = 1
    penalties = np.array([_GENERAL_PENALTY if kind in GENERAL_KINDS else 1 for kind in kinds])
    scaled = rows / scales
    row_weights = np.ones(len(rows))
    for _ in range(_REWEIGHTINGS):
        # The normal equations' Cholesky factor is a far smaller problem with the same solution.
        weighted = scaled.T * row_weights
        factor = np.linalg.cholesky(weighted @ scaled + _RIDGE * np.diag(penalties))
        right_side = np.linalg.solve(factor, weighted.sum(axis=1) - _LASSO * penalties)
        prices: Matrix = nnls(factor.T, right_side)[0]
        row_weights = _HUBER_DELTA / np.maximum(_HUBER_DELTA, abs(scaled @ prices - 1))
    return np.asarray(prices / scales)
