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
from evaluators.hardware.machine import describe_hardware
from evaluators.hardware.target import Target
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
    """What a worker keeps from one order to the next."""

    data: Dataset
    unlabelled: Pixels | None
    device: torch.device
    quiet: Path | None = None


@dataclass(frozen=True)
class Training:
    trainer: Callable[[Job, Dataset, torch.device], Trained]
    job: Job  # its teaching has the site's unlabelled images
    scored: bool = False

    def carry_out(self, site: WorkerContext, post: Receiver) -> Ending:
        job, noise = self.job, WorkerActivity(site.quiet)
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
            noise.give_way()

        job = replace(
            job,
            distillation=job.distillation and job.distillation._replace(unlabelled=site.unlabelled),
            on_plateau_end=on_plateau_end,
            on_snapshot=on_snapshot,
            on_progress=on_progress,
        )
        with noise:
            try:
                done = self.trainer(job, site.data, site.device)
            except TrainingError as error:
                return Failed(str(error))
            scores = training_free_scores(job.network) if self.scored else ()
        device = describe_device(site.device)
        return Finished(save(done.weights), *done[1:4], device, plateau, scores, *done[4:])


class SpeedProbe:
    def carry_out(self, site: WorkerContext, post: Receiver) -> Ending:
        machine = f"{describe_device(site.device)} of {describe_hardware(Target('torch'))}"
        return Measured(Speed.measure(site.device), machine)


Work = Training | SpeedProbe


class WorkerResources(NamedTuple):
    """A worker's share of its machine."""

    device: str
    threads: int
    quiet: str

    def taken(self, arrays: Arrays) -> WorkerContext:
        torch.set_num_threads(self.threads)
        return WorkerContext(*from_arrays(arrays), choose_device(self.device), Path(self.quiet))


def serve(order: bytes, site: WorkerContext, post: Receiver) -> Ending:
    """Carries out the driver's order in another process."""
    posted = monotonic()

    def sparingly(message: Ending | Progressed | Saved) -> None:
        nonlocal posted
        if not isinstance(message, Progressed) or monotonic() - posted > _PROGRESS_EVERY:
            post(message)
            posted = monotonic()

    try:
        ending: Ending = pickle.loads(order).carry_out(site, sparingly)
    except Exception:
        return Crashed(traceback.format_exc())
    return ending
