"""Carrying out a run's trainings, so that no crash, of the driver or a worker, loses one."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from math import isfinite
from pathlib import Path

from safetensors.torch import load, save
from torch import Tensor

from evaluators.data.pixels import Pixels
from evaluators.hardware.device import describe_device
from evaluators.hardware.target import FP32
from evaluators.model import Model, read_weights
from evaluators.prediction.temperature import with_temperature
from evaluators.runtimes import ConversionError
from evaluators.tasks import Assessment
from evaluators.training.checkpoint import Checkpoint
from evaluators.training.inference import outputs_of
from evaluators.training.speed import Speed
from evaluators.training.trainer import RECIPE, Job, train
from nas.budgets.units import format_cost, format_duration
from nas.execution.open_run import OpenRun
from nas.execution.throughput import Throughput, remembered
from nas.files import write_atomically
from nas.runs.candidate import (
    COMPLETE,
    FAILED,
    FINAL,
    INHERITED,
    PROMOTION,
    TRIAL,
    Candidate,
    Evaluation,
)
from nas.workers.dispatcher import Assignment, Dispatcher
from nas.workers.messages import Failed, Finished, Measured, Message, Progressed, Receiver, Saved
from nas.workers.pool import WorkerPool
from nas.workers.work import SpeedProbe, Training

_PHASES = {INHERITED: "Start", TRIAL: "Trial", PROMOTION: "Longer trial", FINAL: "Full training"}


class Executor:
    """A training is queued in the record, then run. Its files are written before its result."""

    def __init__(self, run: OpenRun, pool: WorkerPool) -> None:
        self.run, self.pool = run, pool
        self.dispatcher = Dispatcher(pool, run.progress)
        self._ends: dict[int, float] = {}  # when each evaluation under way will end, at the latest

    @cached_property
    def throughput(self) -> Throughput:
        """One worker's. It is measured once, so that a resumed run proposes what it would have."""
        speeds, kind = self.run.state.speeds, self.pool.worker_description
        if kind not in speeds:
            self.run.progress.status("Measuring training speed")
            measured = self.dispatcher.run(SpeedProbe, lambda _: None)
            assert isinstance(measured, Measured)
            speed = Speed(*measured.speed)
            # With --trials, the same command is to give the same networks.
            speeds[kind] = remembered(speed, measured.machine) if self.run.length.trials else speed
            self.run.record.save_state()
        return Throughput(Speed(*speeds[kind]).shared(self.pool.workers_per_gpu), self.run.inputs)

    def queue(self, candidate: int, phase: str, images: int, seconds: float) -> int:
        record, seed = self.run.record, self.run.inputs.options.seed
        number = record.next_id("evaluations")
        record.save_evaluation(Evaluation(number, candidate, phase, images, seconds, seed, RECIPE))
        return number

    def reschedule(self, running: Evaluation, images: int, seconds: float) -> None:
        """Gives an interrupted training `images` in all, or `seconds` more."""
        snapshot = Checkpoint.first_whole([self.run.folder.progress_file(running.id)])
        images = images if images > snapshot.images else running.planned_images
        allowed = snapshot.seconds + seconds
        self.run.record.save_evaluation(
            replace(running, planned_images=images, allowed_seconds=allowed)
        )

    def share(self, deadline: float, fraction: float) -> float:
        """Returns seconds for one training, as a fraction of all that the workers have to spare."""
        now = self.run.clock.elapsed
        if not isfinite(deadline):
            return deadline
        taken = sum(max(0, end - now) for end in self._ends.values())
        return min(deadline - now, fraction * (self.pool.slots * (deadline - now) - taken))

    def start(
        self,
        evaluation: Evaluation,
        configure: Callable[[Candidate, Job], Job],
        deadline: float,
        scored: bool = False,
    ) -> None:
        """Hands a queued or interrupted training to the next free worker, unless one has it.

        It is cut short at `deadline` on the run's clock. If it is `scored`, the worker also finds
        the training-free scores that the candidate lacks.
        """
        if evaluation.id in self._ends:
            return
        folder, clock = self.run.folder, self.run.clock
        candidate = self.run.record.candidate(evaluation.candidate)
        size = format_cost("macs", candidate.costs.macs)
        title = f"{_PHASES[evaluation.phase]} of #{candidate.id}, {size}"
        if evaluation.phase == INHERITED:
            self._finish(evaluation, title, self._untrained_result(candidate))
            return
        snapshot = folder.progress_file(evaluation.id)
        follow = self._follower(title, snapshot, folder.checkpoint_file(evaluation.id))

        def make_work() -> Training:
            start = Checkpoint.first_whole([snapshot, *folder.checkpoint_files(candidate)])
            now = clock.elapsed
            # A run that is resumed with fewer workers has more finalists under way than slots.
            turn = min(1, self.pool.slots / len(self._ends)) if evaluation.phase == FINAL else 1
            seconds = min(evaluation.allowed_seconds, start.seconds + turn * (deadline - now))
            self._ends[evaluation.id] = now + seconds - start.seconds
            job = Job(
                candidate.network,
                evaluation.planned_images,
                seconds,
                start=start,
                inherited=self._starting_model(candidate).weights or None,
                distillation=self.run.inputs.teaching.distillation(),
            )
            return self._work(configure(candidate, job), scored and not candidate.scores)

        def receive(message: Message) -> None:
            follow(message)
            if isinstance(message, Finished | Failed):
                del self._ends[evaluation.id]
                self._finish(evaluation, title, message)

        self._ends[evaluation.id] = 0
        self.dispatcher.submit(Assignment(make_work, receive))

    def train_base(self, title: str, job: Job, file: Path) -> Finished:
        """Trains a model that is no candidate, but that candidates are made from, into `file`."""
        snapshot = self.run.folder.progress_file(file.stem)

        def make_work() -> Training:
            return self._work(replace(job, start=Checkpoint.first_whole([snapshot])))

        done = self.dispatcher.run(make_work, self._follower(title, snapshot, None))
        assert isinstance(done, Finished)
        write_atomically(file, Model(job.network, load(done.weights)).to_bytes())
        self.run.clock.save()
        snapshot.unlink(missing_ok=True)
        self.run.progress.note(f"{title}: {self._in_words(done)}")
        return done

    def _work(self, job: Job, scored: bool = False) -> Training:
        setup = self.run.inputs.setup
        job = replace(
            job,
            seed=setup.options.seed,
            augment=setup.options.augment,
            task=setup.task,
            objective=setup.objective.name,
            # Workers have the unlabelled images already.
            distillation=job.distillation and job.distillation._replace(unlabelled=None),
        )
        return Training(train, job, scored)

    def _starting_model(self, candidate: Candidate) -> Model:
        file = candidate.origin.weights
        return Model(candidate.network, read_weights(self.run.folder.path / file) if file else {})

    def _untrained_result(self, candidate: Candidate) -> Finished:
        model, inputs = self._starting_model(candidate), self.run.inputs
        val = inputs.data.val
        validation = assess(self.run, model, val.at(model.network.input), val.labels)
        device = describe_device(inputs.setup.device)
        return Finished(save(model.weights), 0, 0.0, 0.0, validation, (), device, None, ())

    def _follower(self, title: str, snapshot: Path, plateau: Path | None) -> Receiver:
        """Returns a receiver that shows a training's progress, and keeps its checkpoints."""
        run = self.run
        first: tuple[float, float] | None = None

        def follow(message: Message) -> None:
            nonlocal first
            if isinstance(message, Progressed):
                first = first or (run.clock.elapsed, message.done)
                left = run.seconds_left
                if not isfinite(left):  # The run is of so many epochs, so its pace tells the time.
                    pace = (run.clock.elapsed - first[0]) / max(message.done - first[1], 1e-9)
                    left = pace * (1 - message.done)
                beside = f", beside {len(self._ends) - 1} more" if len(self._ends) > 1 else ""
                run.progress.status(f"{title}: {message.done:.0%}{beside}", left)
            if isinstance(message, Saved | Finished) and plateau and message.plateau:
                write_atomically(plateau, message.plateau)
            if isinstance(message, Saved):
                write_atomically(snapshot, message.snapshot)
                run.clock.save()

        return follow

    def _finish(self, evaluation: Evaluation, title: str, ending: Finished | Failed) -> None:
        run, record = self.run, self.run.record
        candidate = record.candidate(evaluation.candidate)
        plateau = run.folder.checkpoint_file(evaluation.id)
        if isinstance(ending, Finished):
            ending, temperature = _calibrated(candidate, ending)
            evaluation = replace(evaluation, temperature=temperature)
        if isinstance(ending, Finished) and run.inputs.options.target.precision != FP32:
            ending = self._quantized(candidate, ending, evaluation.id)
        if isinstance(ending, Finished):
            write_atomically(run.folder.weights_file(evaluation.id), ending.weights)
            evaluation, outcome = self._completed(evaluation, ending), self._in_words(ending)
            replaced = candidate.finished if plateau.exists() else []
            stale = [run.folder.checkpoint_file(done.id) for done in replaced]
        else:
            evaluation = replace(evaluation, state=FAILED, failure=ending.reason)
            outcome, stale = f"failed: {ending.reason}", [plateau]
        with record.transaction():
            record.save_evaluation(replace(evaluation, ended=run.clock.elapsed))
            if isinstance(ending, Finished):
                record.save_candidate(
                    replace(candidate, scores=[*(ending.scores or candidate.scores)])
                )
                details = {"curve": ending.curve, **ending.validation.details}
                record.save_detail(candidate.id, evaluation.detail_name, details)
            run.clock.save()
        for file in [run.folder.progress_file(evaluation.id), *stale]:
            file.unlink(missing_ok=True)
        if isfinite(run.seconds_left):
            outcome += f" ({format_duration(max(0, run.seconds_left))} left)"
        run.progress.note(f"{title}: {outcome}")

    def _completed(self, evaluation: Evaluation, done: Finished) -> Evaluation:
        objective = self.run.inputs.setup.objective
        return replace(
            evaluation,
            state=COMPLETE,
            images=done.images,
            seconds=done.seconds,
            seconds_per_image=done.training_seconds / done.images if done.images else None,
            device=done.device,
            val=done.validation.metrics,
            val_score=objective.score(done.validation.metrics[objective.name]),
        )

    def _in_words(self, done: Finished) -> str:
        objective = self.run.inputs.setup.objective
        value = objective.format(done.validation.metrics[objective.name])
        epochs = f" after {done.images / self.throughput.train_images:.1f} epochs"
        return f"{value} {objective.label} on validation{epochs if done.images else ''}"

    def _quantized(self, candidate: Candidate, done: Finished, number: int) -> Finished | Failed:
        """Validates the quantised file, since networks differ in what quantising costs them."""
        inputs, network = self.run.inputs, candidate.network
        runtime, target, data = inputs.deployment.runtime, inputs.options.target, inputs.data
        try:
            calibration = data.train.at(network.input)
            file = runtime.convert(network, load(done.weights), target.precision, calibration)
            outputs = runtime.outputs(file, data.val.at(network.input))
        except ConversionError as error:
            return Failed(f"could not be quantised: {error}")
        write_atomically(self.run.folder.quantized_file(number, target), file)
        validation = inputs.setup.task.assess(outputs, data.val.labels, len(data.classes))
        return done._replace(validation=validation)


def _calibrated(candidate: Candidate, done: Finished) -> tuple[Finished, float | None]:
    """Builds the validation's temperature into the weights, before any file is made of them."""
    temperature = done.validation.temperature
    model = Model(candidate.network, load(done.weights))
    if temperature and (weights := with_temperature(model, temperature)):
        return done._replace(weights=save(weights)), temperature
    return done, None


def assess(run: OpenRun, model: Model, pixels: Pixels, labels: Tensor) -> Assessment:
    """Runs a model on these images in PyTorch, in this process."""
    setup = run.inputs.setup
    outputs = outputs_of(model.module(), pixels, setup.device)
    return setup.task.assess(outputs, labels, len(run.inputs.data.classes))
