"""Workers on this machine, which map one copy of the images.

They are not `multiprocessing`'s: those import the user's script again, and outlive a killed driver.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from mmap import mmap
from pathlib import Path
from threading import Thread
from typing import Any

import numpy as np

from nas.workers import OWN_PROCESS_GROUP
from nas.workers.messages import Lost
from nas.workers.pool import RemotePool, WorkerHandle
from nas.workers.shared_arrays import Arrays
from nas.workers.work import WorkerResources
from nas.workers.worker import Heartbeat, Report


class ProcessPool(RemotePool):
    def __init__(
        self,
        resources: Sequence[WorkerResources],
        worker_description: str,
        workers_per_gpu: int,
        arrays: Arrays,
        scratch: Path,
    ) -> None:
        self._resources, self._scratch = resources, scratch
        self._processes: dict[int, WorkerHandle] = {}
        self._descriptors: list[int] = []
        self._layouts = {name: self._share(name, array) for name, array in arrays.items()}
        super().__init__(len(resources), worker_description, workers_per_gpu)

    def close(self) -> None:
        super().close()
        for descriptor in self._descriptors:
            os.close(descriptor)

    def _share(self, name: str, array: Any) -> tuple[Any, ...]:
        """Returns arguments for `np.memmap` that a worker can use while the pool is open.

        Workers inherit the open file, so a late one does not mind if the cache has dropped it.
        Windows cannot pass descriptors, but does not let a mapped file be deleted either.
        """
        if not (isinstance(array.base, mmap) and os.path.exists(array.filename)):
            np.save(self._scratch / f"{name}.npy", array)
            array = np.load(self._scratch / f"{name}.npy", mmap_mode="r")
        file = array.filename
        if os.name == "posix":
            self._descriptors.append(os.open(file, os.O_RDONLY))
            file = f"/dev/fd/{self._descriptors[-1]}"
        return file, array.dtype, "r", array.offset, array.shape

    def _launch(self) -> WorkerHandle:
        slot = next(n for n in range(self.slots) if self._processes.get(n) not in self._workers)
        resources = self._resources[slot]
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(resources.threads))
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "nas.workers.process_worker", self._scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | threads | {"PYTHONPATH": os.pathsep.join(sys.path)},
            pass_fds=self._descriptors,
            **OWN_PROCESS_GROUP,
        )
        worker = self._processes[slot] = _Process(process)
        worker.send(pickle.dumps((pickle.dumps(resources), self._layouts)))
        return worker


class _Process(WorkerHandle):
    def __init__(self, process: Any) -> None:
        self.name = f"process {process.pid}"
        self._process = process

    def send(self, job: bytes) -> None:
        def write() -> None:  # It has a thread, because a frozen worker's pipe fills up.
            with suppress(OSError, ValueError):  # The worker has died, which `messages` reports.
                pickle.dump(job, self._process.stdin)
                self._process.stdin.flush()

        Thread(target=write, daemon=True).start()

    def messages(self) -> Iterator[Report]:
        yield Heartbeat()  # It has started, so from now on its silence counts.
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                yield pickle.load(self._process.stdout)
        status = self._process.wait()
        with suppress(OSError), self._process:  # This closes its pipes.
            pass
        yield Lost(f"exit status {status}")

    def kill(self) -> None:
        self._process.kill()
