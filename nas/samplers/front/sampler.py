"""`FrontSampler`, for any Optuna study."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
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

from nas.samplers.front.encoding import UNUSED, Array, Encoding, Points, log_cost
from nas.samplers.front.gain import MIN_RESULTS, Aim, ranked
from nas.samplers.front.pool import Key, Pool
from nas.samplers.front.trials import Grid, History, Params
from search_spaces.errors import InputError

_SHORTLIST = 32  # candidates whose prior is asked for, in one proposal
_LEADERS = 12
_QUANTILES = np.linspace(0.1, 1, 24)  # of the costs within the budget, at which the front counts
_FOCUS = 0.25  # each proposal cares most for a stretch of the front this wide
_TILT = 0.6  # cheap candidates count under every ceiling, and would otherwise take most trials
_GOLDEN = 0.618  # steps of it never land near where they have just been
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
        self._space, self._grid = dict(space), Grid(space)
        self._encoding = Encoding(list(self._grid.options.values()))
        self._seed = np.random.SeedSequence(seed).generate_state(2).tolist()
        self._others = RandomSampler(seed)
        self._cost = _Known(self._grid, cost)
        self._features, self._prior, self._seconds = (
            _Known(self._grid, one) if one else None for one in (features, prior, seconds)
        )
        self._pool = Pool([*map(len, self._grid.options.values())], self._cost.anew, budget)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self._space

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> Params:
        rng, grid = np.random.default_rng([*self._seed, trial.number]), self._grid
        with _PROPOSING:
            if not self._pool.keys:
                self._pool.open(rng)
            history = grid.history(study, asking=trial.number)
            while True:
                key = self._propose(history, self._focus(study, trial), grid.given(trial), rng)
                grid.claim(study, trial, key)
                # Another process may have claimed it meanwhile.
                if key not in (history := grid.history(study, asking=trial.number)).keys:
                    return grid.params(key)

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
                with suppress(RuntimeError):  # outside `optimize`, there is nothing to stop
                    study.stop()

    def _focus(self, study: Study, trial: FrozenTrial) -> float | None:
        """The quantile of cost that this proposal cares most for, if the study seeks a front."""
        return (
            0.1 + 0.9 * ((trial.number + 0.7) * _GOLDEN % 1) if len(study.directions) > 1 else None
        )

    def _propose(self, history: History, focus: float | None, fixed: Key, rng: Generator) -> Key:
        pool, aim = self._pool, self._aim(focus)
        priced = np.flatnonzero(np.isfinite(self._cost.of(history.keys)))
        known, scores = [history.keys[at] for at in priced], history.scores[priced]
        cost = self._cost.of(known)
        is_starting = np.isfinite(scores).sum() < MIN_RESULTS

        def best_first(rows: Array, prior: Array | None = None) -> Array:
            keys = [pool.keys[row] for row in rows] if self._features or self._seconds else []
            costs, count = np.append(cost, pool.cost[rows]), len(known)
            both = Points(
                np.concatenate([history.used[priced], pool.positions[rows]]),
                costs,
                self._features.of(known + keys) if self._features else np.empty((len(costs), 0)),
                log_cost(costs) if prior is None else prior,
            )
            tried, fresh = map(both.take, np.split(np.arange(len(costs)), [count]))
            seconds = self._seconds.of(keys) if self._seconds else 1.0
            return np.asarray(rows[ranked(self._encoding, tried, scores, fresh, aim, seconds)])

        for _ in range(1 if pool.is_listed else _REFRESHES):
            pool.refresh(np.array([known[at] for at in _leaders(cost, scores, aim)]), fixed, rng)
            rows = rng.permutation(len(pool.keys))
            order = self._around(focus or 0.8, rows) if is_starting else best_first(rows)
            # If nothing that fits agrees with what was enqueued, the user's choice still stands.
            agrees = ((pool.positions[order] == fixed) | np.equal(fixed, UNUSED)).all(1)
            untried = history.untried(pool, order[np.argsort(~agrees, kind="stable")])
            wanted = _SHORTLIST if self._prior and max(fixed) == UNUSED else 1
            if shortlist := list(islice(untried, wanted)):
                break
        else:
            raise InputError("every candidate within the budget has been tried or is running")
        if self._prior is None or len(shortlist) == 1:
            return pool.keys[shortlist[0]]
        prior = self._prior.of(known + [pool.keys[row] for row in shortlist])
        prior = np.where(np.isfinite(prior), prior, min(prior[np.isfinite(prior)], default=0))
        if is_starting:
            return pool.keys[shortlist[prior[len(known) :].argmax()]]
        return pool.keys[int(best_first(np.array(shortlist), prior)[0])]

    def _aim(self, focus: float | None) -> Aim:
        if focus is None:
            return Aim(np.array([self._pool.budget]), np.ones(1))
        ceilings = np.quantile(self._pool.usual_costs, _QUANTILES)
        ceilings[-1] = self._pool.budget
        return Aim(
            ceilings, _QUANTILES**_TILT * np.exp(-0.5 * ((_QUANTILES - focus) / _FOCUS) ** 2)
        )

    def _around(self, quantile: float, rows: Array) -> Array:
        """The rows in their order, but for those of about this cost, which come first."""
        low, high = np.quantile(self._pool.cost, np.clip([quantile - 0.05, quantile + 0.05], 0, 1))
        cost = self._pool.cost[rows]
        return np.asarray(rows[np.argsort((cost < low) | (cost > high), kind="stable")])


class _Known:
    """One of the user's functions, asked once about each candidate."""

    def __init__(self, grid: Grid, function: Callable[[Params], Any]) -> None:
        self._grid, self._function = grid, function
        self._values: dict[Key, Any] = {}

    def anew(self, key: Key) -> Any:
        return self._function(self._grid.params(key))

    def of(self, keys: Sequence[Key]) -> Array:
        self._values |= {key: self.anew(key) for key in keys if key not in self._values}
        return np.array([self._values[key] for key in keys], float)


def _leaders(cost: Array, scores: Array, aim: Aim) -> list[int]:
    """The best trials under the ceiling that matters most now."""
    under = np.flatnonzero(np.isfinite(scores) & (cost <= aim.ceilings[aim.weights.argmax()]))
    return list(under[np.argsort(-scores[under])][: min(_LEADERS, 1 + len(under) // 5)])
