"""Samplers that suggest choices, which the domain then turns into the nearest candidate."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, islice
from math import isnan
from random import Random
from statistics import fmean
from typing import NamedTuple

from nas.samplers.base import Domain, T
from nas.samplers.front.search import FrontSearch
from nas.samplers.history import Outcome
from search_spaces.spaces.random_choices import filled_in
from search_spaces.spaces.space import Choices, Option

# Both were chosen by hand.
START_UP = 8  # results before a library's sampler is asked; also the size of a population
_ASKS = 8  # suggestions that are taken from a sampler while it repeats tried candidates

Positions = dict[str, int]  # of each choice among its decision's options


class Result(NamedTuple):
    positions: Positions
    outcome: Outcome
    lead: float  # over the mean value of its tier, for samplers that take only one objective


class Problem(NamedTuple):
    decisions: Mapping[str, Sequence[Option]]  # those that some result used
    metrics: Sequence[str]
    results: list[Result]


class RandomSampler:
    def choose(self, domain: Domain[T], history: Sequence[Outcome], rng: Random) -> T | None:
        decisions = domain.decisions.items()
        draws = ({name: rng.choice(options) for name, options in decisions} for _ in count())
        return _first_untried(domain, draws, rng)


class LibrarySampler(ABC):
    """The base of another library's sampler, which is told the whole history at every call."""

    @abstractmethod
    def suggest(self, problem: Problem, rng: Random) -> Iterator[Positions]:
        """Yields the library's suggestions, for as long as they are asked for."""

    def choose(self, domain: Domain[T], history: Sequence[Outcome], rng: Random) -> T | None:
        finished = [outcome for outcome in history if not isnan(outcome.value)]
        used = {name for outcome in finished for name in outcome.choices}
        decisions = {name: options for name, options in domain.decisions.items() if name in used}
        if len(finished) < START_UP or not decisions:
            return FrontSearch().choose(domain, [], rng)
        tiers = {outcome.tier for outcome in finished}
        means = {
            tier: fmean(trial.value for trial in finished if trial.tier == tier) for tier in tiers
        }
        results = []
        for outcome in finished:
            choices = filled_in(decisions, outcome.choices, rng)
            positions = {name: options.index(choices[name]) for name, options in decisions.items()}
            results.append(Result(positions, outcome, outcome.value - means[outcome.tier]))
        suggestions = (
            {name: options[positions[name]] for name, options in decisions.items()}
            for positions in self.suggest(Problem(decisions, domain.metrics, results), rng)
        )
        return _first_untried(domain, suggestions, rng)


def _first_untried(domain: Domain[T], suggestions: Iterable[Choices], rng: Random) -> T | None:
    for choices in islice(suggestions, _ASKS):
        candidate = domain.nearest(filled_in(domain.decisions, choices, rng), rng)
        if candidate is not None:
            return candidate
    logging.getLogger(__name__).info("The sampler only repeats itself; choosing as at the start.")
    return FrontSearch().choose(domain, [], rng)
