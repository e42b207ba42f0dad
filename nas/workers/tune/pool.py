"""A Tuner in a thread of the driver, with one trial for each training.

A trial is opened as soon as a slot is free, and gets its order afterwards. Tune would otherwise
dismiss the actors whenever the study pauses to think, and each new one takes seconds to start.
"""

import logging
import os
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from pathlib import Path
from textwrap import shorten
from threading import Event, Thread
from time import monotonic
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray._private import auto_init_hook
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import OutOfMemoryError, RayActorError
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nas.workers import WorkerError
from nas.workers.messages import Lost
from nas.workers.pool import RemotePool
from nas.workers.shared_arrays import Arrays
from nas.workers.tune.desk import Desk
from nas.workers.tune.shares import Node, divide
from nas.workers.tune.trainable import ENDING, Training
from nas.workers.work import WorkerResources

_RECOUNT_EVERY = 3.0  # seconds, as nodes come and go
_CLOSING_SECONDS = 10.0
_DESK: dict[str, Any] = {
    "num_cpus": 0,
    "max_restarts": -1,
    "max_task_retries": -1,
    "max_concurrency": 100_000,
}
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_INIT": "1",  # it would start a Ray with the defaults
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the run's record is the only state
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "0",
    "RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE": "1",  # or Tune would requeue the trial in silence
    "RAY_AIR_NEW_OUTPUT": "0",  # that one prints even when it is not verbose
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class TunePool(RemotePool):
    serves_one_order = True

    def __init__(self, workers: int | None, device: str, arrays: Arrays, scratch: Path) -> None:
        super().__init__()
        self._workers, self._share = workers, divide(_nodes(), workers, device)
        self.seat, self._counted = f"{self._share} through Ray", 0.0
        self.sharing = round(1 / (self._share.gpus or 1))
        self._open: set[str] = set()
        self._closing, self._settings = Event(), ExitStack()
        self._room()
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._desk: Any = ray.remote(Desk).options(**_DESK, scheduling_strategy=here).remote()
        seat = WorkerResources(
            "cuda" if self._share.gpus else "cpu", self._share.cpus, str(scratch)
        )
        trainable = tune.with_parameters(
            Training, desk=self._desk, seat=seat, arrays=[ray.put(arrays)]
        )
        self._settings.enter_context(patch.dict(os.environ, _TUNE_SETTINGS))
        self._settings.enter_context(patch.object(RayActorManager, "_actor_task_failed", _failed))
        # Tune logs each lost trial as an error, with its traceback.
        logger = logging.getLogger("ray.tune")
        self._settings.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        # A thread that called Ray after it had shut down would start one with the defaults.
        self._auto_connected = auto_init_hook.enable_auto_connect
        auto_init_hook.enable_auto_connect = False
        self._tuner = self._in_thread(lambda: self._tune(trainable, scratch))
        self._collector = self._in_thread(self._collect)

    def close(self) -> None:
        self._closing.set()
        ray.kill(self._desk)  # each trial ends when it next speaks to it
        self._tuner.join(_CLOSING_SECONDS)
        self._collector.join(_CLOSING_SECONDS)
        if not (self._tuner.is_alive() or self._collector.is_alive()):
            auto_init_hook.enable_auto_connect = self._auto_connected
        self._settings.close()

    def _send(self, worker: Hashable, order: bytes) -> None:
        self._desk.give.remote(worker, order)

    def _replace(self, worker: Hashable) -> None:
        """Tune opens a new trial."""

    def _room(self) -> int:
        """The trials that could still be opened."""
        if monotonic() - self._counted > _RECOUNT_EVERY:
            # Asking for more than there is makes a cluster that can grow do so.
            self.slots = self._workers or max(1, self._share.fitting(_nodes()))
            self._counted = monotonic()
        return self.slots - len(self._open)

    def _in_thread(self, work: Callable[[], None]) -> Thread:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self.inbox.put((None, WorkerError(f"Ray has stopped working: {_gist(error)}")))

        (thread := Thread(target=guarded, daemon=True)).start()
        return thread

    def _collect(self) -> None:
        while not self._closing.is_set():
            for trial, message in ray.get(self._desk.collect.remote()):
                self.inbox.put((trial, message))

    def _tune(self, trainable: Any, scratch: Path) -> None:
        resources = {"cpu": self._share.cpus, "gpu": self._share.gpus}
        tune.run(
            trainable,
            name="nas",
            search_alg=_Opener(self),
            scheduler=_NewestFirst(),  # type: ignore[no-untyped-call]
            callbacks=[_Closer(self)],
            num_samples=-1,
            resources_per_trial=resources,
            reuse_actors=True,
            storage_path=str(scratch / "tune"),
            raise_on_failed_trial=False,
            verbose=0,
        )


class _Opener(Searcher):
    def __init__(self, pool: TunePool) -> None:
        super().__init__()
        self._pool = pool

    def suggest(self, trial_id: str) -> Any:
        if self._pool._room() < 1:
            return None
        self._pool._open.add(trial_id)
        return {}

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        """The study hears of results through the pool."""

    def save(self, checkpoint_path: str) -> None:
        """It has no state."""


class _NewestFirst(FIFOScheduler):
    """A free actor goes to the newest trial. An older one would dismiss its own, half started."""

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        trials = reversed(tune_controller.get_trials())
        return next((one for one in trials if one.status == one.PENDING), None)


class _Closer(tune.Callback):
    def __init__(self, pool: TunePool) -> None:
        self._pool = pool

    def on_step_begin(self, iteration: int, trials: Any, **_: Any) -> None:
        if self._pool._closing.is_set():
            raise WorkerError("closed")  # Tune then frees its actors, and writes no state

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any
    ) -> None:
        self._pool._open.discard(trial.trial_id)
        # Taken out, or Tune would keep every trial's weights.
        self._pool.inbox.put((trial.trial_id, result.pop(ENDING)))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._pool._open.discard(trial.trial_id)
        error = Path(trial.error_file).read_text(errors="replace")
        self._pool.inbox.put((trial.trial_id, Lost(_gist(error))))


_usually_failed = RayActorManager._actor_task_failed


def _failed(manager: Any, tracked_actor_task: Any, exception: Exception) -> None:
    """Tune does not expect this cause of an actor's death, and would stop altogether."""
    if isinstance(exception, OutOfMemoryError):
        exception = RayActorError(error_msg="its node ran out of memory")
    _usually_failed(manager, tracked_actor_task, exception)


def _nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _gist(error: object) -> str:
    return shorten(str(error).strip().rpartition("\n")[2] or repr(error), 160)
