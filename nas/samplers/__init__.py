"""Samplers choose which candidate to try next. `SAMPLERS` lists them by their `--sampler` name."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from search_spaces.errors import InputError

if TYPE_CHECKING:
    from nas.samplers.base import Sampler


def _lazy(module: str, factory: str, *arguments: str) -> Callable[[], "Sampler"]:
    """Defers the import, because the command line reads the names before it needs any library."""
    return lambda: getattr(import_module(f"{__name__}.{module}"), factory)(*arguments)


SAMPLERS: dict[str, Callable[[], "Sampler"]] = {
    "front": _lazy("front.search", "FrontSearch"),
    "tpe": _lazy("optuna_study", "OptunaSampler", "tpe"),
    "nsga2": _lazy("optuna_study", "OptunaSampler", "nsga2"),
    "gp": _lazy("optuna_study", "OptunaSampler", "gp"),
    "random": _lazy("suggesting", "RandomSampler"),
    "nni-tpe": _lazy("nni_tuners", "NniTpe"),
    "nni-evolution": _lazy("nni_tuners", "NniEvolution"),
    "ray:random": _lazy("tune_searchers", "TuneSampler", "random"),
    "ray:optuna": _lazy("tune_searchers", "TuneSampler", "optuna"),
    "ray:hyperopt": _lazy("tune_searchers", "TuneSampler", "hyperopt"),
    "ray:bayesopt": _lazy("tune_searchers", "TuneSampler", "bayesopt"),
}


def open_sampler(name: str) -> "Sampler":
    """Returns the sampler. Raises `InputError` if the name is unknown or its library is missing."""
    if name not in SAMPLERS:
        raise InputError(f"there is no sampler {name!r}; choose from: {', '.join(SAMPLERS)}")
    return SAMPLERS[name]()
