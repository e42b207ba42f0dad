"""A worker on the driver's machine. It reads jobs from stdin, and ends when the driver does."""

import os
import pickle
import shutil
import sys
from contextlib import suppress
from threading import Thread

import numpy as np

from nas.workers.worker import Worker


def _read_jobs(descriptor: int, worker: Worker, scratch: str) -> None:
    with open(descriptor, "rb") as pipe, suppress(EOFError, pickle.UnpicklingError):
        while True:
            worker.submit(pickle.load(pipe))
    shutil.rmtree(scratch, ignore_errors=True)  # The driver was killed before it could do this.
    os._exit(0)


def main(scratch: str) -> None:
    # The pipes move to private descriptors. On Windows, loading a DLL hangs while another thread
    # reads descriptor 0. And whatever a library prints must not get among the replies.
    jobs, replies = os.dup(0), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    worker = Worker()
    reader = Thread(target=_read_jobs, args=[jobs, worker, scratch], daemon=True)
    reader.start()
    resources, layouts = pickle.loads(worker.jobs.get())  # The driver sends these before any job.
    worker.start(resources, {name: np.memmap(*layout) for name, layout in layouts.items()})
    with suppress(OSError):  # The driver has gone, and the reader is about to end this process.
        while True:
            pickle.dump(worker.next_report(), replies)
            replies.flush()
    reader.join()


if __name__ == "__main__":
    main(sys.argv[1])
