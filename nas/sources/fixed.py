"""One given network, for `nas train`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import isfinite
from typing import Any

from safetensors.torch import save

from evaluators.model import Model, weights_digest
from evaluators.training.learner import FROM_IMAGENET, RECOVERY, TRANSFER
from evaluators.training.trainer import Job
from nas.budgets.units import COUNTED, format_cost, format_duration, format_shape
from nas.execution.executor import Executor
from nas.execution.inputs import Inputs, Setup
from nas.execution.open_run import OpenRun
from nas.execution.throughput import MIN_SECONDS
from nas.files import write_atomically
from nas.models.compatibility import Checked, check_against
from nas.models.loader import LoadedModel, load_model
from nas.options.declaration import TRAIN
from nas.runs.candidate import Candidate, Origin
from nas.runs.results import Results
from nas.runs.state import Schedule
from nas.sources.base import CandidateSource, NewCandidate, SourceRequest, Window
from nas.sources.retraining import compare, with_class_names
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape
from search_spaces.graph.rewriting import as_logits
from search_spaces.spaces.space import TaskShape

_MAX_EPOCHS = 300  # when only a time is given
_WEIGHTS_FILE = "inherited.safetensors"


def request_fixed(setup: Setup) -> SourceRequest | None:
    options = setup.options
    if options.command != TRAIN:
        return None
    setup.progress.status("Getting the network")
    (name,) = options.from_
    loaded = load_model(name, options.pick, weights=not options.scratch, progress=setup.progress)

    def input_for(task: TaskShape) -> Shape:
        return _sized(loaded, task, options.input).network.input

    return SourceRequest(partial(FixedSource, loaded=loaded), input_for, [loaded])


def _sized(loaded: LoadedModel, task: TaskShape, input: Shape | None) -> Model:
    model = loaded.sized_for(input) if input else loaded.nearest_to(task)
    return Model(as_logits(model.network), model.weights if loaded.trained else {})


class FixedSource(CandidateSource):
    name = "fixed"

    def __init__(self, inputs: Inputs, loaded: LoadedModel) -> None:
        super().__init__(inputs)
        options, self._loaded = inputs.options, loaded
        model = _sized(loaded, inputs.shape, options.input)
        checked = Checked(model, None, [], [])
        if model.weights:
            checked = check_against(loaded, model, inputs.data, inputs.setup.task)
        model = checked.model.with_classes(inputs.shape.classes)
        self._checked = checked
        # These are the data's classes that an earlier run has taught it.
        names = loaded.classes if model.weights and not loaded.is_imported else None
        self._known = set(names or ()) & set(inputs.data.classes)
        if checked.mismatch and self._known:
            model = with_class_names(checked.model, loaded.classes or (), inputs.data.classes)
        elif checked.mismatch:
            model = model.without_classifier()
        self._model = model
        self._pick = loaded.run and loaded.run.pick(options.pick)
        self._costs = inputs.deployment.costs(model.network)
        for metric, limit in options.budget.limits.items():
            if metric in COUNTED and (cost := getattr(self._costs, metric)) > limit:
                raise InputError(
                    f"for these classes and this input, {loaded.name} has "
                    f"{format_cost(metric, cost)}, which is over the budget of {options.budget}. "
                    "Give a larger --budget, or cut it to this one with `nas compress`"
                )

    def title(self) -> str:
        return "one network, trained"

    def resume_key(self) -> dict[str, Any]:
        model = self._model
        return {"network": model.network.fingerprint, "weights_digest": weights_digest([model])}

    def notes(self) -> list[str]:
        start = f"the weights of {self._loaded.credit}" if self._model.weights else "scratch"
        notes = [f"Starting from {start}, at {format_shape(self._model.network.input)}."]
        if self._checked.mismatch and self._known:
            added = len(self.inputs.data.classes) - len(self._known)
            notes.append(
                f"It keeps {len(self._known):,} of its classes, and learns {added:,} more."
            )
        elif self._checked.mismatch:
            notes.append(f"It gets a new classifier, since {self._checked.mismatch}.")
        parent = self._loaded.run
        if parent and parent.budget.limits and not self.inputs.options.budget.limits:
            notes.append(
                f"It is no longer held to {parent.budget}: it was over that, is for another "
                "target, or has packed weights, which training makes dense. See --budget."
            )
        return notes + self._checked.notes

    def caveats(self) -> list[str]:
        return self._checked.caveats

    def plan(self, executor: Executor, window: Window) -> Schedule:
        throughput, network = executor.throughput, self._model.network
        tested = 3 if self._is_retraining else 1  # The comparison runs both models again.
        closing = throughput.closing(network, tested * [throughput.per_image(network)])
        deadline = max(window.end - closing, window.start + max(window.seconds, MIN_SECONDS) / 2)
        epochs = window.length.epochs
        how_long = f"{epochs} epochs" if epochs else format_duration(window.end)
        executor.run.progress.note(
            f"Training {format_cost('macs', self._costs.macs)} for {how_long}."
        )
        return Schedule(deadline, final_images=(epochs or _MAX_EPOCHS) * throughput.train_images)

    def required(self, executor: Executor) -> Iterator[NewCandidate]:
        if executor.run.record.candidates():
            return
        (network, weights), pick = self._model, self._pick
        origin, has_floor = Origin(), bool(weights) and not self._checked.mismatch
        if weights:
            stored = {key: value.contiguous() for key, value in weights.items()}
            write_atomically(executor.run.folder.path / _WEIGHTS_FILE, save(stored))
            origin = Origin(
                model=self._loaded.name,
                credit=self._loaded.credit,
                weights=_WEIGHTS_FILE,
                transfer=not has_floor or bool(pick and pick.origin.transfer),
                rate=self._rate(executor) if has_floor else None,
            )
        # Another device's timing of the very same network still holds.
        parent = self._loaded.run
        is_same = parent and parent.state.remote and "target" not in self.inputs.options.given
        measured = pick.measurement if is_same and pick and pick.network == network else None
        yield NewCandidate(network, self._costs, {}, origin, (), measured, has_floor)

    def configure(self, executor: Executor, candidate: Candidate, job: Job) -> Job:
        seen = self._loaded.provenance
        if candidate.origin.transfer and seen and seen.includes_imagenet:
            return replace(job, tuning=FROM_IMAGENET)
        tuning = TRANSFER if candidate.origin.transfer else RECOVERY
        return replace(job, tuning=tuning._replace(rate=candidate.origin.rate or tuning.rate))

    def conclude(self, run: OpenRun) -> None:
        results, loaded = Results(run.folder.path), self._loaded
        if self._is_retraining and results.best:
            run.progress.status(f"Comparing it with {loaded.name}")
            old, new = loaded.sized_for(None), results.model(results.best)
            run.state.comparison = compare(run, loaded.name, old, loaded.classes or (), new)
            run.record.save_state()

    @property
    def _is_retraining(self) -> bool:
        """Whether the weights know some of these classes, from other data than this."""
        return bool(self._known) and self._loaded.data_digest != self.inputs.data.digest

    def _rate(self, executor: Executor) -> float | None:
        """Returns the learning rate for a pick that was trained from scratch, as a share.

        It is this training's share of the images that it and the pick's own see. So a short one
        keeps what was learned, and one far longer than the pick's own is like a fresh start.
        """
        pick, throughput = self._pick, executor.throughput
        if not (pick and pick.result) or (pick.origin.model and not pick.origin.rate):
            return None
        images: float = (executor.run.length.epochs or _MAX_EPOCHS) * throughput.train_images
        if isfinite(executor.run.seconds_left):
            seconds = max(executor.run.seconds_left, MIN_SECONDS)
            images = min(images, seconds / throughput.per_image(pick.network))
        return max(RECOVERY.rate, images / (images + pick.result.images))
