"""The Optuna study, rebuilt from the record, and proposals from its samplers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from random import Random
from warnings import catch_warnings

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, GPSampler, NSGAIISampler, TPESampler
from optuna.study import StudyDirection

from nas.runs.record import Candidate
from nas.samplers.suggesting import START_UP, LibrarySampler, Positions, Problem
from search_spaces.graph.costs import Costs
from search_spaces.spaces.space import Option

Options = Mapping[str, Sequence[Option]]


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


def results_study(
    candidates: Sequence[Candidate], decisions: Options, metrics: Sequence[str]
) -> optuna.Study:
    """Returns a study of each trained candidate's choices, validation accuracy and costs."""
    study = _empty_study(metrics)
    study.add_trials(
        optuna.trial.create_trial(
            params=candidate.choices,
            distributions={
                name: CategoricalDistribution(decisions[name]) for name in candidate.choices
            },
            values=_values(candidate.merit, candidate.costs, metrics),
            user_attrs={"id": candidate.id, "fingerprint": candidate.fingerprint},
        )
        for candidate in candidates
        if candidate.merit is not None
    )
    return study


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
