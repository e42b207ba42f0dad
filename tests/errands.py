"""Jobs for workers, in a module that they can import quickly."""

import os
import signal
import time
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from evaluators.hardware.benchmark_lock import WorkerActivity
from nas.workers.messages import Measured, Saved


class Errand(NamedTuple):
    """It answers with its worker's process id."""

    seconds: float = 0
    hoarding: Path | None = None  # If this file exists, it is removed, and 4 GB are held.
    payload: bytes = b""

    def run(self, context, post):
        if self.hoarding and self.hoarding.exists():
            self.hoarding.unlink()
            _held = b"x" * 4_000_000_000
            time.sleep(30)
        time.sleep(self.seconds)
        return Measured((1, 1), str(os.getpid()))


class Freeze(NamedTuple):
    """It saves its worker's process id as a snapshot, then stops the worker with a lock held."""

    lock: Path

    def run(self, context, post):
        with FileLock(self.lock):
            post(Saved(str(os.getpid()).encode(), None))
            time.sleep(0.5)  # The snapshot is sent by another thread.
            os.kill(os.getpid(), signal.SIGSTOP)
            time.sleep(600)


class SumOfPixels:
    def run(self, context, post):
        return Measured((1, 1), str(int(context.data.train.pixels[:].sum())))


class GiveWay:
    def run(self, context, post):
        with WorkerActivity(context.lock_folder):
            return Measured((1, 1), "")
