"""The Python entry points. They check their options first, and only then import PyTorch."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from evaluators.hardware.target import FP32
from nas.budgets.units import parse_duration, parse_shape
from nas.exploration.options import resolve_exploration
from nas.files import check_free
from nas.models.networks import Found, find_run, find_source, label
from nas.models.spaces import find_space
from nas.progress import Progress
from nas.runs.run import Pick, Run
from nas.study.recipes import Lesson
from nas.study.settings import (
    COMPRESS,
    MAX_CLASSES,
    Settings,
    check_range,
    check_seed,
    flattened,
    read_study_file,
    resolve,
)
from nas.targets.lookup import TargetName
from search_spaces.errors import InputError
from search_spaces.graph.builder import Value
from search_spaces.graph.ops import Shape
from search_spaces.references import IMAGENET
from search_spaces.spaces.custom import Ask, CustomSpace
from search_spaces.spaces.space import Space, TaskShape

if TYPE_CHECKING:
    from nas.exploration.exploration import Exploration
    from search_spaces.backends.module import NetworkModule

PathLike = str | os.PathLike[str]


def search(study: PathLike | None = None, *, quiet: bool = False, **options: Any) -> Run:
    """Runs or resumes a search.

    The options are those of `nas search`, with `from_` for --from and `decisions` for --decision.
    They override those of a `study` file.
    """
    with Progress(quiet) as progress:
        return _run(_settings(study, options, progress), progress)


def compress(source: Any, *, epochs: int | None = None, quiet: bool = False, **options: Any) -> Run:
    """Brings one trained model within a budget, with the options of `nas compress`."""
    _check_length(options.get("time"), epochs)
    given = {name: value for name, value in options.items() if value is not None}
    settings = replace(resolve(from_=[source], **given), command=COMPRESS, epochs=epochs)
    if "out" not in given:
        name = "-".join([settings.out.name, *(settings.recipe.methods or ["compressed"])])
        settings = replace(settings, out=settings.out.with_name(name))
    with Progress(quiet) as progress:
        return _run(settings, progress)


def explore(study: PathLike | None = None, *, quiet: bool = False, **options: Any) -> "Exploration":
    """Samples each `space` at matched cost, with the options of `nas explore`, and explains it.

    The `evaluator` may also be a function of a network and its choices that gives an accuracy.
    """
    request = resolve_exploration(_merged(study, options))
    with Progress(quiet) as progress:
        progress.introduce_data(request.each[0].data)
        from nas.exploration.running import run_exploration

        found = run_exploration(request, progress).exploration
    assert found
    return found


def plan(study: PathLike | None = None, *, quiet: bool = False, **options: Any) -> dict[str, Any]:
    """What `search` would do with the same options. Nothing is written."""
    with Progress(quiet) as progress:
        settings = _settings(study, options, progress)
        planned: dict[str, Any] = _engine(settings, progress).preview_search(settings, progress)
    return planned | {"start": settings.start}


def train(
    source: Any,
    *,
    pick: str | int | None = None,
    data: Any = None,
    time: str | float | None = None,
    epochs: int | None = None,
    input: str | Shape | None = None,
    scratch: bool = False,
    teacher: Any = None,
    distil: str | None = None,
    unlabelled: PathLike | None = None,
    objective: str | None = None,
    target: TargetName = None,
    device: str = "auto",
    seed: int | None = None,
    out: PathLike | None = None,
    quiet: bool = False,
) -> Run:
    """Trains one network, into a run of its own. With `scratch`, any weights it has are unused."""
    _check_length(time, epochs)
    lesson = Lesson.parse(teacher, distil, unlabelled)
    check_seed(seed or 0)
    seconds = None if time is None else parse_duration(time)
    shape = None if input is None else parse_shape(input)
    with Progress(quiet) as progress:
        from nas.study.training import Request, run_training

        folder = None if out is None else Path(out)
        request = Request(
            source,
            pick,
            data,
            seconds,
            epochs,
            shape,
            scratch,
            target,
            device,
            seed,
            folder,
            lesson,
            objective,
        )
        return run_training(request, progress)


def load(
    network: Any,
    *,
    pick: Pick = None,
    input: str | Shape | None = None,
    classes: int | None = None,
    weights: bool = True,
) -> "NetworkModule":
    """Any network as a module in eval mode, with any weights it has. It takes [0, 1] images."""
    check_range("classes", classes, 1, MAX_CLASSES)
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
    check_range("classes", classes, 1, MAX_CLASSES)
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
    check_range("classes", classes, 2, MAX_CLASSES)
    return find_space(space)(TaskShape(parse_shape(input), classes)).narrowed(decisions or {})


def _merged(study: PathLike | None, options: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    written = read_study_file(study) if study else {}
    decisions = flattened(written.get("decisions", {})) | flattened(given.get("decisions", {}))
    merged: dict[str, Any] = written | given | {"decisions": decisions}
    if "from" in merged:
        merged["from_"] = merged.pop("from")
    for chosen, other in (("space", "from_"), ("from_", "space")):
        if chosen in given and other not in given:  # it overrides the file's choice of either
            merged.pop(other, None)
    return merged


def _settings(study: PathLike | None, options: dict[str, Any], progress: Progress) -> Settings:
    settings = resolve(**(merged := _merged(study, options)))
    is_decided = settings.decisions or {"space", "from_", "sampler", "evaluator"} & merged.keys()
    if is_decided or settings.data is None or (settings.lesson.teacher is not None):
        return settings
    from nas.inheriting.shortlist import choose_start

    return choose_start(settings, merged, progress.status)


def _run(settings: Settings, progress: Progress) -> Run:
    run: Run = _engine(settings, progress).run_search(settings, progress)
    return run


def _engine(settings: Settings, progress: Progress) -> ModuleType:
    """The module that runs and previews this kind of search."""
    progress.introduce_data(settings.data)
    if settings.start:
        progress.note(f"Starting from {settings.start}.")
    return import_module("nas.inheriting.running" if settings.sources else "nas.study.searching")


def _check_length(time: str | float | None, epochs: int | None) -> None:
    if time is not None and epochs is not None:
        raise InputError("give --time or --epochs, not both")
    check_range("epochs", epochs, 1, 100_000)
