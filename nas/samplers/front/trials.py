"""Optuna's distributions as a grid, and a study's trials as places on it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import nan
from typing import Any, NamedTuple

import numpy as np
from optuna import Study
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from nas.samplers.front.encoding import UNUSED, Array, Encoding
from nas.samplers.front.pool import Key, Pool
from search_spaces.errors import InputError

Params = dict[str, Any]

_PROPOSAL = "FrontSampler:positions"
_MAX_STEPS = 256  # a finer range is searched on a grid of this many values


class History(NamedTuple):
    keys: list[Key]
    used: Array  # the same, with the decisions that a trial did not read marked
    scores: Array  # higher is better; NaN for a trial that has none

    def untried(self, pool: Pool, rows: Array) -> Iterator[int]:
        """Yields the rows that differ from every trial in some decision which that trial read."""
        tried = set(self.keys)
        partial = self.used[(self.used == UNUSED).any(1)]
        for row in rows.tolist():
            if pool.keys[row] not in tried:
                agrees = (partial == pool.positions[row]) | (partial == UNUSED)
                if not agrees.all(1).any():
                    yield row


class Grid:
    def __init__(self, space: Mapping[str, BaseDistribution]) -> None:
        self.options = {name: _options(name, values) for name, values in space.items()}
        self.encoding = Encoding(list(self.options.values()))
        self._finished: dict[int, tuple[FrozenTrial, tuple[Key, Key] | None]] = {}

    def params(self, key: Key) -> Params:
        return {name: self.options[name][at] for name, at in zip(self.options, key, strict=True)}

    def given(self, trial: FrozenTrial, withheld: Params) -> Key:
        """Returns what the trial has asked for so far, was enqueued with, or will be given."""
        params = withheld | trial.system_attrs.get("fixed_params", {}) | trial.params
        return tuple(
            _position(params[name], options) if name in params else UNUSED
            for name, options in self.options.items()
        )

    def claim(self, study: Study, trial: FrozenTrial, key: Key) -> None:
        """Records a proposal, so that other workers avoid it even before its params are asked."""
        # Optuna has no public way for a sampler to write to a trial. Its own samplers do this.
        study._storage.set_trial_system_attr(trial._trial_id, _PROPOSAL, list(key))

    def history(
        self, study: Study, asking: int | None = None, ending: int | None = None
    ) -> History:
        """Returns all trials but the one that is `asking`. The `ending` one counts as complete."""
        sign = 1 if study.directions[0] == StudyDirection.MAXIMIZE else -1
        keys, used, scores = [], [], []
        # Under Hyperband, `study.get_trials` would give only one bracket.
        for trial in study._storage.get_all_trials(study._study_id, deepcopy=False):
            # The whole trial is compared, because a sampler may be reused for another study.
            remembered, place = self._finished.get(trial.number, (None, None))
            if remembered is not trial and remembered != trial:
                place = self._keys(trial, trial.number == ending)
                if trial.state.is_finished():
                    self._finished[trial.number] = trial, place
            if place and trial.number != asking:
                keys.append(place[0])
                used.append(place[1])
                scores.append(sign * trial.values[0] if trial.state == TrialState.COMPLETE else nan)
        positions = np.array(used, np.int16).reshape(-1, len(self.options))
        return History(keys, positions, np.array(scores))

    def _keys(self, trial: FrozenTrial, is_ending: bool) -> tuple[Key, Key] | None:
        given = self.given(trial, {})
        proposed = trial.system_attrs.get(_PROPOSAL, ())
        if len(proposed) != len(given):
            if max(given) == UNUSED:
                return None
            proposed = [0] * len(given)
        key = tuple(
            min(filler, len(options) - 1) if at == UNUSED else at
            for at, filler, options in zip(given, proposed, self.options.values(), strict=True)
        )
        has_asked_all = is_ending or trial.state in (TrialState.COMPLETE, TrialState.PRUNED)
        return key, given if has_asked_all and max(given) != UNUSED else key


def _options(name: str, distribution: BaseDistribution) -> list[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    if not isinstance(distribution, IntDistribution | FloatDistribution):
        raise InputError(f"{name!r} must be an Optuna distribution, not {distribution!r}")
    low, high, step = distribution.low, distribution.high, distribution.step
    values = (np.geomspace if distribution.log else np.linspace)(low, high, _MAX_STEPS)
    values = np.clip(low + step * np.round((values - low) / step) if step else values, low, high)
    return list(np.unique(values).astype(type(low)).tolist())


def _position(value: Any, options: list[Any]) -> int:
    """Returns the position of the value or the nearest number, as trials may be from elsewhere."""
    with suppress(ValueError):
        return options.index(value)
    with suppress(TypeError):
        return min(range(len(options)), key=lambda at: abs(options[at] - value))
    return UNUSED
