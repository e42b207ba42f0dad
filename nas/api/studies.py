"""The entry points that write a run. `nas.options.declaration` says what each keyword means."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nas.api import entry_point
from nas.api.run import Run
from nas.files import PathLike
from nas.options.declaration import COMPRESS, EXPLORE, SEARCH, TRAIN, Options
from nas.options.resolution import resolve
from nas.options.study_file import with_study_file
from nas.progress import Progress
from nas.runs.results import Pick
from nas.targets.lookup import TargetName
from search_spaces.graph.ops import Shape

if TYPE_CHECKING:
    from nas.exploration.exploration import Exploration

Several = str | Sequence[str] | None


@entry_point
def search(
    study: PathLike | None = None,
    *,
    space: Any = None,
    from_: Any = None,
    pick: Pick = None,
    decisions: Mapping[str, Any] | None = None,
    input: str | Shape | None = None,
    classes: int | None = None,
    data: Any = None,
    label: Several = None,
    group: str | None = None,
    split: str | None = None,
    task: str | None = None,
    objective: str | None = None,
    budget: Several = None,
    minimize: Several = None,
    target: TargetName = None,
    time: str | float | None = None,
    trials: int | None = None,
    sampler: str | None = None,
    evaluator: str | None = None,
    method: Several = None,
    criterion: str | None = None,
    ranks: str | None = None,
    schedule: str | None = None,
    augment: Several = None,
    teacher: Any = None,
    distil: str | None = None,
    unlabelled: PathLike | None = None,
    device: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    quiet: bool = False,
) -> Run:
    """Finds and trains networks within a budget. The same call again resumes the run.

    Candidates come from a `space`, from the trained models `from_`, or from both. The keywords are
    the options of `nas search`, and they override those of a `study` file.
    """
    return Run(_run(SEARCH, locals()))


def plan(study: PathLike | None = None, **keywords: Any) -> dict[str, Any]:
    """Returns what `search` would do with the same keywords. Nothing is written."""
    with Progress(keywords.get("quiet", False)) as progress:
        options = _options(SEARCH, keywords | {"study": study}, progress, is_dry_run=True)
        from nas.study.pipeline import preview_study

        return preview_study(options, progress)


plan.__signature__ = signature(search).replace(return_annotation=dict[str, Any])  # type: ignore[attr-defined]
plan = entry_point(plan)


@entry_point
def compress(
    source: Any,
    *,
    pick: Pick = None,
    input: str | Shape | None = None,
    data: Any = None,
    label: Several = None,
    group: str | None = None,
    split: str | None = None,
    task: str | None = None,
    objective: str | None = None,
    budget: Several = None,
    minimize: Several = None,
    target: TargetName = None,
    time: str | float | None = None,
    epochs: int | None = None,
    trials: int | None = None,
    method: Several = None,
    criterion: str | None = None,
    ranks: str | None = None,
    schedule: str | None = None,
    augment: Several = None,
    teacher: Any = None,
    distil: str | None = None,
    unlabelled: PathLike | None = None,
    device: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    quiet: bool = False,
) -> Run:
    """Prunes, decomposes or packs a trained model to a budget, and trains it to recover.

    `source` is a run, an export, "timm:NAME", "FILE.py:NAME" or a module. The keywords are the
    options of `nas compress`.
    """
    return Run(_run(COMPRESS, locals()))


@entry_point
def train(
    source: Any,
    *,
    pick: Pick = None,
    scratch: bool = False,
    input: str | Shape | None = None,
    data: Any = None,
    label: Several = None,
    group: str | None = None,
    split: str | None = None,
    task: str | None = None,
    objective: str | None = None,
    budget: Several = None,
    target: TargetName = None,
    time: str | float | None = None,
    epochs: int | None = None,
    augment: Several = None,
    teacher: Any = None,
    distil: str | None = None,
    unlabelled: PathLike | None = None,
    device: str | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    quiet: bool = False,
) -> Run:
    """Trains one network, or a run's pick for longer, into a run of its own.

    It goes on from any weights that `source` has, unless `scratch` is set. The keywords are the
    options of `nas train`.
    """
    return Run(_run(TRAIN, locals()))


@entry_point
def explore(
    study: PathLike | None = None,
    *,
    space: Any = None,
    decisions: Mapping[str, Any] | None = None,
    input: str | Shape | None = None,
    classes: int | None = None,
    data: Any = None,
    label: Several = None,
    group: str | None = None,
    split: str | None = None,
    task: str | None = None,
    objective: str | None = None,
    budget: Several = None,
    target: TargetName = None,
    time: str | float | None = None,
    trials: int | None = None,
    evaluator: Any = None,
    device: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    quiet: bool = False,
) -> "Exploration":
    """Compares spaces at matched cost, and finds the decisions that matter.

    The keywords are the options of `nas explore`. The `evaluator` may also be a function of a
    network and its choices that returns an accuracy.
    """
    exploration = Run(_run(EXPLORE, locals())).exploration
    assert exploration
    return exploration


def _run(command: str, arguments: Mapping[str, Any]) -> Path:
    with Progress(arguments["quiet"]) as progress:
        options = _options(command, arguments, progress)
        from nas.study.pipeline import run_study

        run_study(options, progress)
    return options.out


def _options(
    command: str, arguments: Mapping[str, Any], progress: Progress, is_dry_run: bool = False
) -> Options:
    given = {name: value for name, value in arguments.items() if value is not None}
    if "source" in given:
        given["from_"] = [given.pop("source")]
    if study := given.pop("study", None):
        keys = signature(search if command == SEARCH else explore).parameters
        given = with_study_file(study, given, keys)
    options = replace(resolve(command, given), is_dry_run=is_dry_run)
    from nas.sources.backbones.start import choose_start
    from nas.study.opening import fetch_data

    fetch_data(options, progress)
    options = choose_start(options, progress)
    if options.start:
        progress.note(f"Starting from {options.start}.")
    return options
