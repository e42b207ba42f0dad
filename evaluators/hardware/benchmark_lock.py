"""Pausing the workers on this machine while latency is measured.

File locks suit this: the system frees the locks of a process that dies, and a worker on another
machine does not find the folder, so it trains on.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from filelock import FileLock, Timeout

_GATE = "gate.lock"
# Both were chosen by hand.
_CHECK_SECONDS = 0.03  # between a worker's checks of the gate
_TIMEOUT_SECONDS = 10.0  # for a worker that takes no steps, as when it validates


class BenchmarkLock:
    """The measuring process's lock. Holding it does nothing while it is shared with no worker."""

    def __init__(self) -> None:
        self._folder: Path | None = None

    @contextmanager
    def shared(self) -> Iterator[Path]:
        """Yields a temporary folder, which workers are to give to `WorkerActivity`."""
        with TemporaryDirectory(prefix="nas-", ignore_cleanup_errors=True) as folder:
            self._folder = Path(folder)
            try:
                yield self._folder
            finally:
                self._folder = None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Waits until the workers have paused, and keeps them paused."""
        if self._folder is None:
            yield
            return
        with FileLock(self._folder / _GATE):
            for busy in self._folder.glob("*.busy"):
                with suppress(Timeout), FileLock(busy, timeout=_TIMEOUT_SECONDS):
                    pass
            yield


class WorkerActivity:
    """A worker's side of the lock. Enter it for a training, and call `give_way` between steps."""

    def __init__(self, folder: Path | None) -> None:
        self._locks: tuple[FileLock, FileLock] | None = None
        if folder and folder.is_dir():
            self._locks = FileLock(folder / _GATE), FileLock(folder / f"{os.getpid()}.busy")
        self._checked_at = 0.0

    def __enter__(self) -> "WorkerActivity":
        self.give_way()
        return self

    def __exit__(self, *_: object) -> None:
        if self._locks:
            self._locks[1].release()

    def give_way(self) -> None:
        """Pauses for as long as a measurement is in progress."""
        if self._locks and monotonic() - self._checked_at > _CHECK_SECONDS:
            gate, busy = self._locks
            busy.release()
            with gate.acquire(poll_interval=0.005):
                busy.acquire()
            self._checked_at = monotonic()
