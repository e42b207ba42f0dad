"""Carrying out a run's trainings and final measurements, so that a crash loses none of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path

import torch
from safetensors.torch import load_file, save

from evaluators.data.dataset import Dataset
from evaluators.hardware.device import describe_device
from evaluators.hardware.target import INT8
from evaluators.training import TrainingError
from evaluators.training.checkpoint import Checkpoint
from evaluators.training.distillation import Teaching
from evaluators.training.inference import accuracy, onnx_accuracy, quantize, trained_module
from evaluators.training.model import Model, State
from evaluators.training.speed import Speed
from evaluators.training.trainer import RECIPE, Job, Trained, train
from nas.analysis.front import best_filling, front_of
from nas.budgets.budget import Budget
from nas.budgets.units import format_cost, format_duration
from nas.runs.folder import RunFolder, write_atomically
from nas.runs.record import (
    COMPLETE,
    FAILED,
    FINAL,
    INHERITED,
    PROMOTION,
    RUNNING,
    TRIAL,
    Candidate,
    Evaluation,
    Record,
    designed,
)
from nas.study.clock import Clock
from nas.study.planning import Pace
from nas.study.progress import Progress
from nas.targets.deployment import Deployment
from search_spaces.errors import InputError
from search_spaces.graph.network import Network

_ROLES = {INHERITED: "Start", TRIAL: "Trial", PROMOTION: "Longer trial", FINAL: "Full training"}


def _as_it_is(_: Candidate, job: Job) -> Job:
    return job


@dataclass
class Workbench:
    """A training is queued in the record, then run. Its files are written before its result."""

    folder: RunFolder
    record: Record
    clock: Clock
    progress: Progress
    data: Dataset
    device: torch.device
    seed: int
    deployment: Deployment
    teaching: Teaching | None = None
    adjust: Callable[[Candidate, Job], Job] = _as_it_is

    def pace(self) -> Pace:
        """Measured once per device, so that a resumed run proposes what it would have."""
        name = f"speed on {describe_device(self.device)}"
        if name not in self.record.facts():
            self.progress.status("Measuring training speed")
            self.record.set_fact(name, Speed.measure(self.device))
        return Pace.of(Speed(*self.record.facts()[name]), self.data, self.teaching)

    def queue(self, candidate: int, phase: str, images: int, seconds: float) -> int:
        return self.record.add_evaluation(
            candidate=candidate,
            phase=phase,
            planned_images=images,
            allowed_seconds=seconds,
            seed=self.seed,
            recipe=RECIPE,
        )

    def reschedule(self, running: Evaluation, images: int, seconds: float) -> None:
        """Gives an interrupted training `images` in all, or `seconds` more."""
        file = self.folder.progress_file(running.id)
        snapshot = Checkpoint.read(file) if file.exists() else Checkpoint({}, 0)
        if snapshot.images >= images:
            raise InputError(
                f"{self.folder.path} is already {snapshot.images / len(self.data.train):.1f} "
                "epochs in; give more --epochs, or another --out"
            )
        allowed = snapshot.seconds + seconds
        self.record.update_evaluation(running.id, planned_images=images, allowed_seconds=allowed)

    def run_queued(self, deadline: float) -> None:
        """Runs what is queued or was interrupted, cut short at `deadline` on the run's clock."""
        for candidate in self.record.candidates():
            for evaluation in candidate.evaluations:
                if evaluation.state == RUNNING:
                    self._run(candidate, evaluation, deadline)

    def _run(self, candidate: Candidate, evaluation: Evaluation, deadline: float) -> None:
        snapshot = self.folder.progress_file(evaluation.id)
        plateau = self.folder.checkpoint_file(evaluation.id)
        source = snapshot if snapshot.exists() else self.folder.latest_checkpoint(candidate)
        start = Checkpoint.read(source) if source else Checkpoint({}, 0)
        size = format_cost("macs", candidate.costs.macs)
        title = f"{_ROLES[evaluation.phase]} of #{candidate.id}, {size}"
        began = self.clock.elapsed
        first = max(start.progress, start.images / evaluation.planned_images)

        def show(done: float) -> None:
            left = self.clock.left
            if not isfinite(left):
                left = (self.clock.elapsed - began) * (1 - done) / max(done - first, 1e-9)
            self.progress.status(f"{title}: {done:.0%}", left)

        inherited = self._inherited(candidate)
        job = Job(
            candidate.network,
            evaluation.planned_images,
            min(evaluation.allowed_seconds, start.seconds + deadline - began),
            evaluation.seed,
            start,
            inherited,
            teaching=self.teaching,
            on_plateau_end=lambda checkpoint: self.keep(plateau, checkpoint),
            on_snapshot=lambda checkpoint: self.keep(snapshot, checkpoint),
            on_progress=show,
        )
        try:
            if evaluation.phase == INHERITED:
                assert inherited
                model = Model(candidate.network, inherited)
                weights, images, seconds, score = inherited, 0, 0.0, self.validate(model)
            else:
                job = self.adjust(candidate, job)
                weights, images, seconds, score = train(job, self.data, self.device)
            if self.deployment.target.precision == INT8:
                score = self._quantize(candidate.network, weights, evaluation.id)
        except TrainingError as error:
            self.record.update_evaluation(evaluation.id, state=FAILED, failure=str(error))
            outcome, stale = f"failed: {error}", [plateau]
        else:
            write_atomically(self.folder.weights_file(evaluation.id), save(weights))
            self.record.update_evaluation(
                evaluation.id,
                state=COMPLETE,
                images=images,
                seconds=seconds,
                device=describe_device(self.device),
                val_accuracy=score,
            )
            outcome = f"{score:.1%} on validation"
            if evaluation.phase == TRIAL and self.folder.supernet_file.exists():
                outcome += " with the supernet's weights"
            elif images:
                outcome += f" after {images / len(self.data.train):.1f} epochs"
            earlier = candidate.finished if plateau.exists() else []
            stale = [self.folder.checkpoint_file(done.id) for done in earlier]
        self.clock.save()
        for file in [snapshot, *stale]:
            file.unlink(missing_ok=True)
        left = self.clock.left
        suffix = f" ({format_duration(max(0, left))} left)" if isfinite(left) else ""
        self.progress.note(f"{title}: {outcome}{suffix}")

    def prepare(self, name: str, title: str, job: Job, store: Callable[[Trained], None]) -> None:
        """A training whose result is no candidate, but what candidates are made from."""
        snapshot, clock = self.folder.progress_file(name), self.clock

        def show(done: float) -> None:
            self.progress.status(
                f"{title}: {done:.0%}", clock.left if isfinite(clock.left) else None
            )

        job = replace(
            job,
            seed=self.seed,
            start=Checkpoint.read(snapshot) if snapshot.exists() else None,
            on_snapshot=lambda checkpoint: self.keep(snapshot, checkpoint),
            on_progress=show,
        )
        store(trained := train(job, self.data, self.device))
        clock.save()
        snapshot.unlink(missing_ok=True)
        epochs = trained.images / len(self.data.train)
        self.progress.note(
            f"{title}: {trained.val_accuracy:.1%} on validation after {epochs:.1f} epochs"
        )

    def validate(self, model: Model) -> float:
        val = self.data.val
        return accuracy(model.module(), val.at(model.network.input), val.labels, self.device)

    def keep(self, file: Path, checkpoint: Checkpoint) -> None:
        write_atomically(file, checkpoint.to_bytes())
        self.clock.save()

    def _inherited(self, candidate: Candidate) -> State | None:
        if (own := self.folder.model_file(candidate.fingerprint)).exists():
            return Model.read(own).weights
        files = (self.folder.inherited_file, self.folder.supernet_file)
        return next((load_file(file) for file in files if file.exists()), None)

    def _quantize(self, network: Network, weights: State, evaluation: int) -> float:
        """The int8 file's validation accuracy: networks differ in what quantising costs them."""
        train, val = self.data.train.at(network.input), self.data.val.at(network.input)
        try:
            model = quantize(network, weights, train)
            score = onnx_accuracy(model, val, self.data.val.labels)
        except Exception as error:  # ONNX Runtime's errors have no narrower class in common
            raise TrainingError(f"could not be quantised: {error}") from None
        write_atomically(self.folder.int8_file(evaluation), model)
        return score

    def measure_front(self, metrics: Sequence[str], budget: Budget) -> None:
        """Latency and test accuracy, once every choice of what to train has been made."""
        self.record.set_hardware(**self.deployment.describe())
        candidates, facts = self.record.candidates(), self.record.facts()
        if not any(one.result for one in candidates):
            reasons = {done.failure for one in candidates for done in one.evaluations}
            raise TrainingError(f"no network could be trained ({'; '.join(map(str, reasons))})")
        self.progress.status("Measuring latency")
        timed: set[int] = set()
        while True:  # a new measurement can bring other networks onto the front
            design = designed(candidates, facts) if "design" in facts else None
            rivals = filter(
                None, [design, design and best_filling(candidates, design, metrics, budget)]
            )
            picks = list(dict.fromkeys([*front_of(candidates, metrics, budget), *rivals]))
            if not (waiting := [one for one in picks if one.id not in timed]):
                break
            found = self.deployment.measure([one.network for one in waiting])
            for candidate, measurement in zip(waiting, found, strict=True):
                self.record.set_measurement(candidate.id, measurement)
                timed.add(candidate.id)
            candidates = self.record.candidates()
        self._test(picks or candidates)

    def _test(self, chosen: list[Candidate]) -> None:
        shape, pixels = None, torch.empty(0)
        for candidate in sorted(chosen, key=lambda one: one.network.input):
            result, network = candidate.result, candidate.network
            if result is None or result.test_accuracy is not None:
                continue
            self.progress.status(f"Testing #{candidate.id}")
            if shape != network.input:
                shape, pixels = network.input, self.data.test.from_originals(network.input)
            module = trained_module(network, load_file(self.folder.weights_file(result.id)))
            scores = {"test_accuracy": accuracy(module, pixels, self.data.test.labels, self.device)}
            if self.deployment.target.precision == INT8:
                model = self.folder.int8_file(result.id).read_bytes()
                scores["float_test_accuracy"] = scores["test_accuracy"]
                scores["test_accuracy"] = onnx_accuracy(model, pixels, self.data.test.labels)
            self.record.update_evaluation(result.id, **scores)
