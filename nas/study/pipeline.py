"""A study from start to finish. The same command again resumes it, or extends it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import inf
from statistics import fmean
from typing import Any

from evaluators.hardware.device import using_threads
from evaluators.training.checkpoint import Checkpoint
from evaluators.training.speed import Speed
from nas.budgets.units import format_duration
from nas.dashboard.page import write_report
from nas.execution.executor import Executor
from nas.execution.open_run import Clock, OpenRun
from nas.execution.throughput import Throughput
from nas.files import write_atomically
from nas.options.declaration import DEFAULT_SECONDS, Options
from nas.progress import Progress
from nas.runs.record import Record
from nas.runs.results import Results
from nas.runs.settings import converter
from nas.runs.state import HEAT_SHARE, Length
from nas.sources.base import CandidateSource, Window
from nas.study.final_evaluation import evaluate_front
from nas.study.lanes import lanes, next_lane
from nas.study.opening import Study, open_study
from nas.study.scheduler import Scheduler
from nas.targets.measuring import measure
from nas.workers.pool import InProcess
from nas.workers.sizing import driver_cores, fastest_worker_count, open_pool, workers_per_gpu
from nas.workers.work import WorkerContext
from search_spaces.errors import InputError


def run_study(options: Options, progress: Progress) -> None:
    study = open_study(options, progress)
    folder = study.inputs.setup.folder
    with folder.writing(study.resume_key, study.settings) as record:
        _store_inputs(study)
        for note in study.notes:
            progress.note(note)
        clock = Clock(record, progress.began)
        if length := _next_length(options, record, clock.elapsed):
            run = OpenRun(study.inputs, record, clock, length)
            _begin(run)
            try:
                _run_sources(run, study.sources)
            finally:
                clock.save()
            record.state.finished = True
            record.save_state()
        else:
            progress.note("This run has finished. More --time, --epochs or --trials extends it.")
        write_report(Results(folder.path))


def preview_study(options: Options, progress: Progress) -> dict[str, Any]:
    """Returns what `run_study` would do, and writes nothing."""
    study = open_study(options, progress)
    inputs, slots, throughput = study.inputs, options.workers or 1, None
    if inputs.dataset:
        with using_threads(max(1, driver_cores() // slots)):
            speed = Speed.measure(inputs.setup.device).shared(
                workers_per_gpu(inputs.setup.device, slots)
            )
        throughput = Throughput(speed, inputs)
    length = Length(options.time or DEFAULT_SECONDS, None, options.trials)
    start, lines, plans = progress.elapsed, list(study.notes), []
    for done, source in enumerate(study.sources):
        end = start + (length.seconds - start) / (len(study.sources) - done)
        if options.has_heats:
            end = start + HEAT_SHARE * length.seconds
        preview = source.preview(throughput, Window(start, end, length, slots, options.has_heats))
        lines += preview.lines
        plans.append(preview.plan)
        start = end
    if options.has_heats:
        lines.append("Whichever does better on validation then gets the rest of the time.")
    folder = inputs.setup.folder
    if folder.settings_file.exists():
        lines.append(f"{folder.path} exists, so that run would be resumed in the time it has left.")
    else:
        lines.append(f"The run would be written to {folder.path}.")
    planned = {"plan": plans[0] if len(plans) == 1 else plans, "description": lines}
    return {
        "out": str(folder.path),
        **study.resume_key,
        **converter.unstructure(study.settings),
        **planned,
    }


def _store_inputs(study: Study) -> None:
    folder, data, profile = (
        study.inputs.setup.folder,
        study.inputs.dataset,
        study.inputs.deployment.profile,
    )
    # With its own profile, a run prices networks alike when it is resumed, here or elsewhere.
    if profile and not folder.profile_file.exists():
        write_atomically(folder.profile_file, profile.to_bytes())
    if data:
        write_atomically(folder.split_file, json.dumps(data.split, indent=0).encode())
        write_atomically(folder.provenance_file, study.provenance.to_bytes(with_groups=True))


def _next_length(options: Options, record: Record, elapsed: float) -> Length | None:
    """Returns the length as it is now given, or else as before. None means that it has had it."""
    earlier = record.state.length
    if record.state.finished and record.state.design and options.data is None:
        return None  # A design without data is made once.
    seconds, epochs, trials = earlier or Length(DEFAULT_SECONDS)
    if options.time or options.epochs:
        seconds, epochs = options.time or inf, options.epochs
    if earlier is None:
        return Length(seconds, epochs, options.trials)
    tried = trials or len(record.candidates()) // max(1, len(options.space))
    has_more_trials = (options.trials or 0) > tried
    if has_more_trials and not options.time:
        seconds = max(seconds, elapsed + DEFAULT_SECONDS)
    if epochs:
        is_longer = epochs > (earlier.epochs or 0)
    else:
        is_longer = seconds > (elapsed if earlier.epochs else earlier.seconds)
    if record.state.finished and not (is_longer or has_more_trials):
        return None
    # More time is for more candidates too, unless their number is given again.
    return Length(seconds, epochs, options.trials or (None if is_longer else trials))


def _begin(run: OpenRun) -> None:
    """If the run's length is new, every source plans again for the time that is left."""
    state, used = run.state, format_duration(run.clock.elapsed)
    if state.length and state.length != run.length:
        _check_not_past(run)
    if state.length:
        run.progress.note(f"Resuming {run.folder.path}, {used} in.")
    if state.length != run.length:
        state.length, state.lanes, state.finished = run.length, {}, False
    run.folder.report_file.unlink(missing_ok=True)  # It would show a finished run.
    measure(run.record, run.inputs.deployment, [])  # This notes the hardware, and saves the state.


def _check_not_past(run: OpenRun) -> None:
    """Refuses a length that would end a training under way, and discard its progress."""
    if run.seconds_left < 1:
        used = format_duration(run.clock.elapsed)
        raise InputError(f"--time is a run's total, and this one has used {used}; give more")
    for running in run.record.unfinished() if run.length.epochs else ():
        snapshot = Checkpoint.first_whole([run.folder.progress_file(running.id)])
        if (epochs := snapshot.images / len(run.inputs.data.train)) >= (run.length.epochs or inf):
            raise InputError(
                f"{run.folder.path} is already {epochs:.1f} epochs in; give more --epochs, or "
                "another --out"
            )


def _run_sources(run: OpenRun, sources: Sequence[CandidateSource]) -> None:
    for source in sources:
        source.survey(run)
    if training := [source for source in sources if source.trains(run)]:
        with _open_executor(run, training) as executor:
            for source, lane in lanes(run, training):
                Scheduler(executor, source, lane).run()
        if not run.record.candidates():
            run.state.lanes = {}
            run.record.save_state()
            raise InputError(
                f"no network came within {run.inputs.options.budget}; raise the budget or add "
                "methods. If the machine was busy while it was timed, run the command again"
            )
        evaluate_front(run)
    for source in sources:
        source.conclude(run)


@contextmanager
def _open_executor(run: OpenRun, sources: Sequence[CandidateSource]) -> Iterator[Executor]:
    setup, config = run.inputs.setup, run.inputs.setup.worker_config
    context = WorkerContext(run.inputs.data, run.inputs.teaching.unlabelled, setup.device)
    if not (config.workers or config.ray):
        config = config._replace(
            workers=_worker_count(Executor(run, InProcess(context)), context, sources)
        )
    if config.ray:
        run.progress.status("Starting Ray")
    with open_pool(config, context, run.inputs.deployment.benchmark_lock) as pool:
        if config.ray or (config.workers or 1) > 1:
            fewer = ", as there are no more cores" if pool.slots < (config.workers or 0) else ""
            run.progress.note(f"Workers: {pool.slots}, each with {pool.worker_description}{fewer}.")
        yield Executor(run, pool)


def _worker_count(
    alone: Executor, context: WorkerContext, sources: Sequence[CandidateSource]
) -> int:
    """A resumed run keeps its number of workers, since its plan was made for them."""
    run, counts = alone.run, alone.run.state.worker_counts
    if alone.pool.worker_description not in counts:
        window = Window(run.clock.elapsed, next_lane(run, len(sources)).end, run.length, 1)

        def speedup(slots: int) -> float:
            # After heats, the first source is the likeliest to have nearly all of the time.
            main = sources[:1] if run.inputs.options.has_heats else sources
            return fmean(source.speedup(alone, window, slots) for source in main)

        run.progress.status("Choosing the number of workers")
        is_parallel = speedup(2) > 1
        counts[alone.pool.worker_description] = (
            fastest_worker_count(context, run.seconds_left, speedup) if is_parallel else 1
        )
        run.record.save_state()
    return counts[alone.pool.worker_description]
