"""Loading and checking everything that a study needs. Nothing here writes to the run's folder."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

from evaluators.data import DOWNLOADS, named_set
from evaluators.data.dataset import Dataset, load_dataset, load_unlabelled
from evaluators.data.provenance import Provenance
from evaluators.hardware.device import describe_device, keep_freed_memory
from evaluators.model import weights_digest
from nas.budgets.units import format_shape
from nas.execution.inputs import DistillationConfig, Inputs, Setup
from nas.models.compatibility import check_against, trained_model
from nas.models.loader import LoadedModel, load_model
from nas.options.declaration import Options
from nas.options.resolution import data_name, resume_key
from nas.progress import Progress
from nas.reports.data import describe_data
from nas.runs.settings import Settings
from nas.sources import SOURCES
from nas.sources.base import CandidateSource, SourceRequest
from nas.targets.deployment import MAX_MARGIN
from search_spaces.errors import InputError
from search_spaces.spaces.space import TaskShape


@dataclass(frozen=True)
class Study:
    inputs: Inputs
    sources: list[CandidateSource]
    settings: Settings
    resume_key: dict[str, Any]
    provenance: Provenance  # what the run's weights will have seen
    notes: list[str]


def open_study(options: Options, progress: Progress) -> Study:
    setup, key = Setup(options, progress), resume_key(options)
    setup.folder.check_available(key)
    device = setup.device  # A wrong --device is refused before the data is read.
    requests = [request for make_request in SOURCES if (request := make_request(setup))]
    models = [model for request in requests for model in request.models]
    teacher = None
    if options.teacher is not None:
        teacher = load_model(options.teacher, weights=True, progress=progress)
        models.append(teacher)
    seen = reduce(or_, (model.provenance for model in models if model.provenance), Provenance())
    split_seed = next((m.split_seed for m in models if m.split_seed is not None), options.seed)
    data = None if options.data is None else _load_data(setup, requests, models, seen, split_seed)
    shape = data.task if data else TaskShape(options.input or (), options.classes or 0)
    keep_freed_memory()

    teaching, teacher_notes, caveats, digests = _open_teaching(setup, teacher, data)
    inputs = Inputs(setup, shape, data, teaching)
    sources = [request.open(inputs) for request in requests]
    caveats = list(dict.fromkeys([*(c for source in sources for c in source.caveats()), *caveats]))
    title = " and ".join(source.title() for source in sources)
    settings = Settings(
        command=options.command,
        title=title[0].upper() + title[1:],
        budget=dict(options.budget.limits),
        minimize=list(options.minimize),
        target=str(options.target),
        seed=options.seed,
        split_seed=split_seed,
        task=options.task,
        objective=options.objective,
        start=options.start,
        teacher=teacher.credit if teacher else None,
        caveats=caveats,
        data_name=data_name(options) if data else f"{format_shape(shape.input)} images",
    )
    if data:
        settings = _with_data(settings, options, data)
    for source in sources:
        key |= source.resume_key()
    key |= digests | {"split_seed": split_seed, "data_digest": settings.data_digest}
    setup.folder.check_available(key)
    notes = [
        *(
            describe_data(data)
            if data
            else [f"There is no data; designing for {settings.data_name}."]
        ),
        *_describe_budget(setup, describe_device(device)),
        *(note for source in sources for note in source.notes()),
        *teacher_notes,
        *caveats,
    ]
    return Study(inputs, sources, settings, key, seen | data.provenance if data else seen, notes)


def fetch_data(options: Options, progress: Progress) -> None:
    """Downloads a named set the first time, without using up the run's time."""
    progress.introduce_data(options.data)
    if (name := named_set(options.data)) in DOWNLOADS:
        from evaluators.data.downloads import fetched

        with progress.paused():
            fetched(name, progress.status)


def _load_data(
    setup: Setup,
    requests: Sequence[SourceRequest],
    models: Sequence[LoadedModel],
    seen: Provenance,
    seed: int,
) -> Dataset:
    """Splits the data so that nothing which the given weights have seen is tested on."""
    folder, earlier = setup.folder, None
    value_ranges = [model.preprocessing.get("value_range") for model in models]
    if folder.split_file.exists():  # The run is being resumed.
        earlier = folder.read_split()
    elif len(models) == 1 and (run := models[0].run) and run.folder.provenance_file.exists():
        earlier = run.folder.read_split()  # Results are then comparable with that run's.
    return load_dataset(
        setup.options.data_source,
        seed,
        setup.options.input,
        earlier,
        accept=lambda task: max(request.input_for(task) for request in requests),
        report=setup.progress.status,
        seen=seen,
        value_range=next((tuple(given) for given in value_ranges if given), None),
        tested=models[0].tested if len(models) == 1 else (),  # Another may have learned them.
    )


def _open_teaching(
    setup: Setup, loaded: LoadedModel | None, data: Dataset | None
) -> tuple[DistillationConfig, list[str], list[str], dict[str, str | None]]:
    """Returns the teacher and the unlabelled images, with their notes, caveats and digests."""
    teaching, notes, caveats = DistillationConfig(setup.options.distil), [], []
    digests: dict[str, str | None] = {"teacher_digest": None, "unlabelled_digest": None}
    if loaded and data:
        checked = check_against(loaded, trained_model(loaded, data.task), data, setup.task)
        if checked.mismatch:
            raise InputError(
                f"{loaded.name} cannot teach: {checked.mismatch}. Train it on these images with "
                "`nas train`, and give that run as --teacher"
            )
        teaching, caveats = teaching._replace(teacher=checked.model), checked.caveats
        digests["teacher_digest"] = weights_digest([checked.model])
        notes += [f"Teacher: {loaded.credit}.", *checked.notes]
    if setup.options.unlabelled and data:
        images, more_notes = load_unlabelled(setup.options.unlabelled, data)
        teaching = teaching._replace(unlabelled=images.pixels)
        digest = hashlib.sha256("".join(images.digests).encode())
        digests["unlabelled_digest"] = digest.hexdigest()[:16]
        notes += [f"The teacher also labels {len(images):,} other images.", *more_notes]
    return teaching, notes, caveats, digests


def _with_data(settings: Settings, options: Options, data: Dataset) -> Settings:
    location = None
    if isinstance(options.data, str | os.PathLike):
        location = named_set(options.data) or str(Path(options.data).expanduser().resolve())
    return replace(
        settings,
        data=location,
        label=options.label,
        group=options.group,
        split=options.split,
        data_digest=data.digest,
        data_notes=data.notes,
        class_names=data.classes,
        class_counts=data.class_counts,
        columns=dict(data.columns),
        images={name: len(part) for name, part in data.parts.items()},
        independent_images={name: round(p.independent_count) for name, p in data.parts.items()},
        balanced_images={"val": round(data.val.balanced_count)},
        uneven=data.is_uneven,
        preprocessing={"value_range": list(data.value_range)} if data.value_range else {},
    )


def _describe_budget(setup: Setup, device: str) -> list[str]:
    budget, deployment = setup.options.budget, setup.deployment
    flops = " (1 MAC = 2 FLOPs)" if "macs" in budget.limits else ""
    lines = [f"Budget: {budget if budget.limits else 'none'}{flops}. Running on {device}."]
    if profile := deployment.profile:
        errors, is_here = profile.latency.errors, deployment.benchmarker is not None
        line = (
            f"Target: {deployment.target} on {'this machine' if is_here else profile.hardware}. "
            f"Its profile predicts {errors.within_10_percent:.0%} of unseen networks within 10%."
        )
        if (aim := deployment.aim(budget)) != budget:
            line += f" Aiming at {aim}, to leave room for {'noise' if is_here else 'its errors'}."
        if not is_here and errors.p95 > MAX_MARGIN:
            line += (
                f" One prediction in 20 is off by over {errors.p95:.0%}, which exceeds that room."
            )
        lines.append(line)
    return lines
