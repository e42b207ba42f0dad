"""`FrontSampler`, for any Optuna study."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from math import isfinite, nan
from threading import Lock
from typing import Any

import numpy as np
from numpy.random import Generator
from optuna import Study
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from nas.sampling.front.encoding import UNUSED, Array, Encoding, Points, log_cost
from nas.sampling.front.gain import LEAST_RESULTS, Aim, ranked
from nas.sampling.front.pool import Key, Pool
from search_spaces.errors import InputError

Params = dict[str, Any]

_PROPOSAL = "FrontSampler:positions"
_MOST_STEPS = 256  # a finer range is searched on a grid of this many values
_SHORTLIST = 32  # candidates whose prior is asked for, in one proposal
_LEADERS = 12
_QUANTILES = np.linspace(0.1, 1, 24)  # of the costs within the budget, at which the front counts
_FOCUS = 0.25  # each proposal cares most for a stretch of the front this wide
_GOLDEN = 0.618  # steps of it never land near where they have just been
_REFRESHES = 20  # before a sampled space counts as used up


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
        self._options = {name: _options(name, one) for name, one in space.items()}
        self._encoding = Encoding(list(self._options.values()))
        self._seed = np.random.SeedSequence(seed).generate_state(2).tolist()
        self._others = RandomSampler(seed)
        self._cost = cache(lambda key: float(cost(self._params(key))))
        self._features = features and cache(lambda key: features(self._params(key)))
        self._prior = prior and cache(lambda key: prior(self._params(key)))
        self._seconds = seconds and cache(lambda key: seconds(self._params(key)))
        sizes = [len(options) for options in self._options.values()]
        self._pool = Pool(sizes, lambda key: float(cost(self._params(key))), budget)
        self._finished: dict[tuple[str, int], tuple[Key, Key]] = {}
        self._lock = Lock()

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self._space

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> Params:
        with self._lock:
            rng = np.random.default_rng([*self._seed, trial.number])
            if not self._pool.keys:
                self._pool.open(rng)
            key = self._propose(study, trial.number, rng)
            # Other workers can then avoid it, even before this trial has asked for its params.
            study._storage.set_trial_system_attr(trial._trial_id, _PROPOSAL, list(key))
        return self._params(key)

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
            keys, used, _ = self._history(study, ending=trial if values else None)
            if next(self._untried(np.arange(len(pool.keys)), keys, used), None) is None:
                with suppress(RuntimeError):  # outside `optimize`, there is nothing to stop
                    study.stop()

    def _propose(self, study: Study, number: int, rng: Generator) -> Key:
        pool, (keys, used, scores) = self._pool, self._history(study, asking=number)
        priced = [at for at, key in enumerate(keys) if isfinite(self._cost(key))]
        known, scores = [keys[at] for at in priced], scores[priced]
        tried = self._points(known, used[priced], np.array([*map(self._cost, known)]))
        focus = 0.1 + 0.9 * ((number + 0.7) * _GOLDEN % 1) if len(study.directions) > 1 else None
        is_starting = np.isfinite(scores).sum() < LEAST_RESULTS
        aim = self._aim(focus)

        def best_first(rows: Array, prior: Array | None = None) -> Array:
            chosen = [pool.keys[row] for row in rows] if self._features or self._seconds else []
            both = tried.then(self._points(chosen, pool.positions[rows], pool.cost[rows]))
            both = both._replace(prior=log_cost(both.cost) if prior is None else prior)
            before, fresh = (
                both.take(p) for p in np.split(np.arange(len(both.cost)), [len(known)])
            )
            seconds = np.array([*map(self._seconds, chosen)]) if self._seconds else 1.0
            return np.asarray(rows[ranked(self._encoding, before, scores, fresh, aim, seconds)])

        for _ in range(1 if pool.is_listed else _REFRESHES):
            pool.refresh(np.array([known[at] for at in _leaders(tried.cost, scores, aim)]), rng)
            rows = rng.permutation(len(pool.keys))
            order = self._around(focus or 0.8, rows) if is_starting else best_first(rows)
            if shortlist := list(islice(self._untried(order, keys, used), _SHORTLIST)):
                break
        else:
            raise InputError("every candidate within the budget has been tried or is running")
        if not self._prior:
            return pool.keys[shortlist[0]]
        listed = [pool.keys[row] for row in shortlist]
        if is_starting:
            return max(listed, key=self._prior)
        prior = np.array([*map(self._prior, known + listed)])
        return pool.keys[int(best_first(np.array(shortlist), prior)[0])]

    def _aim(self, focus: float | None) -> Aim:
        if focus is None:
            return Aim(np.array([self._pool.budget]), np.ones(1))
        ceilings = np.quantile(self._pool.usual_costs, _QUANTILES)
        ceilings[-1] = self._pool.budget
        return Aim(ceilings, np.exp(-0.5 * ((_QUANTILES - focus) / _FOCUS) ** 2))

    def _around(self, quantile: float, rows: Array) -> Array:
        """The rows in their order, but for those of about this cost, which come first."""
        low, high = np.quantile(self._pool.cost, np.clip([quantile - 0.05, quantile + 0.05], 0, 1))
        cost = self._pool.cost[rows]
        return np.asarray(rows[np.argsort((cost < low) | (cost > high), kind="stable")])

    def _untried(self, order: Array, keys: list[Key], used: Array) -> Iterator[int]:
        """A candidate repeats a trial if it agrees on every decision which that trial read."""
        tried, partial = set(keys), used[(used == UNUSED).any(1)]
        for row in order.tolist():
            if self._pool.keys[row] not in tried:
                agrees = (partial == self._pool.positions[row]) | (partial == UNUSED)
                if not agrees.all(1).any():
                    yield row

    def _history(
        self, study: Study, asking: int | None = None, ending: FrozenTrial | None = None
    ) -> tuple[list[Key], Array, Array]:
        """Each trial's key, the same with unread decisions marked, and its score."""
        sign = 1 if study.directions[0] == StudyDirection.MAXIMIZE else -1
        keys, used, scores = [], [], []
        for trial in study.get_trials(deepcopy=False):
            is_complete = trial.state == TrialState.COMPLETE
            identity = (study.study_name, trial.number)
            if not (found := self._finished.get(identity)):
                is_ending = ending is not None and trial.number == ending.number
                if trial.number == asking or not (
                    found := self._keys(trial, is_complete or is_ending)
                ):
                    continue
                if trial.state.is_finished():
                    self._finished[identity] = found
            keys.append(found[0])
            used.append(found[1])
            scores.append(sign * trial.values[0] if is_complete else nan)
        return keys, np.array(used, np.int16).reshape(-1, len(self._space)), np.array(scores)

    def _keys(self, trial: FrozenTrial, has_asked_all: bool) -> tuple[Key, Key] | None:
        params = trial.system_attrs.get("fixed_params", {}) | trial.params
        proposed = trial.system_attrs.get(_PROPOSAL, ())
        read = tuple(
            _position(params[name], options) if name in params else UNUSED
            for name, options in self._options.items()
        )
        if max(read) == UNUSED and len(proposed) != len(read):
            return None
        fillers = proposed if len(proposed) == len(read) else [0] * len(read)
        key = tuple(
            min(filler, len(options) - 1) if at == UNUSED else at
            for at, filler, options in zip(read, fillers, self._options.values(), strict=True)
        )
        return key, read if has_asked_all and max(read) != UNUSED else key

    def _points(self, keys: list[Key], positions: Array, cost: Array) -> Points:
        features = np.empty((len(cost), 0))
        if self._features:
            width = len(self._features(self._pool.keys[0]))
            features = np.array([*map(self._features, keys)], float).reshape(-1, width)
        return Points(positions, cost, features, cost)

    def _params(self, key: Key) -> Params:
        return {name: one[at] for (name, one), at in zip(self._options.items(), key, strict=True)}


def _leaders(cost: Array, scores: Array, aim: Aim) -> list[int]:
    """The best trials under the ceiling that matters most now."""
    under = np.flatnonzero(np.isfinite(scores) & (cost <= aim.ceilings[aim.weights.argmax()]))
    return list(under[np.argsort(-scores[under])][: min(_LEADERS, 1 + len(under) // 5)])


def _options(name: str, distribution: BaseDistribution) -> list[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    if not isinstance(distribution, IntDistribution | FloatDistribution):
        raise InputError(f"{name!r} must be an Optuna distribution, not {distribution!r}")
    low, high, step = distribution.low, distribution.high, distribution.step
    values = (np.geomspace if distribution.log else np.linspace)(low, high, _MOST_STEPS)
    values = np.clip(low + step * np.round((values - low) / step) if step else values, low, high)
    return list(np.unique(values).astype(type(low)).tolist())


def _position(value: Any, options: list[Any]) -> int:
    """Of the option, or else of the nearest number: a study may hold trials from elsewhere."""
    with suppress(ValueError):
        return options.index(value)
    with suppress(TypeError):
        return min(range(len(options)), key=lambda at: abs(options[at] - value))
    return UNUSED
