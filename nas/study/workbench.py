"""Carrying out a run's trainings, so that no crash, of the driver or a worker, loses one."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import isfinite
from pathlib import Path

from safetensors.torch import load, load_file, save

from evaluators.data.dataset import Dataset
from evaluators.hardware.device import describe_device
from evaluators.hardware.target import INT8
from evaluators.training.checkpoint import Checkpoint
from evaluators.training.distillation import Distillation
from evaluators.training.inference import Confusion, balanced_accuracy, judged, predict
from evaluators.training.model import Model, State
from evaluators.training.onnx_inference import predict_onnx, quantize
from evaluators.training.speed import Speed
from evaluators.training.trainer import RECIPE, Job, Trained, train
from nas.budgets.units import format_cost, format_duration
from nas.files import write_atomically
from nas.progress import Progress
from nas.runs.folder import RunFolder
from nas.runs.record import (
    COMPLETE,
    FAILED,
    FINAL,
    INHERITED,
    PROMOTION,
    TRIAL,
    Candidate,
    Evaluation,
    Record,
    learning_of,
)
from nas.runs.run import BALANCED
from nas.study.clock import Clock
from nas.study.planning import Throughput
from nas.study.speeds import steadied
from nas.targets.deployment import Deployment
from nas.workers.dispatcher import Assignment, Dispatcher
from nas.workers.messages import Failed, Finished, Measured, Message, Progressed, Saved
from nas.workers.pool import InProcess
from nas.workers.work import SpeedProbe, Training, WorkerContext
from search_spaces.errors import InputError
from search_spaces.graph.network import Network

_ROLES = {INHERITED: "Start", TRIAL: "Trial", PROMOTION: "Longer trial", FINAL: "Full training"}
_RESULTS = ("images", "seconds", "device", "val_accuracy")
_PATIENCE, _GRACE_SECONDS = 4, 5.0


def patience(predicted: float) -> float:
    """The seconds for a trial: so many that only a very busy machine changes its result."""
    return _PATIENCE * predicted + _GRACE_SECONDS


def _as_it_is(_: Candidate, job: Job) -> Job:
    return job


@dataclass
class Workbench:
    """A training is queued in the record, then run. Its files are written before its result."""

    folder: RunFolder
    record: Record
    clock: Clock
    progress: Progress
    deployment: Deployment
    site: WorkerContext
    seed: int
    distillation: Distillation | None = None
    adjust: Callable[[Candidate, Job], Job] = _as_it_is
    scores_trials: bool = False  # workers find the training-free scores that a candidate lacks
    dispatcher: Dispatcher = field(init=False)
    _ends: dict[int, float] = field(default_factory=dict)  # of the evaluations under way, at most

    def __post_init__(self) -> None:
        self.is_balanced = self.folder.read_settings()["objective"] == BALANCED
        self.dispatcher = Dispatcher(InProcess(self.site), self.progress)

    @property
    def data(self) -> Dataset:
        return self.site.data

    @property
    def slots(self) -> int:
        return self.dispatcher.runner.slots

    def throughput(self, repeatable: bool = False) -> Throughput:
        """Of one worker. It is measured once, so that a resumed run proposes what it would have."""
        name = f"speed on {self.dispatcher.runner.seat}"
        if name not in self.record.facts():
            self.progress.status("Measuring training speed")
            measured = self.dispatcher.run(SpeedProbe, lambda _: None)
            assert isinstance(measured, Measured)
            speed = Speed(*measured.speed)
            self.record.set_fact(name, steadied(speed, measured.machine) if repeatable else speed)
        speed = Speed(*self.record.facts()[name]).shared(self.dispatcher.runner.sharing)
        return Throughput.of(speed, self.data, self.distillation)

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
        snapshot = Checkpoint.first_whole([self.folder.progress_file(running.id)])
        if snapshot.images >= images:
            raise InputError(
                f"{self.folder.path} is already {snapshot.images / len(self.data.train):.1f} "
                "epochs in; give more --epochs, or another --out"
            )
        allowed = snapshot.seconds + seconds
        self.record.update_evaluation(running.id, planned_images=images, allowed_seconds=allowed)

    def share(self, deadline: float, fraction: float) -> float:
        """Seconds for one training, as a fraction of all the time that workers have to spare."""
        now = self.clock.elapsed
        taken = sum(max(0, end - now) for end in self._ends.values())
        return min(deadline - now, fraction * (self.slots * (deadline - now) - taken))

    def wait_for_worker(self, deadline: float) -> None:
        """Starts what is queued or was interrupted, until a worker is free for more.

        Trainings are cut short at `deadline` on the run's clock.
        """
        for evaluation in self.record.unfinished():
            if evaluation.id not in self._ends:
                self._begin(evaluation, deadline)
        self.dispatcher.wait_for_worker()

    def run_queued(self, deadline: float) -> None:
        if self.record.unfinished():
            self.wait_for_worker(deadline)
            self.dispatcher.drain()

    def _begin(self, evaluation: Evaluation, deadline: float) -> None:
        candidate = self.record.candidate(evaluation.candidate)
        size = format_cost("macs", candidate.costs.macs)
        title = f"{_ROLES[evaluation.phase]} of #{candidate.id}, {size}"
        if evaluation.phase == INHERITED:
            weights = self._inherited(candidate) or {}
            score, confusion = self.validate(Model(candidate.network, weights))
            device = describe_device(self.site.device)
            done = Finished(save(weights), 0, 0.0, score, device, None, (), (), confusion)
            return self._end(evaluation, title, done)
        snapshot = self.folder.progress_file(evaluation.id)
        follow = self._follower(title, snapshot, self.folder.checkpoint_file(evaluation.id))

        def order() -> Training:
            start = Checkpoint.first_whole([snapshot, *self.folder.checkpoint_files(candidate)])
            now = self.clock.elapsed
            # A run that is resumed with fewer workers has more finalists under way than slots.
            turn = min(1, self.slots / len(self._ends)) if evaluation.phase == FINAL else 1
            seconds = min(evaluation.allowed_seconds, start.seconds + turn * (deadline - now))
            self._ends[evaluation.id] = now + seconds - start.seconds
            job = Job(candidate.network, evaluation.planned_images, seconds, evaluation.seed, start)
            job = replace(job, inherited=self._inherited(candidate), distillation=self.distillation)
            scored = self.scores_trials and not candidate.scores
            return Training(train, self._shipped(self.adjust(candidate, job)), scored)

        def receive(message: Message) -> None:
            follow(message)
            if isinstance(message, Finished | Failed):
                del self._ends[evaluation.id]
                self._end(evaluation, title, message)

        self._ends[evaluation.id] = 0
        return self.dispatcher.submit(Assignment(order, receive))

    def _follower(
        self, title: str, snapshot: Path, plateau: Path | None
    ) -> Callable[[Message], None]:
        """Shows a training's progress, and keeps its checkpoints."""
        first: tuple[float, float] | None = None

        def follow(message: Message) -> None:
            nonlocal first
            if isinstance(message, Progressed):
                now, left, others = self.clock.elapsed, self.clock.left, len(self._ends) - 1
                then, done = first = first or (now, message.done)
                if not isfinite(left):
                    left = (now - then) * (1 - message.done) / max(message.done - done, 1e-9)
                beside = f", beside {others} more" if others > 0 else ""
                self.progress.status(f"{title}: {message.done:.0%}{beside}", left)
            if isinstance(message, Saved | Finished) and plateau and message.plateau:
                write_atomically(plateau, message.plateau)
            if isinstance(message, Saved):
                write_atomically(snapshot, message.snapshot)
                self.clock.save()

        return follow

    def _end(self, evaluation: Evaluation, title: str, ending: Finished | Failed) -> None:
        candidate, folder = self.record.candidate(evaluation.candidate), self.folder
        plateau = folder.checkpoint_file(evaluation.id)
        if isinstance(ending, Finished) and self.deployment.target.precision == INT8:
            ending = self._quantized(candidate.network, ending, evaluation.id)
        if isinstance(ending, Finished):
            write_atomically(folder.weights_file(evaluation.id), ending.weights)
            result = {key: getattr(ending, key) for key in _RESULTS} | {"state": COMPLETE}
            result["val_balanced_accuracy"] = balanced = balanced_accuracy(ending.confusion)
            result["merit"] = balanced if self.is_balanced else ending.val_accuracy
            outcome = f"{result['merit']:.1%}{' balanced' * self.is_balanced} on validation"
            if evaluation.phase == TRIAL and folder.supernet_file.exists():
                outcome += " with the supernet's weights"
            elif ending.images:
                outcome += f" after {ending.images / len(self.data.train):.1f} epochs"
            earlier = candidate.finished if plateau.exists() else []
            stale = [folder.checkpoint_file(done.id) for done in earlier]
        else:
            result = {"state": FAILED, "failure": ending.reason}
            outcome, stale = f"failed: {ending.reason}", [plateau]
        with self.record.transaction():
            self.record.update_evaluation(evaluation.id, ended=self.clock.elapsed, **result)
            if isinstance(ending, Finished):
                self.record.set_scores(candidate.id, ending.scores or candidate.scores)
                learning = {"curve": ending.curve, "confusion": ending.confusion}
                self.record.set_detail(candidate.id, learning_of(evaluation), learning)
            self.clock.save()
        for file in [folder.progress_file(evaluation.id), *stale]:
            file.unlink(missing_ok=True)
        left = self.clock.left
        suffix = f" ({format_duration(max(0, left))} left)" if isfinite(left) else ""
        self.progress.note(f"{title}: {outcome}{suffix}")

    def prepare(self, name: str, title: str, job: Job, store: Callable[[Trained], None]) -> None:
        """A training whose result is no candidate, but what candidates are made from."""
        snapshot = self.folder.progress_file(name)

        def order() -> Training:
            start = Checkpoint.first_whole([snapshot])
            return Training(train, self._shipped(replace(job, seed=self.seed, start=start)))

        done = self.dispatcher.run(order, self._follower(title, snapshot, None))
        assert isinstance(done, Finished)
        store(
            Trained(
                load(done.weights),
                done.images,
                done.seconds,
                done.val_accuracy,
                done.curve,
                done.confusion,
            )
        )
        self.clock.save()
        snapshot.unlink(missing_ok=True)
        epochs = done.images / len(self.data.train)
        self.progress.note(
            f"{title}: {done.val_accuracy:.1%} on validation after {epochs:.1f} epochs"
        )

    def validate(self, model: Model) -> tuple[float, Confusion]:
        val, device = self.data.val, self.site.device
        return judged(predict(model.module(), val.at(model.network.input), device), val.labels)

    def _inherited(self, candidate: Candidate) -> State | None:
        if (own := self.folder.model_file(candidate.fingerprint)).exists():
            return Model.read(own).weights
        files = (self.folder.inherited_file, self.folder.supernet_file)
        return next((load_file(file) for file in files if file.exists()), None)

    def _quantized(self, network: Network, done: Finished, evaluation: int) -> Finished | Failed:
        """With the int8 file's accuracy: networks differ in what quantising costs them."""
        train, val = self.data.train.at(network.input), self.data.val.at(network.input)
        try:
            model = quantize(network, load(done.weights), train)
            score, confusion = judged(predict_onnx(model, val), self.data.val.labels)
        except Exception as error:  # ONNX Runtime's errors have no narrower class in common
            return Failed(f"could not be quantised: {error}")
        write_atomically(self.folder.int8_file(evaluation), model)
        return done._replace(val_accuracy=score, confusion=confusion)

    def _shipped(self, job: Job) -> Job:
        """Workers have the unlabelled images already."""
        distillation = job.distillation and job.distillation._replace(unlabelled=None)
        return replace(job, distillation=distillation, balanced=self.is_balanced)
