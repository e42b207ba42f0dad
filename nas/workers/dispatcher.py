"""Handing jobs to workers as they come free, and again if a worker is lost."""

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

# These limits were chosen by hand.
_MAX_LOSSES = 5  # After this many with no snapshot between, the job is what kills its workers.
_SAME_LOSS_SECONDS = 2.0  # A node's workers die together, but are reported one by one.
_MAX_WAIT_SECONDS = 600.0  # A cluster may be starting a machine.
_POLL_SECONDS = 0.5


@dataclass
class Assignment:
    make_work: Callable[[], Work]  # It is called at each start, to get the latest snapshot.
    receive: Receiver  # It is never given `Lost`.
    losses: int = 0
    lost_at: float = -inf


class Dispatcher:
    def __init__(self, pool: WorkerPool, progress: Progress) -> None:
        self.runner, self._progress = pool, progress
        self._waiting = deque[Assignment]()
        self._running = 0

    def submit(self, assignment: Assignment) -> None:
        self._waiting.append(assignment)

    def wait_for_worker(self) -> None:
        self._work_until(lambda: not self._waiting and self.runner.free > 0)

    def drain(self) -> None:
        self._work_until(lambda: not self._waiting and not self._running)

    def run(self, make_work: Callable[[], Work], follow: Receiver) -> Ending:
        """Runs one job to its end, and raises `TrainingError` if it fails."""
        endings: list[Ending] = []

        def receive(message: Message) -> None:
            follow(message)
            if isinstance(message, Ending):
                endings.append(message)

        self.submit(Assignment(make_work, receive))
        self._work_until(lambda: bool(endings))
        if isinstance(endings[0], Failed):
            raise TrainingError(endings[0].reason)
        return endings[0]

    def _work_until(self, is_done: Callable[[], bool]) -> None:
        self._poll(0)
        waited = 0.0  # It is not read from a clock, which runs on while the driver is suspended.
        while True:
            while self._waiting and self.runner.free:
                assignment = self._waiting.popleft()
                self._running += 1
                self.runner.start(assignment.make_work(), partial(self._receive, assignment))
            if is_done():
                return
            waited = 0 if self._running else waited + _POLL_SECONDS
            if waited > _MAX_WAIT_SECONDS:
                raise WorkerError(
                    f"no worker with {self.runner.worker_description} has come free in ten minutes"
                )
            if waited:
                self._progress.status(f"Waiting for a worker with {self.runner.worker_description}")
            self._poll(_POLL_SECONDS)

    def _poll(self, seconds: float) -> None:
        for loss in self.runner.poll(seconds):
            self._progress.note(f"A worker was lost ({loss.reason}); it had no training.")

    def _receive(self, assignment: Assignment, message: Message) -> None:
        if isinstance(message, Ending):
            self._running -= 1
        if isinstance(message, Saved):
            assignment.losses = 0
        if not isinstance(message, Lost):
            assignment.receive(message)
            return
        if monotonic() - assignment.lost_at >= _SAME_LOSS_SECONDS:
            assignment.losses += 1
            assignment.lost_at = monotonic()
        if assignment.losses < _MAX_LOSSES:
            self._progress.note(f"A worker was lost ({message.reason}); another takes over.")
            self._waiting.appendleft(assignment)
        else:
            assignment.receive(Failed(f"its worker died {_MAX_LOSSES} times ({message.reason})"))
