"""A search from trained models, from start to finish."""

from dataclasses import asdict
from math import inf
from typing import Any

from evaluators.training.inference import balanced_accuracy, judged, predict
from evaluators.training.speed import Speed
from nas.budgets.units import format_duration
from nas.inheriting.opening import Opening, fixed_settings, open_sources
from nas.inheriting.parents import Parents
from nas.inheriting.plan import Plan
from nas.inheriting.race import Race
from nas.progress import Progress
from nas.runs.folder import RunFolder
from nas.runs.record import FINAL
from nas.runs.run import Run
from nas.study.measuring import measure_front
from nas.study.opening import data_origin, describe_folder
from nas.study.planning import Throughput
from nas.study.settings import DEFAULT_SECONDS, Settings
from nas.study.sitting import open_sitting
from nas.study.staffing import staffed
from nas.study.workbench import Workbench
from nas.workers.work import WorkerContext

Length = tuple[float, int | None, int | None]  # seconds, epochs and trials


def run_search(settings: Settings, progress: Progress) -> Run:
    folder, fixed = RunFolder(settings.out), fixed_settings(settings)
    folder.check_available(fixed)
    opening = open_sources(settings, progress)
    device, data, deployment = opening[:3]
    fixed, free = fixed | opening.fixed, data_origin(settings.data, data) | opening.free
    with open_sitting(folder, fixed, free, deployment, progress, opening.lines) as sitting:
        sitting.record.set_hardware(**deployment.describe())
        site = WorkerContext(data, opening.school.unlabelled, device)
        _search(settings, opening, sitting.workbench(site, settings.seed))
    return sitting.run


def preview_search(settings: Settings, progress: Progress) -> dict[str, Any]:
    folder, fixed = RunFolder(settings.out), fixed_settings(settings)
    folder.check_available(fixed)
    opening = open_sources(settings, progress)
    folder.check_available(fixed := fixed | opening.fixed)
    throughput = Throughput.of(Speed.measure(opening.device), opening.data)
    plan = Plan.make(
        opening.lineages, throughput, opening.data, _length(settings, None), progress.elapsed
    )
    lines = [*opening.lines, *plan.describe(opening.lineages), describe_folder(folder)]
    planned = {"resolutions": plan.resolutions, "trial_images": plan.trial_images}
    return {"out": str(folder.path), **fixed, "plan": planned, "description": lines}


def _length(settings: Settings, earlier: Length | None) -> Length:
    """As now given, or else as before."""
    seconds, epochs, trials = earlier or (DEFAULT_SECONDS, None, None)
    if settings.seconds or settings.epochs:
        seconds, epochs = settings.seconds or inf, settings.epochs
    return seconds, epochs, settings.trials or trials


def _is_longer(length: Length, earlier: Length, elapsed: float) -> bool:
    (seconds, epochs, trials), had = length, elapsed if earlier[1] else earlier[0]
    return (epochs > (earlier[1] or 0) if epochs else seconds > had) or (trials or 0) > (
        earlier[2] or 0
    )


def _search(settings: Settings, opening: Opening, bench: Workbench) -> None:
    clock, progress, facts = bench.clock, bench.progress, bench.record.facts()
    earlier = tuple(facts["length"]) if "length" in facts else None
    length = _length(settings, earlier)
    if earlier and facts["finished"] and not _is_longer(length, earlier, clock.elapsed):
        return progress.note("This run has finished. More --time or --epochs extends it.")
    clock.limit = length[0]
    if earlier:
        progress.note(f"Resuming {bench.folder.path}, {format_duration(clock.elapsed)} in.")
    if earlier and length != earlier:
        clock.require_time()
    with staffed(bench, settings):
        parents = Parents(
            opening.lineages, _plan(opening, bench, length, earlier), opening.school, bench
        )
        Race(settings, parents.plan, parents, bench).run()
    _measure_originals(parents, bench)
    return measure_front(bench, settings.minimize, settings.budget)


def _plan(opening: Opening, bench: Workbench, length: Length, earlier: Length | None) -> Plan:
    record, clock, progress, facts = bench.record, bench.clock, bench.progress, bench.record.facts()
    plan = Plan(bench.throughput(), **facts["plan"]) if earlier else None
    if plan is None or length != earlier:
        plan = Plan.make(
            opening.lineages, bench.throughput(), bench.data, length, clock.elapsed, plan
        )
        sources = {one.name: {"credit": one.credit} for one in opening.lineages}
        with record.transaction():
            record.set_fact("length", length)
            record.set_fact("plan", {k: v for k, v in asdict(plan).items() if k != "throughput"})
            record.set_fact("sources", facts.get("sources", sources))
            running = [one for one in record.unfinished() if one.phase == FINAL]
            if len(running) == 1 and not facts["finalists"]:  # it is the leader's
                bench.reschedule(running[0], plan.final_images, plan.seconds)
            else:
                record.set_fact("finalists", None)
            record.set_fact("trials_until", None)
            record.set_fact("finished", False)
            clock.save()
        for line in plan.describe(opening.lineages):
            progress.note(line)
    return plan


def _measure_originals(parents: Parents, bench: Workbench) -> None:
    """For the table of before and after, once every choice has been made."""
    sources, test = bench.record.facts()["sources"], bench.data.test
    for lineage in parents.lineages:
        if "val_accuracy" not in sources[lineage.name]:
            bench.progress.status(f"Testing {lineage.name}")
            model = parents.original(lineage)
            costs = bench.deployment.costs(model.network)
            (measured,) = bench.deployment.measure([model.network])
            pixels = test.from_originals(model.network.input)
            sources[lineage.name] |= {
                **costs.counted(),
                "input": model.network.input,
                "latency_ms": measured and measured.latency_ms,
                "hardware": bench.record.facts()["hardware"],
                "predicted_latency_ms": costs.latency_ms,
                "fine_tuned": lineage.foreign,
            }
            tested = judged(predict(model.module(), pixels, bench.site.device), test.labels)
            for part, (plain, confusion) in (("val", bench.validate(model)), ("test", tested)):
                sources[lineage.name][f"{part}_accuracy"] = plain
                sources[lineage.name][f"{part}_balanced_accuracy"] = balanced_accuracy(confusion)
    bench.record.set_fact("sources", sources)
