"""A search from start to finish."""

from dataclasses import replace
from functools import cache
from time import perf_counter
from typing import Any

import torch

from evaluators.data.dataset import Dataset, load_dataset
from evaluators.hardware.device import choose_device, describe_device, keep_freed_memory
from evaluators.scores.nwot import BATCH, noise_images
from evaluators.training.speed import Speed
from nas.budgets.units import ENERGY, format_duration
from nas.naming.spaces import DIGESTED_NETWORKS, space_digest
from nas.runs.folder import RunFolder
from nas.runs.record import TRIAL, designed
from nas.sampling.extremes import smallest_within
from nas.sampling.fitting import Proposal
from nas.sampling.ground import Ground
from nas.study.clock import Clock
from nas.study.designing import design
from nas.study.funnel import Funnel
from nas.study.opening import (
    data_origin,
    data_settings,
    describe_data,
    describe_target,
    describe_task,
    finish,
    keep_profile,
    target_settings,
)
from nas.study.planning import FULL_EPOCHS, Pace, Plan, describe_plan, make_plan
from nas.study.progress import Progress
from nas.study.settings import DEFAULT_SECONDS, Settings
from nas.study.workbench import Workbench
from nas.targets.deployment import Deployment, check_energy, open_deployment
from nas.targets.profiling import FULL_SECONDS
from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import Space, Task

_DESIGN_SECONDS = 80.0  # at most
_DESIGNS = 48
_DESIGN_SHARE = 0.025  # of a search with data
_PROFILING_SHARE = 0.25  # at most, on first use
_LEAST_PROFILING_SECONDS = 5.0


def run_search(settings: Settings, progress: Progress) -> None:
    folder, fixed = RunFolder(settings.out), _fixed_settings(settings)
    folder.check_available(fixed)
    device, data, ground, lines, digests = _prepare(settings, progress)
    with folder.writing(fixed | digests, data_origin(settings.data)) as record:
        keep_profile(folder, ground.deployment)
        for line in lines:
            progress.note(line)
        record.set_fact("decisions", ground.space.decisions)
        with Clock(record, progress.began) as clock:
            if data:
                bench = Workbench(
                    folder, record, clock, progress, data, device, settings.seed, ground.deployment
                )
                _search(settings, ground, bench)
            elif "design" not in record.facts():
                design(ground, record, progress, *_design_effort(settings, clock.elapsed))
        finish(folder, record)


def preview_search(settings: Settings, progress: Progress) -> dict[str, Any]:
    device, data, ground, lines, digests = _prepare(settings, progress)
    folder, fixed, planned = RunFolder(settings.out), _fixed_settings(settings) | digests, None
    if data:
        pace = Pace(Speed.measure(device), len(data.train), len(data.val))
        seconds = settings.seconds or DEFAULT_SECONDS
        spent = progress.elapsed + _DESIGN_SHARE * seconds
        plan = make_plan(ground, pace, data, seconds, spent, settings.trials)
        lines += describe_plan(plan, ground, pace, spent)
        planned = plan.to_fact()
    else:
        count, seconds = _design_effort(settings, 0)
        lines.append(
            f"Plan: refine up to {count} designs in at most {format_duration(seconds)}, score them "
            "by NWOT, and time the best beside MobileNetV2. Nothing is trained."
        )
    folder.check_available(fixed)
    if folder.settings_file.exists():
        lines.append(f"{folder.path} exists, so that run would be resumed in the time it has left.")
    else:
        lines.append(f"The run would be written to {folder.path}.")
    return {"out": str(folder.path), **fixed, "plan": planned, "description": lines}


def _fixed_settings(settings: Settings) -> dict[str, Any]:
    return {
        "command": "search",
        "space": settings.space,
        "budget": settings.budget.limits,
        "minimize": settings.minimize,
        **target_settings(settings.target, settings.profile),
        "sampler": settings.sampler,
        "seed": settings.seed,
        "split_seed": settings.seed,
        "input": settings.input,
        "classes": settings.classes,
        "decisions": settings.decisions,
    }


def _prepare(
    settings: Settings, progress: Progress
) -> tuple[torch.device, Dataset | None, Ground, list[str], dict[str, Any]]:
    """Everything that can be refused is, before a folder is made."""

    metrics = {*settings.minimize, *settings.budget.limits}
    given = settings.profile or RunFolder(settings.out).read_profile()
    if ENERGY in metrics:
        check_energy(settings.target, given)

    @cache
    def deployment() -> Deployment:
        seconds = _PROFILING_SHARE * (settings.seconds or DEFAULT_SECONDS)
        seconds = min(FULL_SECONDS, max(_LEAST_PROFILING_SECONDS, seconds))
        return open_deployment(settings.target, given, metrics, seconds, progress)

    @cache
    def searchable(task: Task) -> tuple[Space, Proposal]:
        space = settings.make_space(task).narrowed(settings.decisions)
        space = replace(space, price=deployment().costs)
        return space, smallest_within(space, settings.budget, deployment().aim(settings.budget))

    def accept(task: Task) -> Shape:
        return searchable(task)[0].task.input

    device = choose_device(settings.device)
    if settings.data is None:
        assert settings.input and settings.classes
        data, task = None, Task(settings.input, settings.classes)
        images = noise_images(task.input)
        lines = [f"Designing without data, for {describe_task(task)}."]
    else:
        progress.status("Reading the images")
        data = load_dataset(settings.data, settings.seed, settings.input, accept=accept)
        task, images, lines = data.task, data.train.pixels[:BATCH], describe_data(data)
    space, smallest = searchable(task)
    keep_freed_memory()
    flops = " (1 MAC = 2 FLOPs)" if "macs" in settings.budget.limits else ""
    lines.append(f"Budget: {settings.budget}{flops}. Running on {describe_device(device)}.")
    lines += describe_target(deployment(), settings.budget)
    began = perf_counter()
    fixed = {"space_digest": space_digest(space)}
    build_seconds = (perf_counter() - began) / DIGESTED_NETWORKS
    fixed |= data_settings(data) if data else {}
    ground = Ground(
        space,
        deployment().aim(settings.budget),
        deployment(),
        settings.minimize,
        smallest,
        images,
        settings.seed,
        build_seconds,
    )
    return device, data, ground, lines, fixed


def _design_effort(settings: Settings, elapsed: float) -> tuple[int, float]:
    seconds = min(_DESIGN_SECONDS, 0.9 * (settings.seconds or DEFAULT_SECONDS) - elapsed)
    return settings.trials or _DESIGNS, seconds


def _search(settings: Settings, ground: Ground, bench: Workbench) -> None:
    record, clock, progress = bench.record, bench.clock, bench.progress
    facts = record.facts()
    plan = Plan.from_fact(facts["plan"]) if "plan" in facts else None
    clock.limit = settings.seconds or DEFAULT_SECONDS
    changed = True
    if plan:
        done = sum(evaluation.phase == TRIAL for evaluation in record.evaluations())
        more_trials = settings.trials != plan.trials and (settings.trials or 0) > done
        if settings.seconds is None:
            clock.limit = max(plan.seconds, clock.elapsed + DEFAULT_SECONDS if more_trials else 0)
        if facts["finished"] and clock.limit <= plan.seconds and not more_trials:
            progress.note("This run has finished. A larger --time extends it.")
            return
        changed = clock.limit != plan.seconds or settings.trials not in (None, plan.trials)
        if changed:
            clock.require_time()
        progress.note(f"Resuming {bench.folder.path}, {format_duration(clock.elapsed)} in.")

    bench.folder.write_split(bench.data.split)
    pace = bench.pace()
    if "design" not in facts:
        seconds = min(_DESIGN_SECONDS, _DESIGN_SHARE * clock.limit)
        design(ground, record, progress, _DESIGNS, seconds)
    if changed or plan is None:
        plan = make_plan(
            ground, pace, bench.data, clock.limit, clock.elapsed, settings.trials, plan
        )
        _adopt(plan, pace, bench)
        for line in describe_plan(plan, ground, pace, clock.elapsed):
            progress.note(line)
    Funnel(ground, plan, pace, bench, settings.sampler).run()
    bench.measure_front(settings.minimize, settings.budget)


def _adopt(plan: Plan, pace: Pace, bench: Workbench) -> None:
    record = bench.record
    network = designed(record.candidates(), record.facts()).network
    seconds = pace.per_image(network) * FULL_EPOCHS * pace.train_images
    with record.transaction():
        record.set_fact("plan", plan.to_fact())
        record.set_fact("full_training", {"epochs": FULL_EPOCHS, "seconds": seconds})
        record.set_fact("finalists", None)
        record.set_fact("finished", False)
        bench.clock.save()
