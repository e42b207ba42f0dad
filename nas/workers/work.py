"""What a worker can be asked to do. It is given all that it needs, and knows no run."""

import pickle
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import torch
from safetensors.torch import save

from evaluators.data.dataset import Dataset
from evaluators.data.pixels import Pixels
from evaluators.hardware.benchmark_lock import WorkerActivity
from evaluators.hardware.device import choose_device, describe_device
from evaluators.runtimes import RUNTIMES
from evaluators.scores.proxy import training_free_scores
from evaluators.training import TrainingError
from evaluators.training.checkpoint import Checkpoint
from evaluators.training.speed import Speed
from evaluators.training.trainer import Job, Trained
from nas.workers.messages import (
    Crashed,
    Ending,
    Failed,
    Finished,
    Measured,
    Progressed,
    Receiver,
    Saved,
)
from nas.workers.shared_arrays import Arrays, from_arrays

_PROGRESS_EVERY = 1.0  # seconds, between processes


class WorkerContext(NamedTuple):
    """What a worker keeps from one job to the next."""

    data: Dataset
    unlabelled: Pixels | None
    device: torch.device
    lock_folder: Path | None = None


@dataclass(frozen=True)
class Training:
    trainer: Callable[[Job, Dataset, torch.device], Trained]
    job: Job  # A teacher's unlabelled images come from the worker's context.
    scored: bool = False

    def run(self, context: WorkerContext, post: Receiver) -> Ending:
        job, activity = self.job, WorkerActivity(context.lock_folder)
        plateau: bytes | None = None
        unsent: bytes | None = None

        def on_plateau_end(checkpoint: Checkpoint) -> None:
            nonlocal plateau, unsent
            plateau = unsent = checkpoint.to_bytes()

        def on_snapshot(snapshot: Checkpoint) -> None:
            nonlocal unsent
            post(Saved(snapshot.to_bytes(), unsent))
            unsent = None

        def on_progress(done: float) -> None:
            post(Progressed(done))
            activity.give_way()

        job = replace(
            job,
            distillation=job.distillation
            and job.distillation._replace(unlabelled=context.unlabelled),
            on_plateau_end=on_plateau_end,
            on_snapshot=on_snapshot,
            on_progress=on_progress,
        )
        with activity:
            try:
                done = self.trainer(job, context.data, context.device)
            except TrainingError as error:
                return Failed(str(error))
            scores = training_free_scores(job.network) if self.scored else ()
        return Finished(
            weights=save(done.weights),
            images=done.images,
            seconds=done.seconds,
            training_seconds=done.training_seconds,
            validation=done.validation,
            curve=done.curve,
            device=describe_device(context.device),
            plateau=plateau,
            scores=scores,
        )


class SpeedProbe:
    def run(self, context: WorkerContext, post: Receiver) -> Ending:
        machine = f"{describe_device(context.device)} of {RUNTIMES['torch'].describe_hardware()}"
        return Measured(Speed.measure(context.device), machine)


Work = Training | SpeedProbe


class WorkerResources(NamedTuple):
    """A worker's share of its machine."""

    device: str
    threads: int
    lock_folder: str

    def make_context(self, arrays: Arrays) -> WorkerContext:
        torch.set_num_threads(self.threads)
        return WorkerContext(
            *from_arrays(arrays), choose_device(self.device), Path(self.lock_folder)
        )


def run_job(work: bytes, context: WorkerContext, post: Receiver) -> Ending:
    """Runs the driver's pickled work in another process."""
    posted = monotonic()

    def sparingly(message: Ending | Progressed | Saved) -> None:
        nonlocal posted
        if not isinstance(message, Progressed) or monotonic() - posted > _PROGRESS_EVERY:
            post(message)
            posted = monotonic()

    try:
        ending: Ending = pickle.loads(work).run(context, sparingly)
    except Exception:
        return Crashed(traceback.format_exc())
    return ending
