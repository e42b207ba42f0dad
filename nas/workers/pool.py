"""What every runner offers, and the two kinds: this process, and a pool of workers."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import suppress
from queue import Empty, SimpleQueue

from evaluators.hardware.device import describe_device
from nas.workers import WorkerError
from nas.workers.messages import Crashed, Ending, Lost, Message, Ready, Receiver
from nas.workers.work import Work, WorkerContext

_FALSE_STARTS = 5  # for each slot, before a pool gives up


class WorkerPool(ABC):
    """Receivers are called in the caller's thread, from `start` or `attend`."""

    slots: int  # trainings at once
    seat: str  # what one of them runs on
    sharing = 1  # workers that take turns on one GPU

    @property
    @abstractmethod
    def free(self) -> int:
        """Workers that could start now."""

    @abstractmethod
    def start(self, order: Work, receive: Receiver) -> None:
        """On a free worker. The last message is an `Ending`."""

    @abstractmethod
    def attend(self, seconds: float) -> None:
        """Passes on the messages that have come, after waiting up to `seconds` for one."""


class InProcess(WorkerPool):
    def __init__(self, site: WorkerContext) -> None:
        self._site, self.slots, self.seat = site, 1, describe_device(site.device)

    @property
    def free(self) -> int:
        return 1

    def start(self, order: Work, receive: Receiver) -> None:
        receive(order.carry_out(self._site, receive))

    def attend(self, seconds: float) -> None:
        """An order has ended when `start` returns."""


class RemotePool(WorkerPool):
    """Any thread may put a worker's message, or an error of its own, in the `inbox`."""

    serves_one_order = False  # whether a worker ends with its order

    def __init__(self) -> None:
        self.inbox = SimpleQueue[tuple[Hashable, Message | Ready | Exception]]()
        self._idle: list[Hashable] = []
        self._busy: dict[Hashable, tuple[bytes, Receiver]] = {}
        self._gone: set[Hashable] = set()
        self._false_starts = 0

    @abstractmethod
    def _send(self, worker: Hashable, order: bytes) -> None:
        """A worker that has died meanwhile is reported through the inbox."""

    @abstractmethod
    def _replace(self, worker: Hashable) -> None:
        """It has died."""

    @property
    def free(self) -> int:
        return len(self._idle)

    def start(self, order: Work, receive: Receiver) -> None:
        worker, pickled = self._idle.pop(0), pickle.dumps(order)
        self._busy[worker] = pickled, receive
        self._send(worker, pickled)

    def attend(self, seconds: float) -> None:
        with suppress(Empty):
            self._hear(*self.inbox.get(timeout=seconds))
        for _ in range(self.inbox.qsize()):
            self._hear(*self.inbox.get())

    def _hear(self, worker: Hashable, message: Message | Ready | Exception) -> None:
        if isinstance(message, Exception):
            raise message
        if isinstance(message, Crashed):
            raise RuntimeError(f"a worker met an error:\n{message.traceback}")
        if isinstance(message, Ready):
            self._false_starts = 0
            if worker in self._busy:  # its order went astray
                self._send(worker, self._busy[worker][0])
            elif worker not in self._idle and worker not in self._gone:
                self._idle.append(worker)
            return
        if isinstance(message, Lost):
            self._lose(worker, message)
        if worker in self._busy:
            _, receive = self._busy[worker]
            if isinstance(message, Ending):
                del self._busy[worker]
                if self.serves_one_order:  # a `Ready` that it repeated may still be on its way
                    self._gone.add(worker)
            receive(message)

    def _lose(self, worker: Hashable, message: Lost) -> None:
        self._gone.add(worker)
        if worker in self._idle:
            self._idle.remove(worker)
        elif worker not in self._busy:
            self._false_starts += 1
            if self._false_starts > _FALSE_STARTS * self.slots and not (self._idle or self._busy):
                raise WorkerError(f"the workers keep dying as they start: {message.reason}")
        self._replace(worker)
