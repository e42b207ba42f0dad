"""Handing orders to workers as they come free, and again if a worker dies."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from time import monotonic

from evaluators.training import TrainingError
from nas.progress import Progress
from nas.workers import WorkerError
from nas.workers.messages import Ending, Failed, Lost, Message, Receiver, Saved
from nas.workers.pool import WorkerPool
from nas.workers.work import Work

_MAX_LOSSES = 5  # without a snapshot between: then it is the training that kills its workers
_ONE_LOSS = 2.0  # seconds: a node's workers die together, and are reported one by one
_LONGEST_WAIT = 600.0  # seconds; a cluster may be starting a machine


@dataclass
class Assignment:
    order: Callable[[], Work]  # asked at each start, so that it has the latest checkpoint and time
    receive: Receiver  # it never hears of a lost worker
    losses: int = 0
    lost_at: float = -inf


class Dispatcher:
    def __init__(self, runner: WorkerPool, progress: Progress) -> None:
        self.runner, self._progress = runner, progress
        self._waiting, self._running = deque[Assignment](), 0

    def submit(self, assignment: Assignment) -> None:
        self._waiting.append(assignment)

    def wait_for_worker(self) -> None:
        self._work_until(lambda: not self._waiting and self.runner.free > 0)

    def drain(self) -> None:
        self._work_until(lambda: not self._waiting and not self._running)

    def run(self, order: Callable[[], Work], follow: Receiver) -> Ending:
        """Waits for an order that the run cannot do without."""
        endings: list[Ending] = []

        def receive(message: Message) -> None:
            follow(message)
            if isinstance(message, Ending):
                endings.append(message)

        self.submit(Assignment(order, receive))
        self._work_until(lambda: bool(endings))
        if isinstance(endings[0], Failed):
            raise TrainingError(endings[0].reason)
        return endings[0]

    def _work_until(self, is_done: Callable[[], bool]) -> None:
        self.runner.attend(0)
        staffed = monotonic()
        while True:
            while self._waiting and self.runner.free:
                assignment = self._waiting.popleft()
                self._running += 1
                self.runner.start(assignment.order(), partial(self._receive, assignment))
            if is_done():
                return
            if self._running:
                staffed = monotonic()
            elif monotonic() - staffed > _LONGEST_WAIT:
                raise WorkerError(f"no worker with {self.runner.seat} has come free in ten minutes")
            else:
                self._progress.status(f"Waiting for a worker with {self.runner.seat}")
            self.runner.attend(0.5)

    def _receive(self, assignment: Assignment, message: Message) -> None:
        self._running -= isinstance(message, Ending)
        if isinstance(message, Saved):
            assignment.losses = 0
        if not isinstance(message, Lost):
            assignment.receive(message)
        elif monotonic() - assignment.lost_at < _ONE_LOSS:
            self._waiting.appendleft(assignment)
        elif (losses := assignment.losses + 1) < _MAX_LOSSES:
            self._progress.note(f"A worker was lost ({message.reason}); another takes over.")
            assignment.losses, assignment.lost_at = losses, monotonic()
            self._waiting.appendleft(assignment)
        else:
            assignment.receive(Failed(f"its worker died {losses} times ({message.reason})"))
