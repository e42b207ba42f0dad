"""Proposals from Optuna's samplers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from random import Random
from warnings import catch_warnings

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, GPSampler, NSGAIISampler, TPESampler
from optuna.study import StudyDirection

from nas.samplers.suggesting import START_UP, LibrarySampler, Positions, Problem
from search_spaces.graph.costs import Costs


@contextmanager
def quiet() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


def _empty_study(metrics: Sequence[str], sampler: BaseSampler | None = None) -> optuna.Study:
    with quiet():
        directions = [StudyDirection.MAXIMIZE] + [StudyDirection.MINIMIZE] * len(metrics)
        return optuna.create_study(directions=directions, sampler=sampler)


def _values(accuracy: float, costs: Costs, metrics: Sequence[str]) -> list[float]:
    return [accuracy, *(getattr(costs, metric) for metric in metrics)]


class OptunaSampler(LibrarySampler):
    """One of Optuna's samplers, with accuracy and each cost as objectives."""

    def __init__(self, name: str) -> None:
        self._name = name

    def suggest(self, problem: Problem, rng: Random) -> Iterator[Positions]:
        # Numbers are given as ranges, so that the sampler knows that a width of 0.5 is near 0.53.
        distributions: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(range(len(options)))
            if isinstance(options[0], str | bool)
            else IntDistribution(0, len(options) - 1)
            for name, options in problem.decisions.items()
        }
        study = _empty_study(problem.metrics, self._engine(rng.getrandbits(32)))
        study.add_trials(
            optuna.trial.create_trial(
                params=positions,
                distributions=distributions,
                values=_values(outcome.value, outcome.costs, problem.metrics),
                system_attrs={"NSGAIISampler:generation": number // START_UP},
            )
            for number, (positions, outcome, _) in enumerate(problem.results)
        )
        while True:
            with quiet():
                positions = study.ask(distributions).params
            yield positions

    def _engine(self, seed: int) -> BaseSampler:
        with catch_warnings(action="ignore", category=ExperimentalWarning):
            if self._name == "nsga2":
                return NSGAIISampler(population_size=START_UP, seed=seed)
            if self._name == "gp":
                return GPSampler(n_startup_trials=0, seed=seed)
            return TPESampler(n_startup_trials=0, seed=seed, multivariate=True, constant_liar=False)
