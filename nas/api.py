"""The Python entry points. They check their options first, and only then import PyTorch."""

import os
from pathlib import Path
from typing import Any

from nas.budgets.units import parse_duration, parse_shape
from nas.runs.run import Run, open_run
from nas.study.progress import Progress
from nas.study.settings import (
    Settings,
    check_range,
    check_seed,
    read_study_file,
    resolve,
)
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape

PathLike = str | os.PathLike[str]


def search(study: PathLike | None = None, *, quiet: bool = False, **options: Any) -> Run:
    """Runs or resumes a search.

    The options are those of `nas search`: space, budget, data, time, minimize, sampler, trials,
    input, classes, decisions, device, seed and out. They override those of a `study` file.
    """
    settings = _settings(study, options)
    with Progress(quiet) as progress:
        progress.introduce_data(settings.data)
        from nas.study.searching import run_search

        run_search(settings, progress)
    return open_run(settings.out)


def plan(study: PathLike | None = None, *, quiet: bool = False, **options: Any) -> dict[str, Any]:
    """What `search` would do with the same options. Nothing is written."""
    settings = _settings(study, options)
    with Progress(quiet) as progress:
        progress.introduce_data(settings.data)
        from nas.study.searching import preview_search

        return preview_search(settings, progress)


def train(
    source: PathLike | Run,
    *,
    pick: str | int | None = None,
    data: Any = None,
    time: str | float | None = None,
    epochs: int | None = None,
    input: str | Shape | None = None,
    device: str = "auto",
    seed: int | None = None,
    out: PathLike | None = None,
    quiet: bool = False,
) -> Run:
    """Trains one network, into a run of its own: a run's pick, a reference, or a network file."""
    if time is not None and epochs is not None:
        raise InputError("give --time or --epochs, not both")
    check_range("epochs", epochs, 1, 100_000)
    check_seed(seed or 0)
    seconds = None if time is None else parse_duration(time)
    shape = None if input is None else parse_shape(input)
    with Progress(quiet) as progress:
        from nas.study.training import Request, run_training

        origin = source.path if isinstance(source, Run) else source
        folder = None if out is None else Path(out)
        request = Request(origin, pick, data, seconds, epochs, shape, device, seed, folder)
        return open_run(run_training(request, progress))


def _settings(study: PathLike | None, options: dict[str, Any]) -> Settings:
    given = {name: value for name, value in options.items() if value is not None}
    return resolve(**(read_study_file(study) if study else {}) | given)
