"""Proposals from Ray Tune's searchers, which are told the history anew each time."""

from collections.abc import Iterator
from contextlib import redirect_stdout
from io import StringIO
from itertools import count
from random import Random
from typing import Any
from warnings import catch_warnings

from nas.samplers.optuna_study import quiet
from nas.samplers.suggesting import LibrarySampler, Positions, Problem
from nas.workers.ray_session import import_ray
from search_spaces.errors import InputError

_METRIC = "lead"
_SEEDS = ("seed", "random_state", "random_state_seed")  # Each searcher takes one of these.

_Told = list[tuple[dict[str, float], float]]  # each point, with its lead


def check_searcher(name: str) -> None:
    """Refuses a searcher whose library is missing. Ray is imported, but not started."""
    if name != "random":
        _searcher(name, {"x": 2}, [], seed=0)


class TuneSampler(LibrarySampler):
    def __init__(self, name: str) -> None:
        check_searcher(name)
        self._name = name

    def suggest(self, problem: Problem, rng: Random) -> Iterator[Positions]:
        # Searchers read a slash or a dot in a name as nesting, and some take only real numbers.
        keys = {name: f"x{number}" for number, name in enumerate(problem.decisions)}
        sizes = {keys[name]: len(options) for name, options in problem.decisions.items()}
        # Each point is moved off its option's middle, as some refuse to be told of a point twice.
        told = [
            ({keys[name]: at + rng.uniform(0.4, 0.6) for name, at in positions.items()}, lead)
            for positions, _, lead in problem.results
        ]
        for point in _suggestions(self._name, sizes, told, rng.getrandbits(31)):
            yield {name: min(int(point[key]), sizes[key] - 1) for name, key in keys.items()}


def _suggestions(name: str, ranges: dict[str, int], told: _Told, seed: int) -> Iterator[Any]:
    if name == "random":  # Tune has no `Searcher` for this; its ranges draw by themselves.
        state = import_ray("numpy.random").default_rng(seed)
        while True:
            yield {key: span.sample(random_state=state) for key, span in _domains(ranges).items()}
    searcher = _searcher(name, ranges, told, seed)
    for number in count(len(told)):
        with quiet(), catch_warnings(action="ignore"), redirect_stdout(StringIO()):
            point = searcher.suggest(str(number))
        if not isinstance(point, dict):
            return
        yield point


def _domains(ranges: dict[str, int]) -> dict[str, Any]:
    return {key: import_ray("ray.tune").uniform(0, size) for key, size in ranges.items()}


def _searcher(name: str, ranges: dict[str, int], told: _Told, seed: int) -> Any:
    """Every searcher can be made to suggest given points, though few can be told of results."""
    options = dict.fromkeys(_SEEDS, seed) | {"random_search_steps": 0, "skip_duplicate": False}
    with quiet(), catch_warnings(action="ignore"), redirect_stdout(StringIO()):
        try:
            searcher = import_ray("ray.tune.search").create_searcher(
                name, points_to_evaluate=[point for point, _ in told] or None, **options
            )
        except (AssertionError, ImportError) as error:
            reason = " ".join(str(error).split())
            raise InputError(f"--sampler ray:{name} needs a library: {reason}") from None
        searcher.set_search_properties(_METRIC, "max", _domains(ranges))
        for number, (_, lead) in enumerate(told):
            config = searcher.suggest(str(number))
            result = {_METRIC: lead, "config": config, "training_iteration": 1}
            searcher.on_trial_complete(str(number), result)
    return searcher
