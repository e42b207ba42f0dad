"""What a study loads and checks before it has a folder."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch

from evaluators.data.dataset import Dataset
from evaluators.data.pixels import Pixels
from evaluators.hardware.device import choose_device
from evaluators.model import Model
from evaluators.runtimes import runtime_of
from evaluators.tasks import TASKS, Metric, Task
from evaluators.training import SOFT
from evaluators.training.distillation import Distillation
from nas.budgets.units import ENERGY, LATENCY
from nas.options.declaration import DEFAULT_SECONDS, EXPLORE, Options
from nas.progress import Progress
from nas.runs.folder import RunFolder
from nas.targets.deployment import Deployment, check_energy, open_deployment
from nas.targets.profiling import FULL_SECONDS
from nas.workers.config import WorkerConfig
from search_spaces.spaces.space import TaskShape

# These shares of a run's time may go to profiling this machine, the first time that it is needed.
# A space's many proposals are only predicted, whereas every cut of a model is measured anyway.
_SPACE_PROFILING_SHARE, _MODEL_PROFILING_SHARE = 0.25, 0.1
_MIN_PROFILING_SECONDS = 5.0


@dataclass(frozen=True)
class Setup:
    """What is known before the data is read."""

    options: Options
    progress: Progress

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.options.out)

    @property
    def task(self) -> Task:
        return TASKS[self.options.task]

    @property
    def objective(self) -> Metric:
        return self.task.metric(self.options.objective)

    @cached_property
    def worker_config(self) -> WorkerConfig:
        return WorkerConfig(self.options.workers, self.options.ray, self.options.device).checked()

    @cached_property
    def device(self) -> torch.device:
        return choose_device(self.worker_config.driver_device)

    @cached_property
    def deployment(self) -> Deployment:
        """The first use may profile this machine, so it waits until the data has been listed."""
        options = self.options
        metrics = {*options.minimize, *options.budget.limits}
        if options.command == EXPLORE and not runtime_of(options.target).has_profiler:
            metrics.add(LATENCY)  # The times of its blocks can only be predicted.
        profile = options.profile or self.folder.read_profile()
        if ENERGY in metrics:
            check_energy(options.target, profile)
        share = _SPACE_PROFILING_SHARE if options.space else _MODEL_PROFILING_SHARE
        seconds = max(_MIN_PROFILING_SECONDS, share * (options.time or DEFAULT_SECONDS))
        return open_deployment(
            options.target, profile, metrics, min(FULL_SECONDS, seconds), self.progress
        )


class DistillationConfig(NamedTuple):
    method: str | None = None  # None means soft labels, where they help.
    teacher: Model | None = None
    unlabelled: Pixels | None = None

    def distillation(self, original: Model | None = None) -> Distillation | None:
        """The `original` of a compressed model teaches it, if there is no other teacher."""
        teacher = self.teacher or original
        return teacher and Distillation(teacher, self.method or SOFT, self.unlabelled)


@dataclass(frozen=True)
class Inputs:
    """The setup, together with the data and the teacher."""

    setup: Setup
    shape: TaskShape
    dataset: Dataset | None  # There is none when designing or exploring without data.
    teaching: DistillationConfig

    @property
    def options(self) -> Options:
        return self.setup.options

    @property
    def deployment(self) -> Deployment:
        return self.setup.deployment

    @property
    def data(self) -> Dataset:
        """The data, for code that runs only where there is some."""
        assert self.dataset
        return self.dataset
