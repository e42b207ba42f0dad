"""A search from start to finish."""

from dataclasses import replace
from typing import Any

import torch

from evaluators.data.dataset import Dataset, load_dataset
from evaluators.hardware.device import choose_device, describe_device, keep_freed_memory
from evaluators.scores.nwot import BATCH, noise_images
from evaluators.training.speed import Speed
from nas.budgets.units import format_duration
from nas.runs.folder import RunFolder
from nas.runs.record import Record
from nas.sampling.fitting import smallest_within
from nas.sampling.ground import Ground
from nas.study.clock import Clock
from nas.study.designing import design
from nas.study.funnel import Funnel
from nas.study.opening import data_settings, describe_data, describe_task, finish
from nas.study.planning import FULL_EPOCHS, Pace, Plan, describe_plan, make_plan
from nas.study.progress import Progress
from nas.study.settings import DEFAULT_SECONDS, Settings, data_location, data_name
from nas.study.workbench import Workbench
from search_spaces.spaces import named_space
from search_spaces.spaces.space import Task

_DESIGN_SECONDS = 80.0  # without data; more finds nothing better
_DESIGNS = 48
_DESIGN_SHARE = 0.025  # of a search with data


def run_search(settings: Settings, progress: Progress) -> None:
    folder, fixed = RunFolder(settings.out), _fixed_settings(settings)
    folder.check_available(fixed)
    device, data, ground, lines = _prepare(settings, progress)
    if data:
        fixed |= data_settings(data)
    free = {"data": data_location(settings.data), "data_name": data and data_name(settings.data)}
    with folder.writing(fixed, free) as record:
        for line in lines:
            progress.note(line)
        record.set_fact("decisions", ground.space.decisions)
        with Clock(record, progress.began) as clock:
            if data:
                bench = Workbench(folder, record, clock, progress, data, device, settings.seed)
                _search(settings, ground, bench)
            elif "design" not in record.facts():
                design(ground, record, progress, *_design_effort(settings, clock.elapsed))
        finish(folder, record)


def preview_search(settings: Settings, progress: Progress) -> dict[str, Any]:
    device, data, ground, lines = _prepare(settings, progress)
    preview = {"out": str(settings.out), **_fixed_settings(settings)}
    if data:
        pace = Pace(Speed.measure(device), len(data.train), len(data.val))
        seconds = settings.seconds or DEFAULT_SECONDS
        spent = progress.elapsed + _DESIGN_SHARE * seconds
        plan = make_plan(ground, pace, data, seconds, spent, settings.trials)
        lines += describe_plan(plan, ground, pace, spent)
        preview |= data_settings(data) | {"plan": plan.to_fact()}
    else:
        count, seconds = _design_effort(settings, 0)
        lines.append(
            f"Plan: refine up to {count} designs in at most {format_duration(seconds)}, score them "
            "by NWOT, and time the best beside MobileNetV2. Nothing is trained."
        )
    return preview | {"description": [*lines, f"The run would be written to {settings.out}."]}


def _fixed_settings(settings: Settings) -> dict[str, Any]:
    return {
        "command": "search",
        "space": settings.space,
        "budget": settings.budget.limits,
        "minimize": settings.minimize,
        "sampler": settings.sampler,
        "seed": settings.seed,
        "split_seed": settings.seed,
        "input": settings.input,
        "classes": settings.classes,
        "decisions": settings.decisions,
    }


def _prepare(
    settings: Settings, progress: Progress
) -> tuple[torch.device, Dataset | None, Ground, list[str]]:
    """Everything that can be refused is, before a folder is made."""
    device = choose_device(settings.device)
    if settings.data is None:
        assert settings.input and settings.classes
        data, task = None, Task(settings.input, settings.classes)
        images, lines = (
            noise_images(task.input),
            [f"Designing without data, for {describe_task(task)}."],
        )
    else:
        progress.status("Reading the images")
        data = load_dataset(settings.data, settings.seed, settings.input)
        task, images, lines = data.task, data.train.pixels[:BATCH], describe_data(data)
    space = named_space(settings.space, task).narrowed(settings.decisions)
    smallest = smallest_within(space, settings.budget)
    keep_freed_memory()
    flops = " (1 MAC = 2 FLOPs)" if "macs" in settings.budget.limits else ""
    lines.append(f"Budget: {settings.budget}{flops}. Running on {describe_device(device)}.")
    ground = Ground(space, settings.budget, settings.minimize, smallest, images, settings.seed)
    return device, data, ground, lines


def _design_effort(settings: Settings, elapsed: float) -> tuple[int, float]:
    seconds = min(_DESIGN_SECONDS, 0.9 * (settings.seconds or DEFAULT_SECONDS) - elapsed)
    return settings.trials or _DESIGNS, seconds


def _search(settings: Settings, ground: Ground, bench: Workbench) -> None:
    record, clock, progress = bench.record, bench.clock, bench.progress
    facts = record.facts()
    earlier = Plan.from_fact(facts["plan"]) if "plan" in facts else None
    more_trials = bool(settings.trials and earlier and settings.trials != earlier.trials)
    clock.limit = settings.seconds or (
        earlier.seconds
        if earlier and not more_trials
        else clock.elapsed * bool(earlier) + DEFAULT_SECONDS
    )
    if (
        earlier
        and facts.get("finished")
        and not (clock.limit > earlier.seconds or (more_trials and clock.left > 0))
    ):
        progress.note("This run has finished. A larger --time extends it.")
        return
    if earlier:
        progress.note(f"Resuming {bench.folder.path}, {format_duration(clock.elapsed)} in.")
    bench.begin()

    pace = Pace(bench.speed(), len(bench.data.train), len(bench.data.val))
    if "design" not in facts:
        design(
            ground, record, progress, _DESIGNS, min(_DESIGN_SECONDS, _DESIGN_SHARE * clock.limit)
        )
    plan = earlier
    if plan is None or plan.seconds != clock.limit or more_trials:
        plan = make_plan(
            ground, pace, bench.data, clock.limit, clock.elapsed, settings.trials, earlier
        )
        plan = _with_design(plan, record, pace)
        with record.transaction():
            record.set_fact("plan", plan.to_fact())
            record.set_fact("finalists", None)
            record.set_fact("finished", False)
            clock.save()
        for line in describe_plan(plan, ground, pace, clock.elapsed):
            progress.note(line)
    Funnel(ground, plan, pace, bench, settings.sampler).run()
    bench.measure_front(settings.minimize)


def _with_design(plan: Plan, record: Record, pace: Pace) -> Plan:
    chosen = record.facts()["design"]["id"]
    per_image = pace.per_image(next(one for one in record.candidates() if one.id == chosen).network)
    return replace(
        plan,
        affords_design=per_image <= plan.tiers[0].per_image,
        design_seconds=per_image * FULL_EPOCHS * pace.train_images,
    )
