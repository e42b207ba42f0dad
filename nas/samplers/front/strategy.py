"""How the front sampler chooses, in an Optuna study and in a search alike."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, Protocol

import numpy as np

from nas.samplers.front.encoding import Array, Encoding, Points
from nas.samplers.front.gain import Aim, is_under, ranked

# These were tuned on the tables of studies/sampler_race.py.
_LOWEST_QUANTILE = 0.1  # of the usual costs; the front does not count below it
_FOCUS_WIDTH = 0.25  # in quantiles; each proposal cares most for a stretch of the front this wide
_TILT = 0.6  # Cheap candidates count under every ceiling, and would otherwise take most trials.
_MAX_PARENTS = 12  # chosen by hand, like the next
_TRIALS_PER_PARENT = 5
# The best trial under each of these quantiles of cost is a parent too, since a good design is
# often good at other sizes. They were chosen with studies/search_sampler_race.py.
_PARENT_QUANTILES = (1 / 3, 2 / 3, 1)

_CEILINGS = (24, 24, 12, 6)  # along each swept cost, by the number of those, to bound the time
# The focus moves by one of these irrational steps in each cost, and so covers the front evenly.
_FOCUS_STEPS = np.array([0.618, 0.414, 0.732])
_FOCUS_OFFSET = 0.7  # so that the first trial is of middling cost


class CostRange(NamedTuple):
    """Each field has a column for each cost."""

    sample: Array  # a row for each of some typical candidates
    limit: Array
    is_swept: Sequence[bool]  # whether the whole front counts, or only the best within the limit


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

    def cost_range(self) -> CostRange:
        """Returns the costs over which this proposal should raise the front."""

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


def choose(source: Source, number: int) -> int | None:
    """Returns the row to try as trial `number`, or None if the source offers no untried one."""
    trials, dimensions = source.costs.shape
    steps = (number + _FOCUS_OFFSET) * _FOCUS_STEPS[:dimensions] % 1
    focus = _LOWEST_QUANTILE + (1 - _LOWEST_QUANTILE) * steps

    aim = None
    if np.isfinite(source.scores).sum() < source.min_results:
        rows = source.opening(focus[0])
    else:
        costs = source.cost_range()
        rows = source.varied(_parents(source, _aim(costs, focus)))
        if not len(rows):
            return None
        points = source.points(rows)
        # A variation may cost more than anything in the sample that gave the limit.
        aim = _aim(
            costs._replace(limit=np.maximum(costs.limit, points.cost[trials:].max(0))), focus
        )
        rows = rows[ranked(source.encoding, points, source.scores, aim, source.seconds(rows))]

    shortlist = source.shortlist(rows)
    if len(shortlist) <= 1:
        return int(shortlist[0]) if len(shortlist) else None
    priors = source.costly_priors(shortlist)
    priors = np.where(np.isfinite(priors), priors, min(priors[np.isfinite(priors)], default=0))
    if aim is None:
        return int(shortlist[priors[trials:].argmax()])
    points = source.points(shortlist)._replace(prior=priors)
    order = ranked(source.encoding, points, source.scores, aim, source.seconds(shortlist))
    return int(shortlist[order[0]])


def _aim(costs: CostRange, focus: Array) -> Aim:
    """Returns a grid of ceilings over the costs, which weigh most near the focus."""
    swept = np.linspace(_LOWEST_QUANTILE, 1, _CEILINGS[sum(costs.is_swept)])
    ceilings, weights = [], []
    for column, is_swept in enumerate(costs.is_swept):
        quantiles = swept if is_swept else swept[-1:]
        ceilings.append(
            [*np.quantile(costs.sample[:, column], quantiles[:-1]), costs.limit[column]]
        )
        nearness = np.exp(-0.5 * ((quantiles - focus[column]) / _FOCUS_WIDTH) ** 2)
        weights.append(quantiles**_TILT * nearness)
    return Aim(np.array(list(product(*ceilings))), np.prod(list(product(*weights)), axis=1))


def _parents(source: Source, aim: Aim) -> list[int]:
    """Returns the best few trials under the ceiling that weighs most, and the best of each size."""
    finished = np.flatnonzero(np.isfinite(source.scores))
    best_first = finished[np.argsort(-source.scores[finished], kind="stable")]
    costs = source.costs[best_first]
    within = best_first[is_under(aim.ceilings, costs)[aim.weights.argmax()]]
    leaders = within[: min(_MAX_PARENTS, 1 + len(within) // _TRIALS_PER_PARENT)]
    sizes = np.quantile(costs[:, :1], _PARENT_QUANTILES, axis=0)
    best_of_sizes = best_first[is_under(sizes, costs[:, :1]).argmax(1)]
    return list(np.union1d(leaders, best_of_sizes))
