"""The Python entry points. They check their options first, and only then import PyTorch."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evaluators.hardware.target import FP32
from nas.budgets.units import parse_duration, parse_shape
from nas.exports.folders import check_free
from nas.naming.networks import Found, find_run, find_source, label
from nas.naming.spaces import find_space
from nas.naming.targets import TargetName
from nas.runs.run import Pick, Run, open_run
from nas.study.progress import Progress
from nas.study.settings import (
    MOST_CLASSES,
    Settings,
    check_range,
    check_seed,
    flattened,
    read_study_file,
    resolve,
)
from search_spaces.errors import InputError
from search_spaces.graph.builder import Value
from search_spaces.graph.ops import Shape
from search_spaces.references import IMAGENET
from search_spaces.spaces.custom import Ask, CustomSpace
from search_spaces.spaces.space import Space, Task

if TYPE_CHECKING:
    from search_spaces.backends.module import NetworkModule

PathLike = str | os.PathLike[str]


def search(study: PathLike | None = None, *, quiet: bool = False, **options: Any) -> Run:
    """Runs or resumes a search.

    The options are those of `nas search`: space, budget, data, time, minimize, target, sampler,
    evaluator, trials, input, classes, decisions, device, seed and out. They override those of a
    `study` file.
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
    source: Any,
    *,
    pick: str | int | None = None,
    data: Any = None,
    time: str | float | None = None,
    epochs: int | None = None,
    input: str | Shape | None = None,
    scratch: bool = False,
    target: TargetName = None,
    device: str = "auto",
    seed: int | None = None,
    out: PathLike | None = None,
    quiet: bool = False,
) -> Run:
    """Trains one network, into a run of its own. With `scratch`, any weights it has are unused."""
    if time is not None and epochs is not None:
        raise InputError("give --time or --epochs, not both")
    check_range("epochs", epochs, 1, 100_000)
    check_seed(seed or 0)
    seconds = None if time is None else parse_duration(time)
    shape = None if input is None else parse_shape(input)
    with Progress(quiet) as progress:
        from nas.study.training import Request, run_training

        folder = None if out is None else Path(out)
        request = Request(
            source, pick, data, seconds, epochs, shape, scratch, target, device, seed, folder
        )
        return open_run(run_training(request, progress))


def load(
    network: Any,
    *,
    pick: Pick = None,
    input: str | Shape | None = None,
    classes: int | None = None,
    weights: bool = True,
) -> "NetworkModule":
    """Any network as a module in eval mode, with any weights it has. It takes [0, 1] images."""
    check_range("classes", classes, 1, MOST_CLASSES)
    from search_spaces.backends.module import NetworkModule

    if (run := find_run(network)) and weights:
        if input or classes:
            raise InputError("a run's weights are for its own input and classes; use weights=False")
        return run.module(pick)
    source = find_source(network, pick, weights=weights)
    found = source.sized_for(None if input is None else parse_shape(input)).with_classes(classes)
    module = NetworkModule(found.network).eval()
    if weights and found.weights:
        module.load_state_dict(found.weights, strict=False)
    return module


def export(
    network: Any,
    out: PathLike,
    *,
    pick: Pick = None,
    input: str | Shape | None = None,
    classes: int | None = None,
    scratch: bool = False,
    precision: str | None = None,
    data: Any = None,
) -> Path:
    """Writes a run's pick, or any network, as source, weights, ONNX and a model card."""
    from nas.exports.writing import export_found

    if run := find_run(network):
        if input or classes or scratch:
            raise InputError(
                "a pick is exported as it was trained, without --input, --classes or --scratch"
            )
        return run.export(out, pick, precision, data)
    if (precision or FP32).lower() != FP32 or data is not None:
        raise InputError("only a run can be quantised, on its images; `nas train` makes one")
    check_range("classes", classes, 1, MOST_CLASSES)
    check_free(Path(out))
    source = find_source(network, pick, weights=not scratch)
    found = source.sized_for(None if input is None else parse_shape(input))
    if classes not in (None, found.network.classes) and found.trained and not scratch:
        raise InputError("trained weights are for their own classes; `nas train` gives them others")
    found = found.with_classes(classes)
    return export_found(Found(found.network) if scratch else found, label(network), Path(out))


def space(function: Callable[[Value, Ask, int], Value]) -> CustomSpace:
    """Makes a search space of `function(x, choose, classes)`, which returns logits."""
    return CustomSpace(function)


def open_space(
    space: Any,
    *,
    input: str | Shape = IMAGENET.input,
    classes: int = IMAGENET.classes,
    decisions: Mapping[str, Any] | None = None,
) -> Space:
    """Its `decisions` are a table of options, and `network(choices)` is one network."""
    check_range("classes", classes, 2, MOST_CLASSES)
    return find_space(space)(Task(parse_shape(input), classes)).narrowed(decisions or {})


def _settings(study: PathLike | None, options: dict[str, Any]) -> Settings:
    given = {name: value for name, value in options.items() if value is not None}
    written = read_study_file(study) if study else {}
    decisions = flattened(written.get("decisions", {})) | flattened(given.get("decisions", {}))
    merged: dict[str, Any] = written | given | {"decisions": decisions}
    return resolve(**merged)
