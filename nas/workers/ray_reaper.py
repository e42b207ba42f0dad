"""Ends a local Ray's agents when the driver ends. It learns of that from its stdin.

The system kills the raylet with a killed driver, but its agents then spend minutes trying to
report the death.
"""

import os
import sys
from contextlib import suppress
from itertools import count
from threading import Thread

import psutil

_STARTING_LOOKS, _OFTEN, _SELDOM = 150, 0.2, 5.0  # the last two in seconds


def main() -> None:
    driver, seen = psutil.Process(os.getppid()), set[psutil.Process]()
    (waiting := Thread(target=sys.stdin.read, args=[1])).start()
    for look in count():
        with suppress(psutil.Error):
            for raylet in (one for one in driver.children() if one.name().startswith("raylet")):
                seen.update(raylet.children())
        waiting.join(_OFTEN if look < _STARTING_LOOKS else _SELDOM)
        if not waiting.is_alive():
            break
    for process in seen:
        with suppress(psutil.Error):  # psutil checks that the id is still that process's
            process.kill()


if __name__ == "__main__":
    main()
