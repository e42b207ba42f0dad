"""`FrontSampler`, for any Optuna study."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from math import isfinite
from threading import Lock
from typing import Any

import numpy as np
from numpy.random import Generator
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

from nas.samplers.front.encoding import UNUSED, Array, Points, log_cost
from nas.samplers.front.pool import Key, Pool
from nas.samplers.front.strategy import CostRange, Source, choose
from nas.samplers.front.trials import Grid, History, Params
from search_spaces.errors import InputError

# These were chosen by hand.
_SHORTLIST = 32  # candidates whose prior is asked for, in one proposal
_OPENING_QUANTILE = 0.8  # of cost, at which a study of one objective starts
_REFRESHES = 20  # before a sampled space counts as used up
_PROPOSING = Lock()  # not the sampler's own, so that it can be pickled


class FrontSampler(BaseSampler):
    """Raises the front of a study's first objective against a cost that is known in advance.

    It proposes nothing over `budget`, and nothing that has been tried or is running. In a study
    of one objective, it seeks the best within the budget. Each function takes a trial's params:
    `features` gives numbers to learn from beside the choices, `prior` a guess that is higher for
    better candidates, and `seconds` the time that a trial would take.
    """

    def __init__(
        self,
        space: Mapping[str, BaseDistribution],
        cost: Callable[[Params], float],
        budget: float,
        seed: int | None = None,
        *,
        features: Callable[[Params], Sequence[float]] | None = None,
        prior: Callable[[Params], float] | None = None,
        seconds: Callable[[Params], float] | None = None,
    ) -> None:
        if not space or not isfinite(budget):
            raise InputError("FrontSampler needs at least one distribution, and a finite budget")
        self._space = dict(space)
        self._grid = Grid(space)
        self._seed = np.random.SeedSequence(seed).generate_state(2).tolist()
        self._others = RandomSampler(seed)
        self._known = _Known(self._grid, cost=cost, features=features, prior=prior, seconds=seconds)
        sizes = [len(options) for options in self._grid.options.values()]
        self._pool = Pool(sizes, partial(self._known.ask, "cost"), budget)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return dict(self._space)  # `PartialFixedSampler` deletes from it.

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> Params:
        rng = np.random.default_rng([*self._seed, trial.number])
        # A wrapper such as `PartialFixedSampler` leaves out the params that it will set itself.
        withheld = {
            name: study.sampler.sample_independent(study, trial, name, distribution)
            for name, distribution in self._space.items()
            if name not in search_space
        }
        fixed = self._grid.given(trial, withheld)
        seeks_front = len(study.directions) > 1
        with _PROPOSING:
            if not self._pool.keys:
                self._pool.open(rng)
            history = self._grid.history(study, asking=trial.number)
            while True:
                source = _GridSource(self._known, self._pool, history, fixed, seeks_front, rng)
                key = self._propose(source, trial.number)
                self._grid.claim(study, trial, key)
                # Another process may have claimed the same candidate meanwhile.
                history = self._grid.history(study, asking=trial.number)
                if key not in history.keys:
                    params = self._grid.params(key)
                    return {name: params[name] for name in search_space}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        if param_name in self._space:
            raise InputError(f"suggest {param_name!r} as in the space: {self._space[param_name]}")
        return self._others.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        """Ends `study.optimize` once every candidate has been tried."""
        pool = self._pool
        if pool.is_listed and pool.keys:
            ending = None if state == TrialState.FAIL else trial.number
            history = self._grid.history(study, ending=ending)
            if next(history.untried(pool, np.arange(len(pool.keys))), None) is None:
                with suppress(RuntimeError):  # Outside `optimize`, there is nothing to stop.
                    study.stop()

    def _propose(self, source: "_GridSource", number: int) -> Key:
        for _ in range(1 if self._pool.is_listed else _REFRESHES):
            if (row := choose(source, number)) is not None:
                return self._pool.keys[row]
        raise InputError("every candidate within the budget has been tried or is running")


class _Known:
    """The user's functions, each of which is asked only once about a candidate."""

    def __init__(self, grid: Grid, **functions: Callable[[Params], Any] | None) -> None:
        self.grid = grid
        self.functions = {name: function for name, function in functions.items() if function}
        self._answers: dict[str, dict[Key, Any]] = {name: {} for name in self.functions}

    def ask(self, name: str, key: Key) -> Any:
        return self.functions[name](self.grid.params(key))

    def of(self, name: str, keys: Sequence[Key]) -> Array:
        answers = self._answers[name]
        answers |= {key: self.ask(name, key) for key in keys if key not in answers}
        return np.array([answers[key] for key in keys], float)


@dataclass
class _GridSource(Source):
    """The pool's candidates, for one proposal."""

    _known: _Known
    _pool: Pool
    _history: History
    _fixed: Key
    _seeks_front: bool
    _rng: Generator

    def __post_init__(self) -> None:
        costs = self._known.of("cost", self._history.keys)
        priced = np.flatnonzero(np.isfinite(costs))
        self._tried = [self._history.keys[row] for row in priced]
        self._positions = self._history.used[priced]
        self.encoding = self._known.grid.encoding
        self.costs = costs[priced, None]
        self.scores = self._history.scores[priced]

    def opening(self, focus: float) -> Array:
        """Returns the rows in random order, but with those that cost about `focus` first."""
        rows = self.varied([])
        focus = focus if self._seeks_front else _OPENING_QUANTILE
        low, high = np.quantile(self._pool.cost, np.clip([focus - 0.05, focus + 0.05], 0, 1))
        cost = self._pool.cost[rows]
        return np.asarray(rows[np.argsort((cost < low) | (cost > high), kind="stable")])

    def cost_range(self) -> CostRange:
        limit = np.array([self._pool.budget])
        return CostRange(self._pool.usual_costs[:, None], limit, [self._seeks_front])

    def varied(self, parents: Sequence[int]) -> Array:
        self._pool.refresh(np.array([self._tried[row] for row in parents]), self._fixed, self._rng)
        return self._rng.permutation(len(self._pool.keys))

    def points(self, rows: Array) -> Points:
        cost = np.concatenate([self.costs, self._pool.cost[rows, None]])
        features = np.empty((len(cost), 0))
        if "features" in self._known.functions:
            features = self._known.of("features", self._tried + self._keys(rows))
        positions = np.concatenate([self._positions, self._pool.positions[rows]])
        return Points(positions, cost, features, log_cost(cost)[:, 0])

    def seconds(self, rows: Array) -> Array | float:
        is_given = "seconds" in self._known.functions
        return self._known.of("seconds", self._keys(rows)) if is_given else 1.0

    def shortlist(self, rows: Array) -> Array:
        # If nothing that fits agrees with what was enqueued, the user's choice still stands.
        is_free = np.equal(self._fixed, UNUSED)
        agrees = ((self._pool.positions[rows] == self._fixed) | is_free).all(1)
        untried = self._history.untried(self._pool, rows[np.argsort(~agrees, kind="stable")])
        size = _SHORTLIST if "prior" in self._known.functions and is_free.all() else 1
        return np.array(list(islice(untried, size)), int)

    def costly_priors(self, rows: Array) -> Array:
        return self._known.of("prior", self._tried + self._keys(rows))

    def _keys(self, rows: Array) -> list[Key]:
        return [self._pool.keys[row] for row in rows]
