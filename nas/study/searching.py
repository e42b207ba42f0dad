"""A search from start to finish."""

from dataclasses import replace
from functools import cache
from random import Random
from time import perf_counter
from typing import Any

import torch

from evaluators.data.dataset import Dataset, load_dataset
from evaluators.hardware.device import choose_device, describe_device, keep_freed_memory
from evaluators.training.speed import Speed
from nas.budgets.units import ENERGY, format_duration
from nas.naming.spaces import DIGESTED_NETWORKS, space_digest
from nas.runs.folder import RunFolder
from nas.runs.record import TRIAL, Record, designed
from nas.runs.run import Run
from nas.sampling.drawing import completed
from nas.sampling.extremes import smallest_within
from nas.sampling.fitting import Proposal, budget_usage, built
from nas.sampling.ground import Ground
from nas.sampling.nni_tuners import tuner_modules
from nas.study import supernet
from nas.study.clock import Clock
from nas.study.designing import design
from nas.study.evaluating import AUTO, EVALUATORS, PROXY, SUPERNET, Evaluator, choose_evaluator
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
from nas.study.planning import FULL_EPOCHS, LEAST_SECONDS, Pace, Plan, describe_plan, make_plan
from nas.study.progress import Progress
from nas.study.settings import DEFAULT_SECONDS, Settings
from nas.study.workbench import Workbench
from nas.targets.deployment import Deployment, check_energy, open_deployment
from nas.targets.profiling import FULL_SECONDS
from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import Space, Task

_DESIGN_SECONDS = 80.0  # at most
_DESIGNS = 48
_DESIGN_SHARE = 0.02  # of a search with data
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
        evaluator, reason, source = _evaluator(settings, ground, pace, seconds - spent, fixed)
        lines.append(_describe_evaluator(evaluator, reason))
        if evaluator is SUPERNET:
            how = f"train a supernet for {format_duration(supernet.SHARE * (seconds - spent))}"
            how = f"reuse the supernet of {source.path}" if source else how
            lines.append(f"Plan: {how}, rank its subnets, and train the best of each size on.")
        else:
            plan = make_plan(ground, pace, data, evaluator, seconds, spent, settings.trials)
            lines += describe_plan(plan, ground, pace, spent)
            planned = plan.to_fact()
    else:
        count, seconds = _design_effort(settings, 0)
        lines.append(
            f"Plan: refine up to {count} designs in at most {format_duration(seconds)}, score them "
            "without training, and time the best beside MobileNetV2."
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
        "evaluator": settings.evaluator,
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
    if settings.sampler.startswith("nni"):
        tuner_modules()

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
        lines = [f"Designing without data, for {describe_task(task)}."]
    else:
        progress.status("Reading the images")
        data = load_dataset(settings.data, settings.seed, settings.input, accept=accept)
        task, lines = data.task, describe_data(data)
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
        done = len(record.candidates()) - 1 if settings.evaluator == PROXY.name else done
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
    source, opening = None, None
    # Trials and subnets stay comparable only under one evaluator; scores leave the choice open.
    if "evaluator" not in facts or (changed and facts["evaluator"]["name"] == PROXY.name):
        fixed = bench.folder.read_settings()
        evaluator, reason, source = _evaluator(settings, ground, pace, clock.left, fixed)
        if evaluator is SUPERNET and plan:
            evaluator, reason = PROXY, facts["evaluator"]["reason"]
        record.set_fact("evaluator", {"name": evaluator.name, "reason": reason})
        progress.note(_describe_evaluator(evaluator, reason))
    evaluator = EVALUATORS[record.facts()["evaluator"]["name"]]
    if evaluator is SUPERNET:
        ground, opening = supernet.open_supernet(ground, pace, bench, source)
    if changed or plan is None:
        plan = make_plan(
            ground, pace, bench.data, evaluator, clock.limit, clock.elapsed, settings.trials, plan
        )
        _adopt(plan, pace, bench)
        for line in describe_plan(plan, ground, pace, clock.elapsed):
            progress.note(line)
    if evaluator is not SUPERNET:
        opening = _affordable_design(ground, plan, pace, record)
    Funnel(ground, plan, pace, bench, settings.sampler, opening).run()
    bench.measure_front(settings.minimize, settings.budget)


def _evaluator(
    settings: Settings, ground: Ground, pace: Pace, seconds: float, fixed: dict[str, Any]
) -> tuple[Evaluator, str, Run | None]:
    """Also why, and the run whose supernet can be reused."""
    source, seconds = None, max(seconds, LEAST_SECONDS)
    if settings.evaluator in (AUTO, SUPERNET.name):
        source = supernet.find_supernet(ground, pace, seconds, RunFolder(settings.out), fixed)
    if settings.evaluator != AUTO:
        return EVALUATORS[settings.evaluator], "it was asked for", source
    epochs = pace.images_worth(seconds) / pace.train_images
    trained = source.facts["supernet"]["seconds"] if source else 0
    return *choose_evaluator(epochs, settings.trials, seconds, trained), source


def _describe_evaluator(evaluator: Evaluator, reason: str) -> str:
    return f"Evaluator: {evaluator.name}, because {reason}."


def _affordable_design(ground: Ground, plan: Plan, pace: Pace, record: Record) -> Proposal | None:
    design = designed(record.candidates(), record.facts())
    if pace.per_image(design.network) > plan.tiers[0].per_image:
        return None
    choices = completed(ground.space, design.choices, Random(0))
    return built(ground.space, choices, budget_usage(ground.budget))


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
