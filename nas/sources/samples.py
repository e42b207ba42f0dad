"""Random networks of several spaces at matched cost, for `nas explore`. They have one rung."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from math import inf
from numbers import Real
from pathlib import Path
from statistics import fmean
from typing import Any

from evaluators.data import named_set
from evaluators.hardware.measurement import Measurement
from evaluators.scores.proxy import training_free_scores
from evaluators.training.speed import Speed
from nas.budgets.units import format_cost, format_shape
from nas.execution.executor import Executor
from nas.execution.halving import Entry
from nas.execution.inputs import Inputs, Setup
from nas.execution.open_run import OpenRun
from nas.execution.throughput import Throughput
from nas.exploration import ERROR, LATENCY, SCORE
from nas.exploration.exploration import Exploration
from nas.exploration.narrowing import narrowed_file, write_study
from nas.exploration.sampling import common_band, sampled, scale_of
from nas.exploration.scaling import shape_of
from nas.models.names import label
from nas.models.spaces import find_space, space_relative_to
from nas.options.declaration import AUTO, EXPLORE, Options
from nas.options.resolution import space_names
from nas.runs.candidate import Candidate, Origin
from nas.runs.record import ACCURACY, LATENCY_SHARES, SAMPLES
from nas.runs.results import Results
from nas.runs.state import ExplorationPlan, ExploredSpace, Schedule
from nas.samplers.context import SearchContext
from nas.sources.base import CandidateSource, NewCandidate, SourceRequest, Window
from nas.sources.space import supernet
from nas.sources.space.context import OpenSpace, open_space
from nas.sources.space.evaluators import PROXY, SUPERNET, TRAIN
from nas.targets.lookup import names_file
from nas.targets.measuring import save_latency_shares
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import TaskShape
from search_spaces.user_code import blamed, load_object, names_code

# These were chosen by hand.
_TRAINED, _UNTRAINED = 48, 200  # samples of each space, by default
_SAMPLING_SHARE, _JUDGING_SHARE = 0.3, 0.88  # of the time; the blocks are timed in the rest
_MIN_RELIABLE_IMAGES = 5000  # Fewer, if also under an epoch, say less than the training-free score.
_MIN_BATCHES, _MAX_EPOCHS = 12, 20
_TIMED = 32  # networks of each space whose blocks are timed
_TIMED_TOGETHER = 16
_PROBES = 6
_OTHER_DRAWS = 10_000  # apart from any sample's own number


def request_samples(setup: Setup) -> SourceRequest | None:
    options = setup.options
    if options.command != EXPLORE:
        return None
    makers = dict(zip(space_names(options), map(find_space, options.space), strict=True))

    @cache
    def opened(task: TaskShape) -> list[OpenSpace]:
        spaces = [replace(make(task), name=name) for name, make in makers.items()]
        for pattern, wanted in options.decisions.items():
            having = [at for at, space in enumerate(spaces) if space.matching(pattern)]
            for index in having or [0]:  # If no space has the decision, the first refuses it.
                spaces[index] = spaces[index].narrowed({pattern: wanted})
        return [open_space(space, setup, options.minimize[:1]) for space in spaces]

    def input_for(task: TaskShape) -> Shape:
        opened(task)  # This refuses a budget that a space cannot meet.
        return task.input

    return SourceRequest(partial(SampleSource, opened=opened), input_for)


class SampleSource(CandidateSource):
    name = "samples"

    def __init__(self, inputs: Inputs, opened: Callable[[TaskShape], list[OpenSpace]]) -> None:
        super().__init__(inputs)
        self._contexts = [space.context for space in opened(inputs.shape)]
        self._digests = [space.digest for space in opened(inputs.shape)]
        self._band = common_band(self._contexts)
        given = inputs.options.evaluator
        is_file = isinstance(given, str) and names_code(given)
        self._function = load_object(given) if is_file else given if callable(given) else None

    def title(self) -> str:
        return f"exploring {', '.join(context.space.name for context in self._contexts)}"

    def resume_key(self) -> dict[str, Any]:
        return {"space_digest": self._digests}

    def survey(self, run: OpenRun) -> None:
        """Samples that need no training are drawn and judged here."""
        if run.state.exploration is None:
            evaluator = self._choose_evaluator(run)
            outcomes = {} if self._function else {PROXY: SCORE, LATENCY: LATENCY}
            run.state.exploration = ExplorationPlan(evaluator, outcomes.get(evaluator, ERROR))
        if self.trains(run):
            return
        record, plan = run.record, _plan(run)
        self._sample(run, self._contexts, _UNTRAINED)
        if self._function:
            plan.judge = f"the error that {plan.evaluator} gave"
            known = record.details(names=[ACCURACY])
            for sample in _in_time(run, [c for c in record.candidates() if c.id not in known]):
                record.save_detail(sample.id, ACCURACY, self._accuracy(sample))
        elif plan.evaluator == LATENCY:
            plan.judge = f"their {'predicted' if run.state.remote else 'measured'} latency"
            self._time(run, [sample for sample in record.candidates() if not sample.measurement])
        else:
            plan.judge = "their training-free scores, which predict the order of accuracies"
            for sample in _in_time(run, [c for c in record.candidates() if not c.scores]):
                record.save_candidate(
                    replace(sample, scores=[*training_free_scores(sample.network)])
                )

    def trains(self, run: OpenRun) -> bool:
        return not self._function and _plan(run).evaluator in (TRAIN, SUPERNET)

    def speedup(self, executor: Executor, window: Window, slots: int) -> float:
        return slots if _plan(executor.run).evaluator == TRAIN else 1

    def prepare(self, executor: Executor, window: Window) -> None:
        run, plan, contexts = executor.run, _plan(executor.run), self._contexts
        if plan.evaluator == SUPERNET:
            seconds = supernet.SHARE * max(1, window.seconds) / len(contexts)
            plan.supernets = plan.supernets or [
                supernet.largest_choices(context, executor.throughput, seconds)
                for context in contexts
            ]
            run.record.save_state()
            for number, (context, choices) in enumerate(zip(contexts, plan.supernets, strict=True)):
                if not (file := run.folder.start_file(f"supernet-{number + 1}")).exists():
                    supernet.train_supernet(context, choices, executor, seconds, file)
            contexts = [within for within, _ in map(supernet.family_of, contexts, plan.supernets)]
        self._sample(run, contexts, _TRAINED)

    def plan(self, executor: Executor, window: Window) -> Schedule:
        """No training is cut short, since all must see the same number of images."""
        run, plan, throughput = executor.run, _plan(executor.run), executor.throughput
        samples = run.record.candidates()
        if plan.evaluator == SUPERNET:
            plan.images = throughput.batch_size
            plan.judge = "their validation error with a supernet's weights"
        elif not plan.images:
            pace = fmean(throughput.per_image(sample.network) for sample in samples)
            images = _images_each(run, throughput, pace, len(samples), window.slots)
            plan.images = max(_MIN_BATCHES * throughput.batch_size, images)
            epochs = plan.images / throughput.train_images
            plan.judge = f"their validation error after {epochs:.2g} epochs"
        until = _JUDGING_SHARE * window.end
        return Schedule(inf, trial_images=plan.images, trials_until=until, max_trials=len(samples))

    def propose(self, executor: Executor, entries: Sequence[Entry]) -> NewCandidate | None:
        run = executor.run
        sample = next((c for c in run.record.candidates() if not c.origin.source), None)
        if sample is None:
            return None
        return NewCandidate(sample.network, sample.expected, sample.choices, sample.origin)

    def conclude(self, run: OpenRun) -> None:
        samples = run.record.candidates()
        if self.trains(run):
            _note_unjudged(run, sum(not sample.evaluations for sample in samples))
        known = run.record.details(names=[LATENCY_SHARES])
        for number, sample in enumerate(samples[: _TIMED * len(self._contexts)]):
            if sample.id not in known and (run.seconds_left > 1 or number < _PROBES):
                run.progress.status("Timing the blocks", run.seconds_left)
                save_latency_shares(run.record, self.inputs.deployment, sample)
        run.record.save_state()
        if len((exploration := Exploration(Results(run.folder.path))).samples):
            write_study(narrowed_file(run.folder.path), exploration.study())

    def _choose_evaluator(self, run: OpenRun) -> str:
        options = self.inputs.options
        if options.evaluator != AUTO:
            return label(options.evaluator)
        name, reason = PROXY, "there are no images"
        if self.inputs.dataset:
            throughput = Throughput(Speed.measure(self.inputs.setup.device), self.inputs)
            probes = (
                sampled(c, self._band, at, ()) for c in self._contexts for at in range(_PROBES)
            )
            pace = fmean([throughput.per_image(probe.network) for probe in probes if probe] or [1])
            count = (run.length.trials or _TRAINED) * len(self._contexts)
            images = max(0, _images_each(run, throughput, pace, count, options.workers or 1))
            if images >= min(_MIN_RELIABLE_IMAGES, throughput.train_images):
                name = TRAIN
            reason = f"the time gives each network {images / throughput.train_images:.2g} epochs"
        run.progress.note(f"Evaluator: {name}, because {reason}.")
        return name

    def _sample(self, run: OpenRun, contexts: Sequence[SearchContext], usual: int) -> None:
        """The spaces take turns, so that they are matched wherever the time ends."""
        record, plan, band = run.record, _plan(run), common_band(contexts)
        self._describe_spaces(run, contexts)
        drawn = {
            number: detail[SAMPLES] for number, detail in record.details(names=[SAMPLES]).items()
        }
        seen = {
            name: {c.fingerprint for c in record.candidates() if name in drawn[c.id]}
            for name in plan.spaces
        }
        wanted, waiting = run.length.trials or usual, list(contexts)
        until = run.clock.elapsed + _SAMPLING_SHARE * max(run.seconds_left, 1)
        while waiting and (run.clock.elapsed < until or not seen[waiting[0].space.name]):
            context = waiting.pop(0)
            name, own = context.space.name, seen[context.space.name]
            run.progress.status(f"Sampling {name}: {len(own)} of {wanted}", run.seconds_left)
            # A small space may have nothing new at one cost, and still have at another.
            draws = (sampled(context, band, len(own) + at * _OTHER_DRAWS, own) for at in range(3))
            if len(own) < wanted and (new := next(filter(None, draws), None)):
                file = f"starts/supernet-{contexts.index(context) + 1}.safetensors"
                origin = Origin(weights=file if plan.supernets else None)
                with record.transaction():
                    sample = record.find(new.network) or record.add_candidate(
                        new.network, new.costs, new.used, origin
                    )
                    spaces = drawn.setdefault(sample.id, {})
                    spaces[name] = {**shape_of(new.network), "choices": new.used}
                    record.save_detail(sample.id, SAMPLES, spaces)
                own.add(new.network.fingerprint)
                waiting.append(context)
            elif not own:
                ends = " to ".join(format_cost(context.metrics[0], end) for end in band)
                raise InputError(f"no network of {name} was found at {ends}; explore it alone")

    def _describe_spaces(self, run: OpenRun, contexts: Sequence[SearchContext]) -> None:
        options, plan = self.inputs.options, _plan(run)
        for context, given in zip(contexts, options.space, strict=True):
            space = context.space
            plan.spaces[space.name] = ExploredSpace(
                source=space_relative_to(Path.cwd(), given) if isinstance(given, str) else None,
                pinned=[name for pattern in options.decisions for name in space.matching(pattern)],
                scale=scale_of(space),
                decisions=space.decisions,
                implied={name: list(implied) for name, implied in space.implied.items()},
            )
            run.state.add_decisions(space.decisions)
        plan.options = _search_options(options)
        run.record.save_state()

    def _time(self, run: OpenRun, samples: list[Candidate]) -> None:
        """Networks of every space are timed together, so that drift favours none."""
        for number, _ in enumerate(_in_time(run, samples)):
            if number % _TIMED_TOGETHER == 0:
                group = samples[number : number + _TIMED_TOGETHER]
                results = self.inputs.deployment.measure_each([sample.network for sample in group])
                for sample, result in zip(group, results, strict=True):
                    if isinstance(result, Measurement):
                        run.record.save_measurement(sample.id, result)

    def _accuracy(self, sample: Candidate) -> float:
        name = label(self.inputs.options.evaluator)
        assert self._function
        with blamed(name):
            accuracy: object = self._function(sample.network, dict(sample.choices))
        if not (isinstance(accuracy, Real) and 0 <= float(accuracy) <= 1):
            raise InputError(f"{name} must return an accuracy from 0 to 1, not {accuracy!r}")
        return float(accuracy)


def _plan(run: OpenRun) -> ExplorationPlan:
    assert run.state.exploration
    return run.state.exploration


def _images_each(run: OpenRun, throughput: Throughput, pace: float, count: int, slots: int) -> int:
    left = _JUDGING_SHARE * run.length.seconds - run.clock.elapsed
    seconds = 0.85 * left * slots / count - throughput.validation(pace)  # The rest is overhead.
    return round(min(seconds / pace, _MAX_EPOCHS * throughput.train_images))


def _in_time(run: OpenRun, samples: Sequence[Candidate]) -> Iterator[Candidate]:
    """Yields the samples until the time for judging them ends."""
    for number, sample in enumerate(samples):
        if run.clock.elapsed > _JUDGING_SHARE * run.length.seconds:
            _note_unjudged(run, len(samples) - number)
            return
        run.progress.status(f"Judging {number + 1:,} of {len(samples):,}", run.seconds_left)
        yield sample


def _note_unjudged(run: OpenRun, count: int) -> None:
    if count:
        run.progress.note(f"The time ended with {count:,} to judge; more --time goes on.")


def _search_options(options: Options) -> dict[str, Any]:
    """Returns what a search of the narrowed space needs. None stands for a Python object."""
    names = ("budget", "classes", "seed", "objective", "label", "group", "split")
    kept = {name: options.given[name] for name in names if name in options.given}
    if options.input:
        kept["input"] = format_shape(options.input)
    for name in {"data", "target"} & options.given.keys():
        value, kept[name] = options.given[name], None
        if isinstance(value, str | os.PathLike):
            is_path = not named_set(value) if name == "data" else names_file(value, Path.cwd())
            kept[name] = str(Path(value).resolve() if is_path else value)
    return kept
