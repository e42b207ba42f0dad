"""The interface of a worker pool, and what the pools of processes and of Ray actors share."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from threading import Event, Thread
from time import monotonic

from evaluators.hardware.device import describe_device
from nas.workers import WorkerError
from nas.workers.messages import Crashed, Ending, Lost, Message, Ready, Receiver
from nas.workers.work import Work, WorkerContext
from nas.workers.worker import HEARTBEAT_SECONDS, Heartbeat, Report

# These limits were chosen by hand. Loading PyTorch from a slow disk can hold up the heartbeats.
MAX_MISSED_BEATS, MAX_MISSED_BEATS_AT_START = 30, 120
_MAX_FAILED_STARTS_PER_SLOT = 5
_CLOSING_SECONDS = 10.0


class WorkerPool(ABC):
    """Receivers are called in the caller's thread, from `start` or `poll`."""

    slots: int  # This many trainings can run at once.
    worker_description: str  # This describes what each runs on, such as "2 CPU threads".
    workers_per_gpu = 1  # This many workers take turns on one GPU.

    @property
    @abstractmethod
    def free(self) -> int:
        """Returns the number of workers that could start a job now."""

    @abstractmethod
    def start(self, work: Work, receive: Receiver) -> None:
        """Starts a job on a free worker. Its last message is an `Ending`."""

    def poll(self, seconds: float) -> list[Lost]:
        """Delivers messages, waiting up to `seconds` for one. Returns losses that cost no job."""
        return []


class InProcess(WorkerPool):
    """Runs each job in the driver, so it has ended when `start` returns."""

    slots = free = 1

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self.worker_description = describe_device(context.device)

    def start(self, work: Work, receive: Receiver) -> None:
        receive(work.run(self._context, receive))


class WorkerHandle(ABC):
    """The driver's side of one worker."""

    name: str
    beats_left: float = inf  # It counts as frozen once it has missed this many more heartbeats.

    @abstractmethod
    def send(self, job: bytes) -> None:
        """Returns at once, even if the worker is frozen or dead."""

    @abstractmethod
    def messages(self) -> Iterator[Report]:
        """Yields what the worker sends, and then `Lost` once it has died."""

    @abstractmethod
    def kill(self) -> None:
        """Returns at once, even if the worker is frozen or dead."""


class RemotePool(WorkerPool):
    """Keeps a worker in each slot, and replaces any that dies or freezes."""

    def __init__(self, slots: int, worker_description: str, workers_per_gpu: int) -> None:
        self.slots, self.worker_description, self.workers_per_gpu = (
            slots,
            worker_description,
            workers_per_gpu,
        )
        self._inbox = SimpleQueue[tuple[WorkerHandle, Message | Ready]]()
        self._workers: list[WorkerHandle] = []
        self._idle: list[WorkerHandle] = []
        self._busy: dict[WorkerHandle, Receiver] = {}
        self._failed_starts = 0
        self._closed = Event()
        self._threads = [Thread(target=self._kill_frozen_workers, daemon=True)]
        self._threads[0].start()

    @abstractmethod
    def _launch(self) -> WorkerHandle:
        """Starts a worker, without waiting for it."""

    @property
    def free(self) -> int:
        return len(self._idle)

    def start(self, work: Work, receive: Receiver) -> None:
        worker = self._idle.pop(0)
        self._busy[worker] = receive
        worker.send(pickle.dumps(work))

    def poll(self, seconds: float) -> list[Lost]:
        while len(self._workers) < self.slots:
            worker = self._launch()
            self._workers.append(worker)
            reader = Thread(target=self._read, args=[worker], daemon=True)
            reader.start()
            self._threads.append(reader)
        losses: list[Lost] = []
        with suppress(Empty):
            losses += self._deliver(*self._inbox.get(timeout=seconds))
        for _ in range(self._inbox.qsize()):
            losses += self._deliver(*self._inbox.get())
        return losses

    def close(self) -> None:
        self._closed.set()
        for worker in self._workers:
            worker.kill()
        deadline = monotonic() + _CLOSING_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - monotonic()))

    def _read(self, worker: WorkerHandle) -> None:
        limit = MAX_MISSED_BEATS_AT_START
        for message in worker.messages():
            if isinstance(message, Ready):
                limit = MAX_MISSED_BEATS
            worker.beats_left = limit
            if not isinstance(message, Heartbeat):
                self._inbox.put((worker, message))
            if isinstance(message, Lost):
                worker.kill()

    def _kill_frozen_workers(self) -> None:
        """Counts beats rather than reading a clock, so a suspended driver blames no worker.

        It has its own thread because the driver may be waiting for a lock that the worker holds.
        """
        while not self._closed.wait(HEARTBEAT_SECONDS):
            for worker in list(self._workers):
                worker.beats_left -= 1
                if worker.beats_left == 0:
                    self._inbox.put((worker, Lost("it froze, and was killed")))
                    worker.kill()

    def _deliver(self, worker: WorkerHandle, message: Message | Ready) -> list[Lost]:
        if worker not in self._workers:  # It has been given up already.
            return []
        if isinstance(message, Crashed):
            raise RuntimeError(f"a worker met an error:\n{message.traceback}")
        if isinstance(message, Lost):
            return self._remove(worker, Lost(f"{worker.name}: {message.reason}"))
        if isinstance(message, Ready):
            self._failed_starts = 0
            self._idle.append(worker)
        elif isinstance(message, Ending):
            self._idle.append(worker)
            self._busy.pop(worker)(message)
        else:
            self._busy[worker](message)
        return []

    def _remove(self, worker: WorkerHandle, loss: Lost) -> list[Lost]:
        self._workers.remove(worker)
        if worker in self._busy:
            self._busy.pop(worker)(loss)
            return []
        if worker in self._idle:
            self._idle.remove(worker)
        elif not (self._idle or self._busy):
            self._failed_starts += 1
            if self._failed_starts > _MAX_FAILED_STARTS_PER_SLOT * self.slots:
                raise WorkerError(f"the workers keep dying as they start ({loss.reason})")
        return [loss]
