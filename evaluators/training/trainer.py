"""The training loop."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf, nan, prod
from time import monotonic
from typing import Any, NamedTuple

import torch

from evaluators.data.dataset import Dataset
from evaluators.data.pixels import Pixels, resized, spread
from evaluators.hardware.device import is_out_of_memory, total_memory
from evaluators.tasks import CLASSIFY, Assessment, Task
from evaluators.training import TrainingError
from evaluators.training.batches import Batches
from evaluators.training.checkpoint import Checkpoint
from evaluators.training.cuda_graphs import stepper
from evaluators.training.curve import KEY, Curve
from evaluators.training.distillation import Distillation
from evaluators.training.inference import Confusion, as_input, outputs_of
from evaluators.training.learner import RECOVERY, Learner, Supervision, Tuning
from evaluators.training.model import State
from evaluators.training.sandwich import Sandwich
from search_spaces.backends.module import NetworkModule
from search_spaces.graph.costs import BYTES_PER_NUMBER, costs
from search_spaces.graph.network import Network

RECIPE = "muon-1"  # recorded with each result; change it when results stop being comparable
FULL_BATCH = 128
WARM_UP_STEPS = 8
DECAY = 0.8  # the share of a training over which the rates fall to zero
SNAPSHOT_SECONDS = 10.0

_CPU_ACTIVATION_BYTES = 800_000_000  # a CPU gains nothing from a batch that needs more
_SMALLEST_BATCH = 8
_STATISTICS_BATCHES = 16
_TELLING_STEPS = 256  # by then the throughput is known


# Changes the weights after a step, given the share of the training done and of the full rate.
Constraint = Callable[[NetworkModule, float, float], None]


def _ignore(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Job:
    """Train until `images` have been seen in all, or for `seconds`, whichever comes first."""

    network: Network
    images: int
    seconds: float = inf
    seed: int = 0
    start: Checkpoint | None = None
    inherited: State | None = None  # trained weights to fine-tune
    subnets: Sequence[Network] = ()  # make this a supernet's training; the smallest comes first
    tuning: Tuning = RECOVERY
    distillation: Distillation | None = None
    balanced: bool = False  # each class then counts alike, however few its images
    constraint: Constraint = _ignore
    on_plateau_end: Callable[[Checkpoint], None] = _ignore  # a longer job can start from this
    on_snapshot: Callable[[Checkpoint], None] = _ignore  # this job can resume from this
    on_progress: Callable[[float], None] = _ignore
    task: Task = CLASSIFY
    objective: str = "accuracy"  # This names the metric that the loss should serve.


class _TrainedFields(NamedTuple):
    weights: State
    images: int
    seconds: float
    val_accuracy: float
    curve: Sequence[tuple[int, float]]  # images seen, and the training loss
    confusion: Confusion  # on validation


class Trained(_TrainedFields):
    """Two results are attributes, because a worker sends the tuple's fields by position."""

    training_seconds: float  # The steps alone took this long, without set-up or validation.
    validation: Assessment

    def __new__(
        cls,
        *fields: Any,
        training_seconds: float = 0.0,
        validation: Assessment | None = None,
        **named_fields: Any,
    ) -> "Trained":
        trained = super().__new__(cls, *fields, **named_fields)
        trained.training_seconds = training_seconds
        trained.validation = validation or Assessment({}, {})
        return trained


def train(job: Job, data: Dataset, device: torch.device) -> Trained:
    """Out of memory, it goes on from its last snapshot with half the batch."""
    size, start = batch_size(job.network, len(data.train), device), job.start

    def keep(snapshot: Checkpoint) -> None:
        nonlocal start
        job.on_snapshot(start := snapshot)

    while True:
        try:
            with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
                return _train(replace(job, start=start, on_snapshot=keep), data, device, size)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        if (size := size // 2) < _SMALLEST_BATCH:
            raise TrainingError("out of memory")
        gc.collect()  # the failed attempt's tensors


def _train(job: Job, data: Dataset, device: torch.device, size: int) -> Trained:
    began = saved = monotonic()
    start = job.start or Checkpoint({}, 0)
    if not start.progress and start.images - size > (1 - DECAY) * job.images:
        # It comes from a longer job, and leaves this one no room to decay.
        start = Checkpoint({}, 0)
    shape = (
        job.distillation.input_for(job.network, data.task.input)
        if job.distillation
        else job.network.input
    )
    pixels = data.train.at(shape)
    batches = _batches(job, data, pixels, size, device)
    learner = _learner(job, data, pixels, device)
    if start.state:
        learner.restore(start.state)
    curve = Curve(start.state.get(KEY))

    def state() -> State:
        return learner.state() | {KEY: curve.sums().clone()}

    step, decaying = start.images // size, start.progress > 1 - DECAY
    progress = max(start.progress, step * size / job.images)
    job.constraint(learner.module, progress, 0)
    steps, first_step = stepper(learner, device), step
    set_up_seconds = monotonic() - began
    while progress < 1:
        if progress > 1 - DECAY and not decaying:
            job.on_plateau_end(Checkpoint(state(), step * size))
            decaying = True
        if monotonic() - saved > SNAPSHOT_SECONDS:
            spent = start.seconds + monotonic() - began
            job.on_snapshot(Checkpoint(state(), step * size, progress, spent))
            saved = monotonic()
        images, labels = batches[step]
        _seed_dropout(device, hash((job.seed, step)) % 2**32)
        rate = min(1, (step + 1) / WARM_UP_STEPS, (1 - progress) / DECAY)
        rate *= (size / FULL_BATCH) ** 0.5
        loss = steps.step(as_input(images, device), labels, rate)
        step += 1
        curve.add(step * size, loss)
        # A job that runs late decays sooner, and so still ends with usable weights.
        used = (monotonic() - began) / max(job.seconds - start.seconds, 1e-9)
        progress = max(step * size / job.images, start.progress + (1 - start.progress) * used)
        job.constraint(learner.module, progress, rate)
        paused = monotonic()
        job.on_progress(min(progress, 1))
        began += monotonic() - paused  # it may have been held while latency was measured
        if step == first_step + _TELLING_STEPS:
            each = (monotonic() - began) / _TELLING_STEPS
            steps.expect(min(job.seconds - start.seconds, each * (job.images / size - step)))
    training_seconds = start.seconds + monotonic() - began - set_up_seconds
    del steps  # a graph holds its activations

    # Running averages lag behind the weights, and come from augmented images.
    count = min(_STATISTICS_BATCHES, len(pixels) // size, step // 8 + (8 if job.inherited else 1))
    plain = spread(pixels, count * size)
    learner.recalibrate_batch_norms(as_input(batch, device) for batch in plain.split(size))
    weights = learner.weights()
    if not all(value.isfinite().all() for value in weights.values()):
        raise TrainingError("diverged: the weights are not finite")
    outputs = outputs_of(learner.module, data.val.at(job.network.input), device)
    validation = job.task.assess(outputs, data.val.labels, len(data.classes))
    return Trained(
        weights=weights,
        images=step * size,
        seconds=start.seconds + monotonic() - began,
        val_accuracy=validation.metrics.get("accuracy", nan),
        curve=curve.points(),
        confusion=validation.details.get("confusion", ()),
        training_seconds=training_seconds,
        validation=validation,
    )


def _learner(job: Job, data: Dataset, pixels: Pixels, device: torch.device) -> Learner:
    labels = data.train.labels.to(device)
    objective = "balanced_accuracy" if job.balanced else job.objective
    supervision = Supervision(
        job.task,
        job.task.loss_for(objective, labels),
        job.task.initial_bias(objective, labels, job.network.classes),
        job.distillation,
    )
    if job.subnets:
        return Sandwich(job.network, job.subnets, pixels, device, job.seed, supervision)
    return Learner(job.network, pixels, device, job.seed, job.inherited, job.tuning, supervision)


def _batches(job: Job, data: Dataset, pixels: Pixels, size: int, device: torch.device) -> Batches:
    labels, unlabelled = data.train.labels, None
    if job.distillation and job.distillation.unlabelled is not None:
        unlabelled = resized(job.distillation.unlabelled, pixels.shape[2:])
        missing = labels.new_full([len(unlabelled), *labels.shape[1:]], job.task.missing_label)
        labels = torch.cat([labels, missing])
    return Batches(pixels, labels, data.mirrorable, size, job.seed, device, unlabelled, job.task)


def _seed_dropout(device: torch.device, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def usual_batch_size(train_images: int) -> int:
    """Small sets get small batches, so that an epoch still has many steps."""
    return min(
        train_images, FULL_BATCH if train_images >= 5000 else 64 if train_images >= 1000 else 32
    )


def batch_size(network: Network, train_images: int, device: torch.device) -> int:
    """The usual size, halved until the activations fit.

    Checked in advance, because Linux answers a lack of memory by killing the whole process.
    """
    per_image = BYTES_PER_NUMBER * sum(prod(node.shape) for node in network.nodes)
    copies = 6  # weights, gradients, momentum, and snapshots of them
    room = total_memory(device) // 2 - copies * costs(network).weight_bytes
    if per_image * _SMALLEST_BATCH > room:
        raise TrainingError(f"out of memory: it needs over half of the {device.type}'s memory")
    if device.type == "cpu":
        room = min(room, _CPU_ACTIVATION_BYTES)
    size = usual_batch_size(train_images)
    while size > _SMALLEST_BATCH and size * per_image > room:
        size //= 2
    return size
