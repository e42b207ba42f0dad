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
from nas.samplers.history import Outcome
from nas.samplers.random_choices import draw
from search_spaces.graph.costs import Costs
from search_spaces.spaces.space import Choices, Option, Space

START_UP = 8  # trials before a sampler has anything to learn from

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
    """For analysis: each trained candidate's choices, with its validation accuracy and costs."""
    study = _empty_study(metrics)
    study.add_trials(
        optuna.trial.create_trial(
            params=one.choices,
            distributions={name: CategoricalDistribution(decisions[name]) for name in one.choices},
            values=_values(one.merit, one.costs, metrics),
            user_attrs={"id": one.id, "fingerprint": one.fingerprint},
        )
        for one in candidates
        if one.merit is not None
    )
    return study


def optuna_proposals(
    sampler: str, space: Space, history: Sequence[Outcome], metrics: Sequence[str], rng: Random
) -> Iterator[Choices]:
    """Endless choices from one of Optuna's samplers, not yet fitted to any limit."""
    # Samplers see positions, so that they know that a width of 0.5 is near one of 0.53.
    distributions = {name: _positions(options) for name, options in space.decisions.items()}
    study = _empty_study(metrics, _engine(sampler, rng.getrandbits(32)))
    for number, one in enumerate(history):
        # Unused decisions are filled at random: they then carry no signal, yet can be crossed.
        choices = draw(space, rng) | one.choices
        study.add_trial(
            optuna.trial.create_trial(
                params={name: space.decisions[name].index(choices[name]) for name in distributions},
                distributions=distributions,
                values=_values(one.value, one.costs, metrics),
                system_attrs={"NSGAIISampler:generation": number // START_UP},
            )
        )
    while True:
        with quiet():
            positions = study.ask(distributions).params
        yield {name: space.decisions[name][at] for name, at in positions.items()}


def _engine(sampler: str, seed: int) -> BaseSampler:
    with catch_warnings(action="ignore", category=ExperimentalWarning):
        match sampler:
            case "tpe":
                return TPESampler(
                    n_startup_trials=0, seed=seed, multivariate=True, constant_liar=False
                )
            case "nsga2":
                return NSGAIISampler(population_size=START_UP, seed=seed)
            case _:
                return GPSampler(n_startup_trials=0, seed=seed)


def _positions(options: Sequence[Option]) -> BaseDistribution:
    if isinstance(options[0], str | bool):
        return CategoricalDistribution(range(len(options)))
    return IntDistribution(0, len(options) - 1)
