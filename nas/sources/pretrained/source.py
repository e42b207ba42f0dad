"""Trained models, and what can be cut or grown from them, as a source of candidates."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest
from math import isfinite, log, nan
from random import Random
from typing import Any

from evaluators.compression import names
from evaluators.compression.masks import Packer, importances
from evaluators.model import Model, weights_digest
from evaluators.runtimes import ConversionError
from evaluators.training.learner import RESHAPING
from evaluators.training.trainer import Job
from nas.budgets.budget import Budget
from nas.budgets.units import format_shape
from nas.execution.executor import Executor, assess
from nas.execution.halving import Entry
from nas.execution.inputs import Inputs, Setup
from nas.execution.open_run import OpenRun
from nas.execution.throughput import Throughput
from nas.files import write_atomically
from nas.models.compatibility import check_against, trained_model
from nas.models.loader import LoadedModel, load_model
from nas.models.names import TIMM, find_run
from nas.options.declaration import AUTO, ONE_SHOT, SIZE, TRAIN
from nas.runs.candidate import Candidate, Origin
from nas.runs.state import Finalist, Original, Schedule
from nas.samplers import open_sampler
from nas.samplers.base import ListDomain
from nas.samplers.history import Outcome
from nas.sources.base import CandidateSource, NewCandidate, Preview, SourceRequest, Window
from nas.sources.pretrained.base_models import BaseModels
from nas.sources.pretrained.compressor import Compressor
from nas.sources.pretrained.planner import FINE_TUNING, TIERS, Planner, make_plan
from nas.sources.pretrained.shortlist import IMAGENET_WEIGHTS, pick_pretrained
from nas.sources.pretrained.sizes import for_photos, resolution
from nas.sources.pretrained.source_model import TIER_RATIO, CompressionSpec, SourceModel
from search_spaces.errors import InputError
from search_spaces.graph.costs import Costs
from search_spaces.graph.ops import Shape
from search_spaces.graph.serialization import to_json
from search_spaces.spaces.space import Choices, TaskShape

_LEADER_SHARE = 0.65  # About this much of the time goes to trainings that only one worker can do.


def request_pretrained(setup: Setup) -> SourceRequest | None:
    options, progress = setup.options, setup.progress
    if options.command == TRAIN or options.backbones or not options.from_:
        return None
    progress.status("Getting the models")
    given = [
        load_model(name, options.pick if find_run(name) else None, weights=True, progress=progress)
        for name in options.from_
        if name != AUTO
    ]
    is_auto = AUTO in options.from_

    def input_for(task: TaskShape) -> Shape:
        shapes = [_model_for(loaded, task, options.input).network.input for loaded in given]
        shapes += [for_photos(task).input] if is_auto else []
        if options.input and options.input not in shapes:
            name = given[0].name if given else "a pretrained model"
            raise InputError(f"{name} takes {format_shape(shapes[0])}; leave --input out")
        return max(shapes)

    models = [*given, IMAGENET_WEIGHTS] if is_auto else given
    return SourceRequest(partial(PretrainedSource, given=given), input_for, models)


def _model_for(loaded: LoadedModel, task: TaskShape, input: Shape | None) -> Model:
    return trained_model(loaded, for_photos(task) if loaded.name.startswith(TIMM) else task, input)


class PretrainedSource(CandidateSource):
    name = "pretrained"

    def __init__(self, inputs: Inputs, given: Sequence[LoadedModel]) -> None:
        super().__init__(inputs)
        options, setup = inputs.options, inputs.setup
        self._auto = pick_pretrained(inputs) if AUTO in options.from_ else None
        if self._auto:
            given = [*given, load_model(self._auto, weights=True, progress=setup.progress)]
        if len({loaded.name for loaded in given}) < len(given):
            raise InputError("two of the models to start from have the same name; give each once")
        models = [_model_for(loaded, inputs.shape, options.input) for loaded in given]
        if any(model.network.input[0] != inputs.shape.input[0] for model in models):
            raise InputError(
                "some of these networks take grey images and some colour; give one kind"
            )
        self._digest = weights_digest(models)
        self._sampler = open_sampler(options.sampler)
        self._sources: list[SourceModel] = []
        self._notes, self._caveats = list[str](), list[str]()
        for loaded, model in zip(given, models, strict=True):
            model, mismatch, notes, caveats = check_against(loaded, model, inputs.data, setup.task)
            self._notes += [f"Starting from the weights of {loaded.credit}.", *notes]
            self._caveats += caveats
            if mismatch:
                self._notes.append(f"It gets a new classifier, since {mismatch}.")
                model = model.with_classes(inputs.shape.classes).without_classifier()
            source = SourceModel(
                loaded.name, loaded.credit, model, bool(mismatch), options, inputs.deployment
            )
            source.check()
            self._sources.append(source)
        self._attempted: set[tuple[str, str]] = set()  # Some of these specs gave no new candidate.
        # Only one compressor is kept at a time, as it holds many activations.
        self._compressor: Compressor | None = None

    def title(self) -> str:
        return f"from {' and '.join(source.name for source in self._sources)}"

    def resume_key(self) -> dict[str, Any]:
        return {"weights_digest": self._digest, AUTO: self._auto}

    def notes(self) -> list[str]:
        return self._notes

    def caveats(self) -> list[str]:
        return self._caveats

    def preview(self, throughput: Throughput | None, window: Window) -> Preview:
        assert throughput
        plan = make_plan(self._sources, throughput, window)
        planned = {"resolutions": plan.resolutions, "trial_images": plan.trial_images}
        return Preview(Planner(self._sources, throughput, plan).describe(), planned)

    def speedup(self, executor: Executor, window: Window, slots: int) -> float:
        is_racing = self._sources[0].is_searching and isfinite(window.end)
        return 1 / (_LEADER_SHARE + (1 - _LEADER_SHARE) / slots) if is_racing else 1

    def prepare(self, executor: Executor, window: Window) -> None:
        run, earlier = executor.run, executor.run.state.pretrained_plan
        if earlier is None or earlier.length != window.length:
            run.state.pretrained_plan = make_plan(
                self._sources, executor.throughput, window, earlier
            )
            for source in self._sources:
                run.state.originals.setdefault(source.name, Original(source.credit))
            run.record.save_state()
            for line in self._planner(executor).describe():
                run.progress.note(line)
        for source in self._sources:
            self._base_models(executor, source).prepared()

    def plan(self, executor: Executor, window: Window) -> Schedule:
        return self._planner(executor).schedule(window.start)

    def required(self, executor: Executor) -> Iterator[NewCandidate]:
        for source, spec in self._untried(executor, required=True):
            if new := self._compress(executor, source, spec):
                yield new

    def propose(self, executor: Executor, entries: Sequence[Entry]) -> NewCandidate | None:
        """The sampler chooses among the untried specs, by the results of the others."""
        options, history = self.inputs.options, [entry.outcome for entry in entries]
        while untried := self._untried(executor, required=False):
            offers = []
            for rank, (source, spec) in enumerate(untried):
                choices = _choices(source, spec.method, resolution(spec.network), spec)
                offers.append(_outcome(choices, self._expected(executor, source, spec), -rank))
            known = [outcome.choices for outcome in (*history, *offers)]
            decisions = {key: list(dict.fromkeys(c[key] for c in known)) for key in known[0]}
            domain = ListDomain(decisions, options.minimize, offers, TIERS)
            index = self._sampler.choose(domain, history, Random(f"{options.seed} {len(untried)}"))
            if new := self._compress(executor, *untried[index or 0]):
                return new
        return None

    def describe(self, run: OpenRun, candidate: Candidate) -> Outcome:
        return _outcome(candidate.choices, candidate.costs, 0)

    def configure(self, executor: Executor, candidate: Candidate, job: Job) -> Job:
        source = next(source for source in self._sources if source.name == candidate.origin.model)
        first_method, options = candidate.origin.method.split("+")[0], self.inputs.options
        is_cut = first_method in (*names.CUTTING, *names.PACKING)
        job = replace(
            job,
            tuning=RESHAPING if first_method in names.GROWING else source.tuning(job.network),
            distillation=self._base_models(executor, source).distillation(is_cut),
        )
        if not candidate.origin.is_packed:
            return job
        importance = None
        if options.criterion in names.MASK_CRITERIA and options.criterion != names.MAGNITUDE:
            start = Model(job.network, job.inherited or {})
            pruner = Compressor(source, start, self.inputs.data.train).pruner
            importance = importances(pruner.seen, options.criterion)
        size, is_gradual = options.budget.limits[SIZE], options.schedule != ONE_SHOT
        return replace(
            job, constraint=Packer(candidate.origin.packing, size, is_gradual, importance)
        )

    def finalists(
        self, executor: Executor, schedule: Schedule, entries: Sequence[Entry]
    ) -> list[Finalist]:
        self._compressor = None
        left = schedule.deadline - executor.run.clock.elapsed
        return self._planner(executor).finalists(schedule, entries, left, executor.pool.slots)

    def conclude(self, run: OpenRun) -> None:
        """Measures the whole models, for the table of before and after."""
        data, deployment = self.inputs.data, self.inputs.deployment
        for number, source in enumerate(self._sources, start=1):
            if run.state.originals[source.name].val:
                continue
            run.progress.status(f"Testing {source.name}")
            file = run.folder.start_file(f"{FINE_TUNING}-{number}")
            model = Model.read(file) if source.needs_new_head else source.model
            shape, costs = model.network.input, deployment.costs(model.network)
            (measured,) = deployment.measure([model.network])
            run.state.originals[source.name] = Original(
                credit=source.credit,
                fine_tuned=source.needs_new_head,
                input=shape,
                network=to_json(model.network),
                costs=costs.counted(),
                latency_ms=measured.latency_ms if measured else None,
                predicted_latency_ms=costs.latency_ms,
                hardware=run.state.hardware,
                val=assess(run, model, data.val.at(shape), data.val.labels).metrics,
                test=assess(run, model, *data.test.exact(shape)).metrics,
            )

    def _planner(self, executor: Executor) -> Planner:
        assert executor.run.state.pretrained_plan
        return Planner(self._sources, executor.throughput, executor.run.state.pretrained_plan)

    def _base_models(self, executor: Executor, source: SourceModel) -> BaseModels:
        return BaseModels(source, self._planner(executor), executor)

    def _untried(
        self, executor: Executor, required: bool
    ) -> list[tuple[SourceModel, CompressionSpec]]:
        """The models take turns, each with its most promising spec."""
        planner, candidates = self._planner(executor), executor.run.record.candidates()
        tried = self._attempted | {(c.origin.model, c.origin.spec) for c in candidates}
        each = [
            [(source, spec) for spec in planner.specs(source)[0 if required else 1]]
            for source in self._sources
        ]
        turns = filter(None, chain(*zip_longest(*each)))
        return [(source, spec) for source, spec in turns if (source.name, _key(spec)) not in tried]

    def _budget(self, executor: Executor, source: SourceModel, spec: CompressionSpec) -> Budget:
        """A cheaper tier's share is of the first candidate's cost, or the whole model's if less."""
        if spec.share == 1:
            return source.dense_budget
        metric, record = self.inputs.options.minimize[0], executor.run.record
        first = [c.costs for c in record.candidates() if c.origin.source == self.name][:1]
        whole = self.inputs.deployment.costs(self._planner(executor).working_size(source))
        top = min(getattr(costs, metric) for costs in [whole, *first])
        return Budget({**source.dense_budget.limits, metric: spec.share * top})

    def _expected(self, executor: Executor, source: SourceModel, spec: CompressionSpec) -> Costs:
        """An untried spec is expected to change all costs alike, and to fill its budget."""
        uncut = self.inputs.deployment.costs(spec.network)
        usage = self._budget(executor, source, spec).usage(uncut) or 1
        return Costs(*(cost and cost / usage for cost in uncut))  # type: ignore[arg-type]

    def _compress(
        self, executor: Executor, source: SourceModel, spec: CompressionSpec
    ) -> NewCandidate | None:
        """Returns None if the result is over the budget, or is a candidate already."""
        run, budget, train = executor.run, self.inputs.options.budget, self.inputs.data.train
        run.progress.status(f"Fitting {source.name} to the budget: {spec.method}")
        self._attempted.add((source.name, _key(spec)))
        bases, compressor = self._base_models(executor, source), self._compressor
        if not spec.methods:  # The plain model has not been trained for sparsity, or cut by steps.
            compressor = Compressor(source, bases.original(), train)
        elif compressor is None or compressor.source is not source:
            compressor = self._compressor = Compressor(source, bases.prepared(), train)
        try:
            model, measurement, used = compressor.packable(
                spec, self._budget(executor, source, spec)
            )
        except ConversionError as error:
            run.progress.note(f"{source.name}, {spec}, was passed over: {error}")
            return None
        costs = self.inputs.deployment.costs(model.network)
        if source.packing:  # Its file will be made to fit.
            costs = costs._replace(weight_bytes=int(budget.limits[SIZE]))
        is_over = budget.usage(measurement.applied_to(costs) if measurement else costs) > 1
        if is_over or run.record.find(model.network, source.name):
            return None
        file = run.folder.start_file(
            f"{model.network.fingerprint}-{self._sources.index(source) + 1}"
        )
        write_atomically(file, model.to_bytes())
        method = "+".join(used + source.packing) or names.PLAIN
        choices = _choices(source, method, resolution(model.network), spec)
        run.state.add_decisions({name: (option,) for name, option in choices.items()})
        origin = Origin(
            model=source.name,
            method=method,
            spec=_key(spec),
            credit=source.credit,
            weights=file.relative_to(run.folder.path).as_posix(),
            transfer=source.needs_new_head,
        )
        return NewCandidate(
            model.network, costs, choices, origin, (), measurement, not source.packing
        )


def _key(spec: CompressionSpec) -> str:
    return f"{spec}, for {spec.share:.0%} of the budget"


def _choices(source: SourceModel, method: str, side: int, spec: CompressionSpec) -> Choices:
    return {
        "source": source.name,
        "method": method,
        "resolution": side,
        "tier": round(spec.share, 2),
    }


def _outcome(choices: Choices, costs: Costs, prior: float) -> Outcome:
    tier = round(-log(float(choices["tier"])) / log(TIER_RATIO))
    return Outcome(choices, costs, tier, [log(float(choices["resolution"]))], prior, prior, nan)
