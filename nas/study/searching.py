"""A search from start to finish."""

from functools import cache
from random import Random
from typing import Any

from evaluators.hardware.device import using_threads
from evaluators.training.speed import Speed
from nas.budgets.units import format_duration
from nas.progress import Progress
from nas.runs.folder import RunFolder
from nas.runs.record import TRIAL, Record, designed
from nas.runs.run import Run
from nas.samplers.budget_fitting import Proposal, budget_usage, built
from nas.samplers.context import SearchContext
from nas.samplers.random_choices import completed
from nas.study import supernet
from nas.study.designing import design
from nas.study.evaluating import AUTO, EVALUATORS, PROXY, SUPERNET, Evaluator, choose_evaluator
from nas.study.funnel import Funnel
from nas.study.measuring import measure_front
from nas.study.opening import data_origin, describe_folder
from nas.study.planning import (
    FULL_EPOCHS,
    MIN_SECONDS,
    Plan,
    Throughput,
    describe_plan,
    largest_tier,
    make_plan,
)
from nas.study.preparing import fixed_settings, prepare
from nas.study.settings import DEFAULT_SECONDS, Settings
from nas.study.sitting import open_sitting
from nas.study.staffing import staffed
from nas.study.workbench import Workbench
from nas.workers.sizing import own_cores, sharing
from nas.workers.work import WorkerContext

_DESIGN_SECONDS = 80.0  # at most
_DESIGNS = 48
_DESIGN_SHARE = 0.02  # of a search with data


def run_search(settings: Settings, progress: Progress) -> Run:
    folder, fixed = RunFolder(settings.out), fixed_settings(settings)
    folder.check_available(fixed)
    device, data, context, school, lines, digests = prepare(settings, progress)
    free = data_origin(settings.data, data) | {"start": settings.start, **school.facts}
    with open_sitting(
        folder, fixed | digests, free, context.deployment, progress, lines
    ) as sitting:
        record = sitting.record
        record.set_fact("decisions", context.space.decisions)
        if data:
            bench = sitting.workbench(WorkerContext(data, school.unlabelled, device), settings.seed)
            bench.distillation, bench.scores_trials = school.distillation(), True
            _search(settings, context, bench)
        elif "design" not in record.facts():
            design(context, record, progress, *_design_effort(settings, sitting.clock.elapsed))
    return sitting.run


def preview_search(settings: Settings, progress: Progress) -> dict[str, Any]:
    device, data, context, school, lines, digests = prepare(settings, progress)
    folder, fixed, planned = RunFolder(settings.out), fixed_settings(settings) | digests, None
    if data:
        slots = settings.worker_config.workers or 1
        with using_threads(max(1, own_cores() // slots)):
            speed = Speed.measure(device).shared(sharing(device, slots))
        throughput = Throughput.of(speed, data, school.distillation())
        seconds = settings.seconds or DEFAULT_SECONDS
        spent = progress.elapsed + _DESIGN_SHARE * seconds
        evaluator, reason, source = _evaluator(
            settings, context, throughput, seconds - spent, fixed, slots
        )
        lines.append(_describe_evaluator(evaluator, reason))
        if evaluator is SUPERNET:
            how = f"train a supernet for {format_duration(supernet.SHARE * (seconds - spent))}"
            how = f"reuse the supernet of {source.path}" if source else how
            lines.append(f"Plan: {how}, rank its subnets, and train the best of each size on.")
        else:
            plan = make_plan(
                context, throughput, data, evaluator, seconds, spent, settings.trials, slots
            )
            lines += describe_plan(plan, context, throughput, spent)
            planned = plan.to_fact()
    else:
        count, seconds = _design_effort(settings, 0)
        lines.append(
            f"Plan: refine up to {count} designs in at most {format_duration(seconds)}, score them "
            "without training, and time the best beside MobileNetV2."
        )
    folder.check_available(fixed)
    lines.append(describe_folder(folder))
    return {"out": str(folder.path), **fixed, "plan": planned, "description": lines}


def _design_effort(settings: Settings, elapsed: float) -> tuple[int, float]:
    seconds = min(_DESIGN_SECONDS, 0.9 * (settings.seconds or DEFAULT_SECONDS) - elapsed)
    return settings.trials or _DESIGNS, seconds


def _search(settings: Settings, context: SearchContext, bench: Workbench) -> None:
    record, clock, progress = bench.record, bench.clock, bench.progress
    facts = record.facts()
    plan = Plan.from_fact(facts["plan"]) if "plan" in facts else None
    if not (asked := _length(settings, plan, bench)):
        return progress.note("This run has finished. A larger --time extends it.")
    clock.limit, trials = asked
    if plan:
        if (plan.seconds, plan.trials) != asked:
            clock.require_time()
        progress.note(f"Resuming {bench.folder.path}, {format_duration(clock.elapsed)} in.")
    else:
        record.set_fact("length", asked)

    if "design" not in facts:
        seconds = min(_DESIGN_SECONDS, _DESIGN_SHARE * clock.limit)
        design(context, record, progress, _DESIGNS, seconds, repeatable=bool(trials))
    chosen = cache(lambda: _chosen_evaluator(settings, context, bench, bool(trials)))
    # The evaluator depends on the workers, unless their number is left to depend on it.
    with staffed(bench, settings, lambda slots: chosen()[0].gain(slots)):
        _run_funnel(settings, context, bench, *chosen(), plan, trials)
    return measure_front(bench, settings.minimize, settings.budget)


def _chosen_evaluator(
    settings: Settings, context: SearchContext, bench: Workbench, repeatable: bool
) -> tuple[Evaluator, Run | None]:
    """It is chosen once, so that all of a run's trials are comparable."""
    if known := bench.record.facts().get("evaluator"):
        return EVALUATORS[known["name"]], None
    throughput, fixed = bench.throughput(repeatable), bench.folder.read_settings()
    evaluator, reason, source = _evaluator(
        settings, context, throughput, bench.clock.left, fixed, bench.slots
    )
    bench.record.set_fact("evaluator", {"name": evaluator.name, "reason": reason})
    bench.progress.note(_describe_evaluator(evaluator, reason))
    return evaluator, source


def _run_funnel(
    settings: Settings,
    context: SearchContext,
    bench: Workbench,
    evaluator: Evaluator,
    source: Run | None,
    plan: Plan | None,
    trials: int | None,
) -> None:
    record, clock, progress = bench.record, bench.clock, bench.progress
    throughput, opening = bench.throughput(repeatable=bool(trials)), None
    if evaluator is SUPERNET:
        context, opening = supernet.open_supernet(context, throughput, bench, source)
    if plan is None or (plan.seconds, plan.trials) != (clock.limit, trials):
        plan = make_plan(
            context,
            throughput,
            bench.data,
            evaluator,
            clock.limit,
            clock.elapsed,
            trials,
            bench.slots,
            plan,
        )
        _adopt(plan, throughput, bench)
        for line in describe_plan(plan, context, throughput, clock.elapsed):
            progress.note(line)
    if evaluator is not SUPERNET:
        opening = _affordable_design(context, plan, throughput, record)
    Funnel(context, plan, throughput, bench, settings, opening).run()


def _length(
    settings: Settings, plan: Plan | None, bench: Workbench
) -> tuple[float, int | None] | None:
    """The run's seconds and trials, as now given or as before. None if it has had them all."""
    record, facts = bench.record, bench.record.facts()
    if plan is None:
        seconds, trials = facts.get("length", (DEFAULT_SECONDS, None))
        return settings.seconds or seconds, settings.trials or trials
    done = sum(evaluation.phase == TRIAL for evaluation in record.evaluations())
    done = len(record.candidates()) - 1 if plan.evaluator == PROXY.name else done
    more_trials = settings.trials != plan.trials and (settings.trials or 0) > done
    extended = bench.clock.elapsed + DEFAULT_SECONDS if more_trials else 0
    seconds = settings.seconds or max(plan.seconds, extended)
    if facts["finished"] and seconds <= plan.seconds and not more_trials:
        return None
    return seconds, settings.trials or (plan.trials if seconds == plan.seconds else None)


def _evaluator(
    settings: Settings,
    context: SearchContext,
    throughput: Throughput,
    seconds: float,
    fixed: dict[str, Any],
    slots: int,
) -> tuple[Evaluator, str, Run | None]:
    """Also why, and the run whose supernet can be reused."""
    source, seconds = None, max(seconds, MIN_SECONDS)
    if settings.evaluator in (AUTO, SUPERNET.name):
        source = supernet.find_supernet(
            context, throughput, seconds, RunFolder(settings.out), fixed
        )
    if settings.evaluator != AUTO:
        return EVALUATORS[settings.evaluator], "it was asked for", source
    _, epochs = largest_tier(context, throughput, seconds)
    trained = source.facts["supernet"]["seconds"] if source else 0
    return *choose_evaluator(epochs, settings.trials, seconds, trained, slots), source


def _describe_evaluator(evaluator: Evaluator, reason: str) -> str:
    return f"Evaluator: {evaluator.name}, because {reason}."


def _affordable_design(
    context: SearchContext, plan: Plan, throughput: Throughput, record: Record
) -> Proposal | None:
    design = designed(record.candidates(), record.facts())
    if throughput.per_image(design.network) > plan.tiers[0].per_image:
        return None
    choices = completed(context.space, design.choices, Random(0))
    return built(context.space, choices, budget_usage(context.budget))


def _adopt(plan: Plan, throughput: Throughput, bench: Workbench) -> None:
    record = bench.record
    network = designed(record.candidates(), record.facts()).network
    seconds = throughput.per_image(network) * FULL_EPOCHS * throughput.train_images
    with record.transaction():
        record.set_fact("plan", plan.to_fact())
        record.set_fact("full_training", {"epochs": FULL_EPOCHS, "seconds": seconds})
        record.set_fact("finalists", None)
        record.set_fact("finished", False)
        bench.clock.save()
