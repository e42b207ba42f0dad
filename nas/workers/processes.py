"""Workers on this machine, which map one copy of the images.

They are not `multiprocessing`'s: those import the user's script again, and outlive a killed driver.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Thread

import numpy as np

from nas.workers.messages import Lost
from nas.workers.pool import RemotePool
from nas.workers.shared_arrays import Arrays
from nas.workers.work import WorkerResources

Worker = subprocess.Popen[bytes]


class Processes(RemotePool):
    def __init__(
        self, seats: Sequence[WorkerResources], seat: str, arrays: Arrays, scratch: Path
    ) -> None:
        super().__init__()
        self.slots, self.seat, self._scratch = len(seats), seat, scratch
        self._files = {}
        for name, array in arrays.items():
            mapped = array.filename if isinstance(array, np.memmap) else None
            self._files[name] = mapped or str(scratch / f"{name}.npy")
            if not mapped:
                np.save(self._files[name], array)
        self._workers: dict[Hashable, tuple[Worker, WorkerResources]] = {}
        for one in seats:
            self._hire(one)

    def close(self) -> None:
        for worker, _ in self._workers.values():
            _dismiss(worker)

    def _hire(self, seat: WorkerResources) -> None:
        environment = {
            "PYTHONPATH": os.pathsep.join(sys.path),
            **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(seat.threads)),
        }
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "nas.workers.process_worker", self._scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | environment,
            start_new_session=True,  # Ctrl-C is for the driver
        )
        self._workers[worker] = worker, seat
        self._send(worker, pickle.dumps((seat, self._files)))
        Thread(target=self._listen, args=[worker], daemon=True).start()

    def _listen(self, worker: Worker) -> None:
        assert worker.stdout
        with worker.stdout, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self.inbox.put((worker, pickle.load(worker.stdout)))
        self.inbox.put((worker, Lost(f"exit status {worker.wait()}")))

    def _send(self, worker: Hashable, order: bytes) -> None:
        pipe = self._workers[worker][0].stdin
        assert pipe
        with suppress(OSError):
            pickle.dump(order, pipe)
            pipe.flush()

    def _replace(self, worker: Hashable) -> None:
        dead, seat = self._workers.pop(worker)
        _dismiss(dead)
        self._hire(seat)


def _dismiss(worker: Worker) -> None:
    assert worker.stdin
    worker.kill()
    worker.wait()
    with suppress(OSError):
        worker.stdin.close()
