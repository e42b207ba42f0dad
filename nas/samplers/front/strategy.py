"""How the front sampler chooses, in an Optuna study and in a search alike."""

from collections.abc import Sequence
from itertools import product
from typing import Protocol

import numpy as np

from nas.samplers.front.encoding import Array, Encoding, Points
from nas.samplers.front.gain import Aim, is_under, ranked

# These were tuned by hand with studies/sampler_race.py, on other seeds than its published ones.
_MAX_PARENTS = 12
_TRIALS_PER_PARENT = 5
_LOWEST_QUANTILE = 0.1  # of the usual costs; the front does not count below it
_FOCUS_WIDTH = 0.25  # in quantiles; each proposal cares most for a stretch of the front this wide
_TILT = 0.6  # Cheap candidates count under every ceiling, and would otherwise take most trials.
_OPENING_QUANTILE = 0.8  # where a study that seeks no front starts

_CEILINGS = {1: 24, 2: 12, 3: 6}  # along each cost, by the number of costs, to bound the time
# The focus moves by one of these irrational steps in each cost, and so covers the front evenly.
_FOCUS_STEPS = np.array([0.618, 0.414, 0.732])


class Source(Protocol):
    """The trials so far, and where the candidates of one proposal come from.

    Candidates are named by their rows in the source's pool.
    """

    encoding: Encoding
    costs: Array  # a row for each trial, and a column for each cost
    scores: Array  # higher is better; NaN for a trial that is running or has failed
    min_results: int = 2  # before the model is used

    def opening(self, focus: float) -> Array:
        """Returns rows in the order to try them without a model. `focus` is a quantile of cost."""

    def usual_costs(self) -> tuple[Array, Array]:
        """Returns the costs of a sample of the candidates, and the limit on each cost."""

    def varied(self, parents: Sequence[int]) -> Array:
        """Returns the pool's rows, after adding variations of these trials to it."""

    def points(self, rows: Array) -> Points:
        """Returns the trials followed by these rows, with a prior that is quick to compute."""

    def seconds(self, rows: Array) -> Array | float:
        """Returns the time that a trial of each would take."""

    def shortlist(self, rows: Array) -> Array:
        """Returns the first untried rows: as many as it can afford a costly prior for, or one."""

    def costly_priors(self, rows: Array) -> Array:
        """Returns a better prior for the trials, followed by one for these rows."""


def choose(source: Source, number: int, seeks_front: bool = True) -> int | None:
    """Returns the row to try as trial `number`, or None if the source offers no untried one."""
    trials, dimensions = source.costs.shape
    steps = (number + 0.7) * _FOCUS_STEPS[:dimensions] % 1
    focus = _LOWEST_QUANTILE + (1 - _LOWEST_QUANTILE) * steps if seeks_front else None

    def best_first(rows: Array, points: Points, aim: Aim) -> Array:
        tried, pool = points.take(slice(trials)), points.take(slice(trials, None))
        order = ranked(source.encoding, tried, source.scores, pool, aim, source.seconds(rows))
        return np.asarray(rows[order])

    aim = None
    if np.isfinite(source.scores).sum() < source.min_results:
        rows = source.opening(_OPENING_QUANTILE if focus is None else focus[0])
    else:
        usual, limit = source.usual_costs()
        rows = source.varied(_parents(source, _aim(usual, limit, focus)))
        if len(rows):
            points = source.points(rows)
            aim = _aim(usual, np.maximum(limit, points.cost[trials:].max(0)), focus)
            rows = best_first(rows, points, aim)

    shortlist = source.shortlist(rows)
    if len(shortlist) <= 1:
        return int(shortlist[0]) if len(shortlist) else None
    priors = source.costly_priors(shortlist)
    priors = np.where(np.isfinite(priors), priors, min(priors[np.isfinite(priors)], default=0))
    if aim is None:
        return int(shortlist[priors[trials:].argmax()])
    return int(best_first(shortlist, source.points(shortlist)._replace(prior=priors), aim)[0])


def _aim(usual: Array, limit: Array, focus: Array | None) -> Aim:
    """Returns a grid of ceilings over the costs, which weigh most near the focus.

    Without a focus, only the best candidate within the limit counts.
    """
    if focus is None:
        return Aim(limit[None], np.ones(1))
    quantiles = np.linspace(_LOWEST_QUANTILE, 1, _CEILINGS[len(focus)])
    ceilings = np.quantile(usual, quantiles, axis=0)
    ceilings[-1] = limit
    weights = quantiles**_TILT * np.exp(-0.5 * ((quantiles - focus[:, None]) / _FOCUS_WIDTH) ** 2)
    return Aim(np.array(list(product(*ceilings.T))), np.prod(list(product(*weights)), axis=1))


def _parents(source: Source, aim: Aim) -> list[int]:
    """Returns the best trials under the ceiling that weighs most."""
    (is_within,) = is_under(aim.ceilings[[aim.weights.argmax()]], source.costs)
    within = np.flatnonzero(np.isfinite(source.scores) & is_within)
    count = min(_MAX_PARENTS, 1 + len(within) // _TRIALS_PER_PARENT)
    return list(within[np.argsort(-source.scores[within])][:count])
