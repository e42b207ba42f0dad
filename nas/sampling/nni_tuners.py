"""Proposals from NNI's tuners, which are told the history anew each time."""

import logging
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from statistics import fmean
from typing import Any
from warnings import catch_warnings

from nas.sampling.drawing import completed
from nas.sampling.history import Outcome
from search_spaces.spaces.space import Choices, Space
from search_spaces.user_code import needing_extra

_POPULATION = 8


def tuner_modules() -> tuple[Any, Any]:
    # On import, NNI binds its log to stdout as it then is.
    with needing_extra("nni"), redirect_stdout(sys.stderr), catch_warnings(action="ignore"):
        from nni.algorithms.hpo import evolution_tuner, tpe_tuner
    logging.getLogger("nni").setLevel(logging.WARNING)
    return tpe_tuner, evolution_tuner


def nni_proposals(
    sampler: str, space: Space, history: Sequence[Outcome], rng: random.Random
) -> Iterator[Choices]:
    """They have one objective: by how much a network beats the others of its size."""
    names = [name for name in space.decisions if any(name in one.choices for one in history)]
    tiers = {one.tier for one in history}
    usual = {tier: fmean(one.value for one in history if one.tier == tier) for tier in tiers}
    known = []
    for one in history:
        choices = completed(space, one.choices, rng)
        positions = {name: space.decisions[name].index(choices[name]) for name in names}
        known.append((positions, one.value - usual[one.tier]))
    table = {k: {"_type": "choice", "_value": [*range(len(space.decisions[k]))]} for k in names}
    ask = _ask_tpe if sampler == "nni-tpe" else _ask_evolution
    while True:
        positions = ask(table, known, rng.getrandbits(31))
        yield completed(
            space, {name: space.decisions[name][positions[name]] for name in names}, rng
        )


_Known = list[tuple[dict[str, int], float]]


def _ask_tpe(table: dict[str, Any], known: _Known, seed: int) -> Any:
    tuner = tuner_modules()[0].TpeTuner("maximize", seed, {"n_startup_jobs": 0})
    tuner.update_search_space(table)
    tuner.import_data([{"parameter": positions, "value": value} for positions, value in known])
    return tuner.generate_parameters(0)


def _ask_evolution(table: dict[str, Any], known: _Known, seed: int) -> Any:
    """This tuner ignores imported data, so it is handed the fittest as its population."""
    module = tuner_modules()[1]
    tuner = module.EvolutionTuner("maximize", _POPULATION)
    tuner.update_search_space(table)
    tuner.random_state.seed(seed)
    tuner.population = [
        module.Individual({k: {"_index": at, "_value": at} for k, at in one.items()}, result=value)
        for one, value in sorted(known, key=lambda pair: -pair[1])[:_POPULATION]
    ]
    callers = random.getstate()
    random.seed(seed)  # it also draws from the global generator
    try:
        return tuner.generate_parameters(0)
    finally:
        random.setstate(callers)
