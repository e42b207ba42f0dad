"""The training loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf, prod
from typing import NamedTuple

import torch

from evaluators.data.dataset import Dataset
from evaluators.data.pixels import Pixels, resized, spread
from evaluators.hardware.device import total_memory
from evaluators.model import State
from evaluators.tasks import CLASSIFY, Assessment, Task
from evaluators.training import USUAL_AUGMENTATIONS, TrainingError
from evaluators.training.batches import Batches
from evaluators.training.checkpoint import Checkpoint
from evaluators.training.clock import TrainingClock
from evaluators.training.cuda_graphs import set_up_steps, stepper
from evaluators.training.curve import CURVE_KEY, Curve
from evaluators.training.distillation import Distillation
from evaluators.training.inference import outputs_of
from evaluators.training.learner import RECOVERY, Learner, Supervision, Tuning
from evaluators.training.placement import as_input
from evaluators.training.recovery import run_with_recovery
from evaluators.training.sandwich import Sandwich
from search_spaces.backends.module import NetworkModule
from search_spaces.graph.costs import BYTES_PER_NUMBER, costs
from search_spaces.graph.network import Network

RECIPE = "muon-1"  # Each result records this. Change it when results stop being comparable.
SNAPSHOT_SECONDS = 10.0

# The schedule was tuned by hand on validation images, together with the rates in learner.py.
FULL_BATCH = 128
WARM_UP_STEPS = 8
DECAY = 0.8  # The rates fall to zero over this last share of a training.

# These were chosen by hand.
_CPU_ACTIVATION_BYTES = 800_000_000  # A CPU gains nothing from a batch that needs more.
_MIN_BATCH = 8
_MAX_RECALIBRATION_BATCHES = 16
_STEPS_TO_KNOW_SPEED = 256

# A constraint changes the weights after each step. It is given the share of the training that is
# done, and the share of the full learning rate.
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
    inherited: State | None = None  # These are trained weights to fine-tune.
    subnets: Sequence[Network] = ()  # If given, a supernet is trained. The smallest comes first.
    tuning: Tuning = RECOVERY
    distillation: Distillation | None = None
    constraint: Constraint = _ignore
    on_plateau_end: Callable[[Checkpoint], None] = _ignore  # A longer job can start from this.
    on_snapshot: Callable[[Checkpoint], None] = _ignore  # This job can resume from this.
    on_progress: Callable[[float], None] = _ignore
    augment: tuple[str, ...] = USUAL_AUGMENTATIONS
    task: Task = CLASSIFY
    objective: str = "accuracy"  # This names the metric that the loss should serve.


class Trained(NamedTuple):
    weights: State
    images: int
    seconds: float
    training_seconds: float  # The steps alone took this long, without set-up or validation.
    validation: Assessment
    curve: Sequence[tuple[int, float]]  # Each point has the images seen and the training loss.


def train(job: Job, data: Dataset, device: torch.device) -> Trained:
    """Trains and validates one network. If this network cannot be trained, raises `TrainingError`.

    When memory runs out, the training goes on from its last snapshot with half the batch.
    """
    start = job.start

    def keep(snapshot: Checkpoint) -> None:
        nonlocal start
        start = snapshot
        job.on_snapshot(snapshot)

    def attempt(size: int) -> Trained:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            return _train(replace(job, start=start, on_snapshot=keep), data, device, size)

    size = batch_size(job.network, len(data.train), device)
    return run_with_recovery(attempt, size, _MIN_BATCH, device)


def _train(job: Job, data: Dataset, device: torch.device, size: int) -> Trained:
    start = _usable_start(job, size)
    clock = TrainingClock(job.seconds - start.seconds, set_up_steps(device))
    shape = job.network.input
    if job.distillation:
        shape = job.distillation.input_for(job.network, data.task.input)
    pixels = data.train.at(shape)
    batches = _batches(job, data, pixels, size, device)
    learner = _learner(job, data, pixels, device)
    if start.state:
        learner.restore({key: value for key, value in start.state.items() if key != CURVE_KEY})
    curve = Curve(start.state.get(CURVE_KEY))

    step = _run_steps(job, start, learner, batches, curve, clock)
    points = curve.points()  # Reading the last losses waits for the device to finish.
    training_seconds = start.seconds + clock.step_seconds

    # Running averages lag behind the weights, and come from augmented images. A short training
    # spends little on mending that, unless its weights came trained.
    affordable = step // 8 + (8 if job.inherited else 1)
    plain = spread(pixels, size * min(_MAX_RECALIBRATION_BATCHES, len(pixels) // size, affordable))
    learner.recalibrate_batch_norms(as_input(batch, device) for batch in plain.split(size))
    weights = learner.weights()
    if not all(value.isfinite().all() for value in weights.values()):
        raise TrainingError("diverged: the weights are not finite")
    outputs = outputs_of(learner.module, data.val.at(job.network.input), device)
    validation = job.task.assess(outputs, data.val.labels, len(data.classes))
    seconds = start.seconds + clock.elapsed
    return Trained(weights, step * size, seconds, training_seconds, validation, points)


def _run_steps(
    job: Job,
    start: Checkpoint,
    learner: Learner,
    batches: Batches,
    curve: Curve,
    clock: TrainingClock,
) -> int:
    """Trains to the end of the schedule. Returns the number of steps, with those before `start`."""

    def state() -> State:
        return learner.state() | {CURVE_KEY: curve.sums().clone()}

    size, device = batches.size, batches.device
    step = start.images // size
    progress = max(start.progress, step * size / job.images)
    is_decaying = start.progress > 1 - DECAY
    last_snapshot = 0.0
    job.constraint(learner.module, progress, 0)
    steps = stepper(learner, device)
    clock.start_steps()
    while progress < 1:
        if progress > 1 - DECAY and not is_decaying:
            job.on_plateau_end(Checkpoint(state(), step * size))
            is_decaying = True
        if clock.elapsed - last_snapshot > SNAPSHOT_SECONDS:
            spent = start.seconds + clock.charged_seconds
            job.on_snapshot(Checkpoint(state(), step * size, progress, spent))
            last_snapshot = clock.elapsed
        pixels, labels = batches[step]
        _seed_dropout(device, hash((job.seed, step)) % 2**32)
        rate = min(1, (step + 1) / WARM_UP_STEPS, (1 - progress) / DECAY)
        rate *= (size / FULL_BATCH) ** 0.5
        loss = steps.step(as_input(pixels, device), labels, rate)
        step += 1
        curve.add(step * size, loss)
        clock.count_step()
        # A job that runs late decays sooner, and so still ends with usable weights.
        by_time = start.progress + (1 - start.progress) * clock.used_share
        progress = max(step * size / job.images, by_time)
        job.constraint(learner.module, progress, rate)
        with clock.paused():  # The callback holds the training while a latency is measured.
            job.on_progress(min(progress, 1))
        if clock.steps == _STEPS_TO_KNOW_SPEED:
            seconds_left = clock.step_seconds / clock.steps * (job.images / size - step)
            steps.expect(min(job.seconds - start.seconds, seconds_left))
    return step


def _usable_start(job: Job, size: int) -> Checkpoint:
    """A checkpoint from a much longer job is not used, as it leaves this one no room to decay."""
    start = job.start
    if start is None or (not start.progress and start.images - size > (1 - DECAY) * job.images):
        return Checkpoint({}, 0)
    return start


def _learner(job: Job, data: Dataset, pixels: Pixels, device: torch.device) -> Learner:
    labels = data.train.labels.to(device)
    supervision = Supervision(
        job.task,
        job.task.loss_for(job.objective, labels),
        job.task.initial_bias(job.objective, labels, job.network.classes),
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
    return Batches(
        pixels, labels, data.mirrorable, size, job.seed, device, unlabelled, job.task, job.augment
    )


def _seed_dropout(device: torch.device, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def usual_batch_size(train_images: int) -> int:
    """Small sets get small batches, so that an epoch still has many steps.

    The thresholds were chosen by hand.
    """
    if train_images >= 5000:
        return FULL_BATCH
    return 64 if train_images >= 1000 else min(train_images, 32)


def batch_size(network: Network, train_images: int, device: torch.device) -> int:
    """Returns the usual size, halved until the activations fit.

    This is checked in advance, because Linux answers a lack of memory by killing the whole process.
    """
    per_image = BYTES_PER_NUMBER * sum(prod(node.shape) for node in network.nodes)
    copies = 6  # There are weights, gradients and momentum, and a snapshot of each.
    room = total_memory(device) // 2 - copies * costs(network).weight_bytes
    if per_image * _MIN_BATCH > room:
        raise TrainingError(f"out of memory: it needs over half of the {device.type}'s memory")
    if device.type == "cpu":
        room = min(room, _CPU_ACTIVATION_BYTES)
    size = usual_batch_size(train_images)
    while size > _MIN_BATCH and size * per_image > room:
        size //= 2
    return size
