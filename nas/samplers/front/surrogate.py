"""A Gaussian process whose kernel is a weighted sum, with a part for each view of a candidate."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.optimize import minimize

from nas.samplers.front.encoding import Array

# These are the prior of the kernel's weights. They were tuned on the tables of
# studies/sampler_race.py. That race gives no features, so it does not test their weights.
_LINEAR = {"choices": 0.07, "counts": 0.5, "presence": 0.1, "prior": 0.1, "cost": 0.03}
_LINEAR |= {"features": 0.2}
_RADIAL = {"choices": (0.5, 2.0), "root counts": (0.15, 1.0), "features": (0.15, 1.0)}  # and reach
_NOISE = 0.06
_PRIOR_SIGMA = 1.5  # the standard deviation of each weight's logarithm
_PRIOR_SLOPE = 0.5  # of the scores against a candidate's prior, both standardised
_FITTING_STEPS = 12


def posterior(views: Mapping[str, Array], values: Array) -> tuple[Array, Array]:
    """Returns the mean and deviation at the rows of `views` after those that have `values`."""
    count = len(values)
    known = {name: view[:count] for name, view in views.items()}
    asked = {name: view[count:] for name, view in views.items()}
    centre = values.mean()
    scale = values.std() + 1e-9
    trend = _PRIOR_SLOPE * views["prior"][:, 0]
    residuals = (values - centre) / scale - trend[:count]

    prior_mean, parts = zip(*_parts(known, known), (_NOISE, np.eye(count)), strict=True)
    stack = np.array(parts, np.float64)
    fitted = _fitted(stack, residuals, np.log(prior_mean))
    *weights, noise = fitted
    whitening = np.linalg.inv(np.linalg.cholesky(np.tensordot(fitted, stack, 1) + 1))

    # The constant 1 in each covariance stands for an unknown mean.
    across = np.ones((count, len(trend) - count), np.float32)
    for weight, (_, part) in zip(weights, _parts(known, asked), strict=True):
        across += np.multiply(part, np.float32(weight), out=part)
    projected = whitening.astype(np.float32) @ across
    own = 1 + sum(w * part for w, part in zip(weights, _diagonals(asked), strict=True))
    variance = np.maximum(own - np.square(projected).sum(0), 0.01 * noise)
    mean = trend[count:] + (whitening @ residuals).astype(np.float32) @ projected
    return centre + scale * mean, scale * np.sqrt(variance)


def _parts(a: Mapping[str, Array], b: Mapping[str, Array]) -> Iterator[tuple[float, Array]]:
    for name, weight in _LINEAR.items():
        if a[name].shape[1]:
            yield weight, np.dot(a[name], b[name].T)
    for name, (weight, reach) in _RADIAL.items():
        if a[name].shape[1]:
            closeness = a[name] @ b[name].T
            closeness -= _lengths(a[name])[:, None] / 2
            closeness -= _lengths(b[name]) / 2
            yield weight, np.exp(closeness / reach)


def _diagonals(views: Mapping[str, Array]) -> Iterator[Array | float]:
    yield from (_lengths(views[name]) for name in _LINEAR if views[name].shape[1])
    yield from (1.0 for name in _RADIAL if views[name].shape[1])


def _lengths(view: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", view, view))


def _fitted(stack: Array, residuals: Array, prior_mean: Array) -> Array:
    """Returns the most probable weights of the stacked kernels."""
    flat = stack.reshape(len(stack), -1)

    def loss(logs: Array) -> tuple[float, Array]:
        weights = np.exp(logs)
        z_scores = (logs - prior_mean) / _PRIOR_SIGMA
        covariance = (weights @ flat).reshape(stack.shape[1:]) + 1
        inverse = np.linalg.inv(covariance)
        solved = inverse @ residuals
        value = residuals @ solved + np.linalg.slogdet(covariance)[1] + z_scores @ z_scores
        slopes = weights * (flat @ (inverse - np.outer(solved, solved)).ravel())
        return value / 2, slopes / 2 + z_scores / _PRIOR_SIGMA

    bounds = [(-6, 3)] * len(prior_mean)  # They keep the noise above float32's rounding.
    options = {"maxiter": _FITTING_STEPS, "maxfun": _FITTING_STEPS}
    return np.asarray(
        np.exp(minimize(loss, prior_mean, jac=True, bounds=bounds, options=options).x)
    )
