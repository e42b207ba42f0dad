"""Proposals from NNI's tuners, which are told the history anew each time."""

import logging
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from typing import Any
from warnings import catch_warnings

from nas.samplers.history import Known, Outcome, single_objective
from nas.samplers.random_choices import completed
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
    sizes, known = single_objective(space, history, rng)
    table = {name: {"_type": "choice", "_value": [*range(size)]} for name, size in sizes.items()}
    ask = _ask_tpe if sampler == "nni-tpe" else _ask_evolution
    while True:
        positions = ask(table, known, rng.getrandbits(31))
        yield completed(
            space, {name: space.decisions[name][positions[name]] for name in sizes}, rng
        )


def _ask_tpe(table: dict[str, Any], known: Known, seed: int) -> Any:
    tuner = tuner_modules()[0].TpeTuner("maximize", seed, {"n_startup_jobs": 0})
    tuner.update_search_space(table)
    tuner.import_data([{"parameter": positions, "value": value} for positions, value in known])
    return tuner.generate_parameters(0)


def _ask_evolution(table: dict[str, Any], known: Known, seed: int) -> Any:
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
