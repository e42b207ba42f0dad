"""The front sampler as a search runs it, on the candidates of a `Domain`."""

from collections.abc import Sequence
from random import Random
from typing import Generic

import numpy as np

from nas.samplers.base import Domain, Offer, T
from nas.samplers.front.encoding import UNUSED, Array, Encoding, Points
from nas.samplers.front.strategy import CostRange, Source, choose
from nas.samplers.history import Outcome

_FRESH_SHARE = 0.4  # of a pool, beside variations of the best so far; chosen by hand


class FrontSearch:
    def choose(self, domain: Domain[T], history: Sequence[Outcome], rng: Random) -> T | None:
        source = _DomainSource(domain, history, rng)
        row = choose(source, number=len(history))
        return None if row is None else source.pool[row].candidate


class _DomainSource(Source, Generic[T]):
    def __init__(self, domain: Domain[T], history: Sequence[Outcome], rng: Random) -> None:
        self._domain, self._history, self._rng = domain, history, rng
        self.pool: list[Offer[T]] = []
        self.encoding = Encoding(list(domain.decisions.values()))
        self.costs = self._costs(history)
        self.scores = np.array([outcome.value for outcome in history])
        self.min_results = max(Source.min_results, domain.tiers)

    def opening(self, focus: float) -> Array:
        self.pool = self._domain.sample(1, self._rng)
        return np.arange(len(self.pool))

    def cost_range(self) -> CostRange:
        self.pool = self._domain.sample(_FRESH_SHARE, self._rng)
        # The sample may be small, so the trials of its tiers count too.
        sample = [offer.outcome for offer in self.pool]
        tiers = {outcome.tier for outcome in sample or self._history}
        costs = self._costs(sample + [trial for trial in self._history if trial.tier in tiers])
        # Tiers that take turns already sweep the first cost, and only each one's best trains on.
        is_swept = [len(tiers) > 1] + [True] * (costs.shape[1] - 1)
        return CostRange(costs, costs.max(0), is_swept)

    def varied(self, parents: Sequence[int]) -> Array:
        choices = [self._history[row].choices for row in parents]
        self.pool += self._domain.variations(choices, 1 - _FRESH_SHARE, self._rng)
        return np.arange(len(self.pool))

    def points(self, rows: Array) -> Points:
        outcomes = self._outcomes(rows)
        positions = [
            [
                options.index(outcome.choices[name]) if name in outcome.choices else UNUSED
                for name, options in self._domain.decisions.items()
            ]
            for outcome in outcomes
        ]
        return Points(
            np.array(positions, int),
            self._costs(outcomes),
            np.array([outcome.features for outcome in outcomes]),
            np.array([outcome.heuristic for outcome in outcomes]),
        )

    def seconds(self, rows: Array) -> Array:
        return np.array([self.pool[row].seconds for row in rows])

    def shortlist(self, rows: Array) -> Array:
        return rows[: self._domain.shortlist_size(len(rows))]

    def costly_priors(self, rows: Array) -> Array:
        for row in rows:
            self.pool[row] = self._domain.scored(self.pool[row])
        return np.array([outcome.prior for outcome in self._outcomes(rows)])

    def _outcomes(self, rows: Array) -> list[Outcome]:
        return [*self._history, *(self.pool[row].outcome for row in rows)]

    def _costs(self, outcomes: Sequence[Outcome]) -> Array:
        metrics = self._domain.metrics
        costs = [getattr(outcome.costs, metric) for outcome in outcomes for metric in metrics]
        return np.array(costs, float).reshape(-1, len(metrics))
