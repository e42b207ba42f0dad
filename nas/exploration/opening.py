"""What an exploration checks and loads before it has a folder."""

from dataclasses import replace
from fnmatch import filter as matching
from functools import cache
from typing import Any, NamedTuple

import torch

from evaluators.data.dataset import Dataset, load_dataset
from evaluators.hardware.device import choose_device, keep_freed_memory
from evaluators.hardware.target import ONNX
from nas.budgets.units import LATENCY
from nas.exploration.options import Request
from nas.exploration.sampling import Band, common_band
from nas.progress import Progress
from nas.samplers.context import SearchContext
from nas.study.opening import data_settings, describe_budget, describe_data
from nas.study.preparing import deployment_opener, open_context
from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import TaskShape

_PROFILING_SHARE = 0.2


class Opening(NamedTuple):
    device: torch.device
    data: Dataset | None
    contexts: list[SearchContext]
    band: Band
    pinned: list[list[str]]  # for each space, the decisions that the user narrowed
    fixed: dict[str, Any]
    lines: list[str]


def open_spaces(request: Request, progress: Progress) -> Opening:
    settings = request.each[0]
    if settings.target.runtime != ONNX:  # its blocks' times can only be predicted
        settings = replace(settings, minimize=(*settings.minimize, LATENCY))
    open_deployment = deployment_opener(settings, _PROFILING_SHARE, progress)

    @cache
    def explorable(task: TaskShape) -> list[tuple[SearchContext, str]]:
        spaces = [replace(one.make_space(task), name=one.space) for one in request.each]
        for pattern, wanted in settings.decisions.items():
            having = [at for at, one in enumerate(spaces) if matching(one.decisions, pattern)]
            for at in having or [0]:  # which refuses it
                spaces[at] = spaces[at].narrowed({pattern: wanted})
        matched = replace(settings, minimize=settings.minimize[:1])
        return [open_context(one, matched, open_deployment()) for one in spaces]

    def accept(task: TaskShape) -> Shape:
        explorable(task)
        return task.input

    device, data = choose_device(settings.worker_config.own_device), None
    if settings.data is not None:
        data = load_dataset(
            settings.data, settings.seed, settings.input, accept=accept, report=progress.status
        )
    task = data.task if data else TaskShape(settings.input or (), settings.classes or 0)
    contexts, digests = map(list, zip(*explorable(task), strict=True))
    keep_freed_memory()
    pinned = [
        [name for pattern in settings.decisions for name in matching(one.space.decisions, pattern)]
        for one in contexts
    ]
    fixed = {"space_digest": digests, "split_seed": settings.seed}
    lines = [
        *(describe_data(data) if data else ()),
        *describe_budget(open_deployment(), settings.budget, device),
    ]
    fixed |= data_settings(data) if data else {}
    return Opening(device, data, contexts, common_band(contexts), pinned, fixed, lines)
