"""Ends a local Ray's agents when the driver ends. It learns of that from its stdin.

The system kills the raylet with a killed driver, but its agents then spend minutes trying to
report the death. The driver's id is an argument, because in a Windows venv the parent of this
process is a launcher.
"""

import sys
from contextlib import suppress
from threading import Thread
from time import monotonic

import psutil

_STARTING_SECONDS = 30.0  # The agents start within this time, so it is when we look most often.


def main(driver: psutil.Process) -> None:
    agents = set[psutil.Process]()
    began = monotonic()
    reader = Thread(target=sys.stdin.read, args=[1])
    reader.start()
    while reader.is_alive():
        with suppress(psutil.Error):
            for child in driver.children():
                if child.name().startswith("raylet"):
                    agents.update(child.children())
        reader.join(0.2 if monotonic() - began < _STARTING_SECONDS else 5.0)
    for agent in agents:
        with suppress(psutil.Error):  # psutil checks that the id is still that process's.
            agent.kill()


if __name__ == "__main__":
    with suppress(psutil.NoSuchProcess):  # The driver was killed before it started Ray.
        main(psutil.Process(int(sys.argv[1])))
