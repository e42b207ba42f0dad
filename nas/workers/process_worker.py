"""A worker on the driver's machine. It reads orders on stdin, and ends when the driver does."""

import os
import pickle
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread


def _listen(orders: SimpleQueue[bytes], scratch: Path) -> None:
    # Not sys.stdin: a thread that holds its lock makes the interpreter abort on exit.
    with open(0, "rb") as pipe, suppress(EOFError, pickle.UnpicklingError):
        while True:
            orders.put(pickle.load(pipe))
    shutil.rmtree(scratch, ignore_errors=True)  # the driver was killed, and could not
    os._exit(0)


def main(scratch: Path) -> None:
    orders, replies = SimpleQueue[bytes](), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not get among the replies
    listener = Thread(target=_listen, args=[orders, scratch], daemon=True)
    listener.start()

    import numpy as np

    from nas.workers.messages import Ready
    from nas.workers.work import serve

    def post(message: object) -> None:
        try:
            pickle.dump(message, replies)
            replies.flush()
        except OSError:
            listener.join()

    seat, files = pickle.loads(orders.get())
    site = seat.taken({name: np.load(file, mmap_mode="r") for name, file in files.items()})
    while True:
        post(Ready())
        post(serve(orders.get(), site, post))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
