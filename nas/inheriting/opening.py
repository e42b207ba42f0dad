"""What a search from trained models checks and loads before it has a folder."""

from typing import Any, NamedTuple

import torch

from evaluators.compression import names
from evaluators.compression.masks import Packer
from evaluators.data.dataset import Dataset
from evaluators.hardware.device import choose_device, keep_freed_memory
from evaluators.training.model import Model
from evaluators.training.speed import Speed
from nas.budgets.units import format_cost, format_shape
from nas.inheriting.lineage import Lineage
from nas.inheriting.shortlist import pick_pretrained
from nas.inheriting.sizes import MIN_PHOTO_SIDE
from nas.models.networks import TIMM, Found, find_run, label
from nas.models.trained import History, Pretrained, find_pretrained, weights_digest
from nas.progress import Progress
from nas.runs.folder import RunFolder
from nas.study.opening import data_settings, describe_budget, describe_data, target_settings
from nas.study.planning import Throughput
from nas.study.preparing import deployment_opener
from nas.study.recipes import AUTO, SIZE
from nas.study.settings import DEFAULT_SECONDS, SEARCH, Settings
from nas.study.teaching import School, find_teacher, open_school, unfit_reason
from nas.targets.deployment import Deployment
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import TaskShape

_PROFILING_SHARE = 0.1  # at most, on first use; every cut is measured anyway


class Opening(NamedTuple):
    device: torch.device
    data: Dataset
    deployment: Deployment
    lineages: list[Lineage]
    school: School
    fixed: dict[str, Any]
    free: dict[str, Any]
    lines: list[str]


def fixed_settings(settings: Settings) -> dict[str, Any]:
    return {
        "command": settings.command,
        "from": [label(one) for one in settings.sources],
        "budget": settings.budget.limits,
        "minimize": settings.minimize,
        "objective": settings.objective,
        **target_settings(settings.target, settings.profile),
        "seed": settings.seed,
        "input": settings.input,
        **settings.recipe._asdict(),
    }


def open_sources(settings: Settings, progress: Progress) -> Opening:
    device, folder = choose_device(settings.worker_config.own_device), RunFolder(settings.out)
    open_deployment = deployment_opener(settings, _PROFILING_SHARE, progress)
    progress.status("Getting the models")
    if settings.pick is not None and not any(
        find_run(one) for one in settings.sources if one != AUTO
    ):
        raise InputError("--pick chooses from a run, and none is given")
    given = [
        find_pretrained(one, settings.pick if find_run(one) else None)
        for one in settings.sources
        if one != AUTO
    ]
    teacher, founds = find_teacher(settings.lesson), list[Found]()
    history = History.of([*given, teacher], settings.seed)

    def accept(task: TaskShape) -> Shape:
        founds.extend(one.found_for(_for_photos(task, one), settings.input) for one in given)
        inputs = [one.network.input for one in founds]
        inputs += [_for_photos(task, None).input] * (AUTO in settings.sources)
        if len({channels for channels, *_ in inputs}) > 1:
            raise InputError("some of these models take grey images and some colour; give one kind")
        if settings.input and settings.input not in inputs:
            name = given[0].name if given else "a pretrained model"
            raise InputError(f"{name} takes {format_shape(inputs[0])}; leave --input out")
        return max(inputs)

    data = history.load(settings.data, settings.input, accept, progress.status)
    deployment, free = open_deployment(), dict[str, Any](start=settings.start)
    keep_freed_memory()
    lines = [*describe_data(data), *describe_budget(deployment, settings.budget, device)]
    if AUTO in settings.sources:
        free[AUTO] = folder.read_settings().get(AUTO) if folder.settings_file.exists() else None
        if free[AUTO] is None:
            throughput, seconds = Throughput.of(Speed.measure(device), data), settings.seconds
            free[AUTO] = pick_pretrained(
                settings, data.task, deployment, throughput, seconds or DEFAULT_SECONDS
            )
        given.append(find_pretrained(free[AUTO]))
        founds.append(given[-1].found_for(_for_photos(data.task, None)))
    if len({one.name for one in given}) < len(given):
        raise InputError("two of the models to start from have the same name; give each once")

    lineages, caveats = [], []
    for pretrained, found in zip(given, founds, strict=True):
        fault = unfit_reason(pretrained, found, data)
        lineages.append(_lineage(settings, pretrained, found, bool(fault), data, deployment))
        renewal = f" It gets a new classifier, since {fault}." if fault else ""
        lines.append(f"Starting from the weights of {found.credit}.{renewal}")
        caveats += [] if fault else pretrained.caveats(data)
    school = open_school(settings.lesson, teacher, data)
    fixed = data_settings(data) | school.settings
    fixed |= {"split_seed": history.seed, "weights_digest": weights_digest(founds)}
    free |= school.facts | {"caveats": caveats + school.facts["caveats"]}
    return Opening(
        device, data, deployment, lineages, school, fixed, free, lines + caveats + school.lines
    )


def _for_photos(task: TaskShape, pretrained: Pretrained | None) -> TaskShape:
    """A model from the hub gets colour images that are not too small for it."""
    if pretrained and not pretrained.name.startswith(TIMM):
        return task
    _, *sides = task.at(max(MIN_PHOTO_SIDE, *task.input[1:]))
    return task._replace(input=(3, *sides))


def _lineage(
    settings: Settings,
    pretrained: Pretrained,
    found: Found,
    foreign: bool,
    data: Dataset,
    deployment: Deployment,
) -> Lineage:
    found = found.with_classes(len(data.classes)).without_classifier() if foreign else found
    lineage = Lineage(
        pretrained.name,
        found.credit,
        Model(found.network, found.weights or {}),
        foreign,
        settings.recipe,
        settings.command == SEARCH,
        deployment.aim(settings.budget),
        deployment,
    )
    used, growing = (
        lineage.budget.usage(lineage.costs(found.network)),
        settings.recipe.among(names.GROWING),
    )
    if growing and used >= 1:
        raise InputError(f"{lineage.name} fills the budget already; raise it, to grow the network")
    if used <= 1 and not (growing or lineage.searching):
        sizes = (lineage.cost_in_words(found.network, metric) for metric in settings.budget.limits)
        raise InputError(
            f"{lineage.name} is within the budget already, at {' and '.join(sizes)}; lower it, or "
            "grow the network with `nas search --from`"
        )
    lineage.check_reachable()
    if lineage.packing and not lineage.cutting:
        least = Packer(lineage.packing, 0).least_bytes(lineage.source)
        if least > settings.budget.limits[SIZE]:
            raise InputError(
                f"{lineage.name} cannot be packed under {format_cost(SIZE, least)} with --method "
                f"{','.join(lineage.packing)}; raise the budget, or add channels"
            )
    return lineage
