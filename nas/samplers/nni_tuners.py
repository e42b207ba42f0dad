"""Proposals from NNI's tuners, which are told the history anew each time."""

import logging
import random
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from itertools import count
from typing import Any
from warnings import catch_warnings

from nas.samplers.suggesting import START_UP, LibrarySampler, Positions, Problem
from search_spaces.user_code import needing_extra


def tuner_modules() -> tuple[Any, Any]:
    # NNI binds its log to whatever stdout is while it is imported.
    with needing_extra("nni"), redirect_stdout(sys.stderr), catch_warnings(action="ignore"):
        from nni.algorithms.hpo import evolution_tuner, tpe_tuner
    logging.getLogger("nni").setLevel(logging.WARNING)
    return tpe_tuner, evolution_tuner


class NniTpe(LibrarySampler):
    def __init__(self) -> None:
        self._module = tuner_modules()[0]

    def suggest(self, problem: Problem, rng: random.Random) -> Iterator[Positions]:
        tuner = self._module.TpeTuner("maximize", rng.getrandbits(31), {"n_startup_jobs": 0})
        tuner.update_search_space(_search_space(problem))
        tuner.import_data([{"parameter": at, "value": lead} for at, _, lead in problem.results])
        return map(tuner.generate_parameters, count())


class NniEvolution(LibrarySampler):
    def __init__(self) -> None:
        self._module = tuner_modules()[1]

    def suggest(self, problem: Problem, rng: random.Random) -> Iterator[Positions]:
        """This tuner ignores imported data, so it is handed the fittest as its population."""
        fittest = sorted(problem.results, key=lambda result: -result.lead)[:START_UP]
        while True:
            tuner = self._module.EvolutionTuner("maximize", START_UP)
            tuner.update_search_space(_search_space(problem))
            tuner.random_state.seed(rng.getrandbits(31))
            tuner.population = [
                self._module.Individual(
                    {name: {"_index": at, "_value": at} for name, at in positions.items()},
                    result=lead,
                )
                for positions, _, lead in fittest
            ]
            global_state = random.getstate()
            random.seed(rng.getrandbits(31))  # The tuner also draws from the global generator.
            try:
                child = tuner.generate_parameters(0)
            finally:
                random.setstate(global_state)
            yield child


def _search_space(problem: Problem) -> dict[str, Any]:
    return {
        name: {"_type": "choice", "_value": list(range(len(options)))}
        for name, options in problem.decisions.items()
    }
