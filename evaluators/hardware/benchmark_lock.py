"""Pausing the workers on this machine while latency is measured.

It is done with file locks: the system frees those of a process that dies, and a worker on another
machine does not find the folder.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic

from filelock import FileLock, Timeout

_GATE = "gate.lock"
_LOOK_EVERY = 0.03  # seconds
_LONGEST_WAIT = 10.0  # for a worker that is between steps, as when it validates


class BenchmarkLock:
    """The side that measures. Without a `folder` there are no workers."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder

    @contextmanager
    def kept(self) -> Iterator[None]:
        if self.folder is None:
            yield
            return
        with FileLock(self.folder / _GATE):
            for busy in self.folder.glob("*.busy"):
                with suppress(Timeout), FileLock(busy, timeout=_LONGEST_WAIT):
                    pass
            yield


class WorkerActivity:
    """The side that trains. It is entered for a training, and gives way between steps."""

    def __init__(self, folder: Path | None) -> None:
        self._locks: tuple[FileLock, FileLock] | None = None
        if folder and folder.is_dir():
            self._locks = FileLock(folder / _GATE), FileLock(folder / f"{os.getpid()}.busy")
        self._looked = 0.0

    def __enter__(self) -> "WorkerActivity":
        self.give_way()
        return self

    def __exit__(self, *_: object) -> None:
        if self._locks:
            self._locks[1].release()

    def give_way(self) -> None:
        if self._locks and monotonic() - self._looked > _LOOK_EVERY:
            gate, busy = self._locks
            busy.release()
            with gate.acquire(poll_interval=0.005):
                busy.acquire()
            self._looked = monotonic()
