"""Ranking untried candidates by how much each is expected to raise the front."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from nas.samplers.front.encoding import Array, Encoding, Points
from nas.samplers.front.surrogate import posterior

# These were tuned on the tables of studies/sampler_race.py, which also judges a change to them.
# No record of the tuning was kept.
_MAX_DEPTH = 1.2  # below the median, after warping; how badly a network failed is of no interest
_EARLY_OPTIMISM = 1.3  # The first deviations are raised by this multiple of themselves.
_OPTIMISM_TRIALS = 8  # over which that fades
_NEAR_FRONT = 0.1  # of the spread of the scores
_PER_CHANGE_FROM_FRONT = 0.47  # a factor on the gain, for each choice that differs
_PER_CHANGE_FROM_TRIED = 2.7
_MAX_CHANGES = 5

# These were chosen by hand, to bound the time of a proposal.
_MODELLED = 128  # trials; the model's time grows with the cube of their number
_NEWEST = 32  # of those; the others are the nearest to the front
_COMPARISONS = 8_000_000  # of single choices, for one ranking


class Aim(NamedTuple):
    """The front counts as the weighted sum of the best score under each ceiling of cost."""

    ceilings: Array  # a row for each ceiling, and a column for each cost
    weights: Array


def ranked(
    encoding: Encoding, points: Points, scores: Array, aim: Aim, seconds: Array | float
) -> Array:
    """Returns the candidates' order, by falling gain for each second of training.

    `points` holds the trials, which have `scores`, and then the candidates.
    """
    tried, pool = points.take(slice(len(scores))), points.take(slice(len(scores), None))
    finished = np.flatnonzero(np.isfinite(scores))
    done, scores = tried.take(finished), scores[finished]
    spread = (scores.max() - np.quantile(scores, 0.25)) or np.ptp(scores) or 1.0
    # Scores crowd under a limit. The logarithm of the distance to it spreads the good ones out.
    limit = scores.max() + spread
    warped = -np.log(limit - scores)
    warped = np.maximum(warped, np.median(warped) - _MAX_DEPTH)

    behind = _best_under(done.cost, done.cost, scores) - scores
    kept = np.argsort(behind, kind="stable")[: _MODELLED - _NEWEST]
    kept = np.union1d(kept, np.arange(len(scores))[-_NEWEST:])
    modelled = np.append(finished[kept], np.arange(len(tried.cost), len(points.cost)))
    mean, deviation = posterior(encoding.views(points.take(modelled)), warped[kept])
    deviation *= 1 + _EARLY_OPTIMISM * np.exp(-len(scores) / _OPTIMISM_TRIALS)

    levels = _best_under(aim.ceilings, done.cost, scores)
    gain = np.zeros(len(pool.cost))
    for level in np.unique(levels):
        raised = aim.weights[levels == level] @ is_under(aim.ceilings[levels == level], pool.cost)
        rows = np.flatnonzero(raised)
        gain[rows] += raised[rows] * _improvement(mean[rows], deviation[rows], limit - level)
    gain /= seconds

    order = np.lexsort((-mean, -gain))
    leading = order[: max(64, _COMPARISONS // max(1, tried.positions.size))]
    front = finished[behind <= _NEAR_FRONT * spread]
    gain[leading] *= _novelty(pool.positions[leading], tried.positions, front)
    leading[:] = leading[np.argsort(-gain[leading], kind="stable")]
    return order


def is_under(ceilings: Array, cost: Array) -> Array:
    """Returns, for each ceiling, which candidates are within it in every cost."""
    return np.asarray((cost.T[:, None, :] <= ceilings.T[:, :, None]).all(0))


def _best_under(ceilings: Array, cost: Array, scores: Array) -> Array:
    """Returns the best score under each ceiling, or a poor score if nothing is under it yet."""
    best = np.where(is_under(ceilings, cost), scores, -np.inf).max(1)
    return np.asarray(np.where(np.isfinite(best), best, np.quantile(scores, 0.1)))


def _improvement(mean: Array, deviation: Array, gap: float) -> Array:
    """Returns by how much a log-normal distance to the limit is expected to be under `gap`."""
    margin = (mean + np.log(gap)) / deviation
    expected = np.exp(np.minimum(deviation**2 / 2 - mean, 500))
    return np.asarray(np.maximum(gap * ndtr(margin) - expected * ndtr(margin - deviation), 0))


def _novelty(candidates: Array, tried: Array, front: Array) -> Array:
    """Favours moves of several decisions away from the front.

    One change often makes the same network again, which the model cannot know. Distant candidates
    are mostly poor, in ways that it cannot know either.
    """
    changes = np.zeros((len(candidates), len(tried)), np.int16)
    for ours, theirs in zip(candidates.T, tried.T, strict=True):
        changes += ours[:, None] != theirs
    from_tried, from_front = (
        np.minimum(part.min(1), _MAX_CHANGES) for part in (changes, changes[:, front])
    )
    return np.asarray(_PER_CHANGE_FROM_TRIED**from_tried * _PER_CHANGE_FROM_FRONT**from_front)
