"""Workers as Ray actors, one for each share of the cluster."""

import pickle
from collections.abc import Iterator
from math import inf
from pathlib import Path
from textwrap import shorten
from time import monotonic
from typing import Any

import ray
from ray._private import auto_init_hook
from ray.exceptions import OutOfMemoryError, RayError

from nas.workers import WorkerError
from nas.workers.messages import Lost
from nas.workers.pool import RemotePool, WorkerHandle
from nas.workers.ray_shares import Node, divide
from nas.workers.shared_arrays import Arrays
from nas.workers.work import WorkerResources
from nas.workers.worker import Heartbeat, Report, Worker

_RECOUNT_SECONDS = 3.0


class RayPool(RemotePool):
    """Actors for which there is no room stay pending, which makes an autoscaler add nodes."""

    def __init__(self, workers: int | None, device: str, arrays: Arrays, scratch: Path) -> None:
        self._requested = workers
        self._share = share = divide(_nodes(), workers, device)
        self._resources = WorkerResources("cuda" if share.gpus else "cpu", share.cpus, str(scratch))
        self._arrays = ray.put(arrays)  # Each node fetches them once, and its workers share them.
        self._actor_class: Any = ray.remote(Worker).options(
            num_cpus=share.cpus,
            num_gpus=share.gpus,
            max_concurrency=2,  # One thread waits for the next report while the other takes jobs.
            enable_task_events=False,  # Ray would keep a record of every heartbeat.
        )
        super().__init__(self._count_slots(), f"{share} through Ray", round(1 / (share.gpus or 1)))

    def poll(self, seconds: float) -> list[Lost]:
        if monotonic() - self._counted_at > _RECOUNT_SECONDS:  # Nodes come and go.
            self.slots = self._count_slots()
        return super().poll(seconds)

    def close(self) -> None:
        super().close()
        if any(thread.is_alive() for thread in self._threads):
            # A thread that called Ray after its shutdown would start one that uses the network.
            auto_init_hook.enable_auto_connect = False

    def _count_slots(self) -> int:
        self._counted_at = monotonic()
        return self._requested or max(1, self._share.fitting(_nodes()))

    def _launch(self) -> WorkerHandle:
        return _Actor(self._actor_class.remote(), self._resources, self._arrays)


class _Actor(WorkerHandle):
    def __init__(self, actor: Any, resources: WorkerResources, arrays: Any) -> None:
        self.name = "a Ray actor"
        self._actor = actor
        self._sent: list[Any] = []
        self._started = actor.start.remote(pickle.dumps(resources), arrays)

    def send(self, job: bytes) -> None:
        self._sent = [self._actor.submit.remote(job)]

    def messages(self) -> Iterator[Report]:
        try:
            self.name = ray.get(self._started)  # This waits for room, and for the arrays.
            yield Heartbeat()
            while True:
                report = self._actor.next_report.remote()
                ray.wait([report], fetch_local=False)
                self.beats_left = inf  # It has answered, but a large snapshot may travel slowly.
                yield ray.get(report)
                answered, _ = ray.wait(self._sent, timeout=0)
                ray.get(answered)  # This raises if a broken connection has dropped the job.
        except OutOfMemoryError:
            yield Lost("its node ran out of memory")
        except RayError as error:
            yield Lost(_last_line(error))

    def kill(self) -> None:
        ray.kill(self._actor)


def _nodes() -> list[Node]:
    try:
        return [node["Resources"] for node in ray.nodes() if node["Alive"]]
    except RayError as error:
        raise WorkerError(f"Ray has stopped working: {_last_line(error)}") from None


def _last_line(error: Exception) -> str:
    return shorten(str(error).strip().rpartition("\n")[2] or repr(error), 160)
