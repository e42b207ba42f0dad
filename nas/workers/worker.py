"""The loop that every worker runs, as a local process or as a Ray actor.

PyTorch is imported late, so that a worker sends heartbeats while that import goes on.
"""

import os
import pickle
import platform
from collections.abc import Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from time import monotonic
from typing import Any, NamedTuple

import psutil

from nas.workers.messages import Lost, Message, Ready

HEARTBEAT_SECONDS = 1.0
_MAX_BLOCKED_BEATS = 600  # Chosen by hand. A training is also blocked while it is compiled.


class Heartbeat(NamedTuple):
    """The worker is alive, and has nothing else to report."""


Report = Message | Ready | Heartbeat


class Worker:
    def __init__(self) -> None:
        self.jobs = SimpleQueue[bytes]()
        self._messages = SimpleQueue[Report]()
        self._is_idle = False
        self._blocked_beats = 0
        self._last_cpu_seconds = 0.0

    def start(self, resources: bytes, arrays: Mapping[str, Any]) -> str:
        """Starts the thread that runs jobs, and returns a name by which a user can find it."""
        self._thread = Thread(target=self._run_jobs, args=[resources, arrays], daemon=True)
        self._thread.start()
        return f"process {os.getpid()} on {platform.node()}"

    def submit(self, job: bytes) -> None:
        self.jobs.put(job)

    def next_report(self) -> Report:
        """Returns the next message, or a heartbeat if none comes in time."""
        with suppress(Empty):
            return self._messages.get(timeout=HEARTBEAT_SECONDS)
        cpu_seconds = _cpu_seconds(self._thread)
        is_blocked = not self._is_idle and cpu_seconds == self._last_cpu_seconds
        self._blocked_beats = self._blocked_beats + 1 if is_blocked else 0
        self._last_cpu_seconds = cpu_seconds
        if self._blocked_beats > _MAX_BLOCKED_BEATS:
            return Lost("it was blocked, and used no CPU time for ten minutes")
        return Heartbeat()

    def _run_jobs(self, resources: bytes, arrays: Mapping[str, Any]) -> None:
        try:
            from nas.workers.work import run_job

            context = pickle.loads(resources).make_context(arrays)
            self._messages.put(Ready())
            while True:
                self._is_idle = True
                job = self.jobs.get()
                self._is_idle = False
                self._messages.put(run_job(job, context, self._messages.put))
        except BaseException as error:  # The heartbeats would otherwise go on without this thread.
            self._messages.put(Lost(repr(error)))


def _cpu_seconds(thread: Thread) -> float:
    """Returns the thread's CPU time. On macOS psutil lacks its id, so it never seems blocked."""
    times = {each.id: each.user_time + each.system_time for each in psutil.Process().threads()}
    return float(times.get(thread.native_id, monotonic()))
