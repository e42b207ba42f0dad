"""What a search checks and loads before it has a folder."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from time import perf_counter
from typing import Any

import torch

from evaluators.data.dataset import Dataset
from evaluators.hardware.device import choose_device, keep_freed_memory
from nas.budgets.units import ENERGY
from nas.models.spaces import DIGESTED_NETWORKS, space_digest
from nas.models.trained import History
from nas.progress import Progress
from nas.runs.folder import RunFolder
from nas.samplers.context import SearchContext
from nas.samplers.extremes import smallest_within
from nas.samplers.nni_tuners import tuner_modules
from nas.samplers.tune_searchers import check_searcher
from nas.study.opening import (
    data_settings,
    describe_budget,
    describe_data,
    describe_task,
    target_settings,
)
from nas.study.settings import DEFAULT_SECONDS, TUNE, Settings
from nas.study.teaching import School, find_teacher, open_school
from nas.targets.deployment import Deployment, check_energy, open_deployment
from nas.targets.profiling import FULL_SECONDS
from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import Space, TaskShape

_PROFILING_SHARE = 0.25  # at most, on first use
_MIN_PROFILING_SECONDS = 5.0


def fixed_settings(settings: Settings) -> dict[str, Any]:
    return {
        "command": "search",
        "space": settings.space,
        "budget": settings.budget.limits,
        "minimize": settings.minimize,
        "objective": settings.objective,
        **target_settings(settings.target, settings.profile),
        "sampler": settings.sampler,
        "evaluator": settings.evaluator,
        "seed": settings.seed,
        "input": settings.input,
        "classes": settings.classes,
        "decisions": settings.decisions,
    }


def deployment_opener(
    settings: Settings, share: float, progress: Progress
) -> Callable[[], Deployment]:
    """Refuses a target now. Profiling, for up to a `share` of the time, waits for the call."""
    metrics = {*settings.minimize, *settings.budget.limits}
    given = settings.profile or RunFolder(settings.out).read_profile()
    if ENERGY in metrics:
        check_energy(settings.target, given)
    seconds = share * (settings.seconds or DEFAULT_SECONDS)
    seconds = min(FULL_SECONDS, max(_MIN_PROFILING_SECONDS, seconds))
    return cache(lambda: open_deployment(settings.target, given, metrics, seconds, progress))


def open_context(
    space: Space, settings: Settings, deployment: Deployment
) -> tuple[SearchContext, str]:
    """And the space's digest. A budget that the space cannot meet is refused."""
    space, aim = replace(space, price=deployment.costs), deployment.aim(settings.budget)
    smallest, began = smallest_within(space, settings.budget, aim), perf_counter()
    digest = space_digest(space)
    build = (perf_counter() - began) / DIGESTED_NETWORKS
    return SearchContext(
        space, aim, deployment, settings.minimize, smallest, settings.seed, build
    ), digest


def prepare(
    settings: Settings, progress: Progress
) -> tuple[torch.device, Dataset | None, SearchContext, School, list[str], dict[str, Any]]:
    """Everything that can be refused is, before a folder is made."""
    deployment = deployment_opener(settings, _PROFILING_SHARE, progress)
    if settings.sampler.startswith("nni"):
        tuner_modules()
    if settings.sampler.startswith(TUNE):
        check_searcher(settings.sampler.removeprefix(TUNE))
    teacher = find_teacher(settings.lesson)
    history = History.of([teacher], settings.seed)

    @cache
    def searchable(task: TaskShape) -> tuple[SearchContext, str]:
        space = settings.make_space(task).narrowed(settings.decisions)
        return open_context(space, settings, deployment())

    def accept(task: TaskShape) -> Shape:
        return searchable(task)[0].space.task.input

    device = choose_device(settings.worker_config.own_device)
    if settings.data is None:
        assert settings.input and settings.classes
        data, task = None, TaskShape(settings.input, settings.classes)
        lines = [f"Designing without data, for {describe_task(task)}."]
    else:
        data = history.load(settings.data, settings.input, accept, progress.status)
        task, lines = data.task, describe_data(data)
    context, digest = searchable(task)
    keep_freed_memory()
    school = open_school(settings.lesson, teacher, data)
    lines += [*describe_budget(deployment(), settings.budget, device), *school.lines]
    fixed = {"space_digest": digest, "split_seed": history.seed, **school.settings}
    fixed |= data_settings(data) if data else {}
    return device, data, context, school, lines, fixed
