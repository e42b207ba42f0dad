"""An order for workers, in a module that they can import quickly."""

import os
import time
from pathlib import Path
from typing import NamedTuple

from nas.workers.messages import Measured


class Errand(NamedTuple):
    """It answers with its worker's process id."""

    seconds: float = 0
    hoarding: Path | None = None  # if this file exists, it is removed, and 4 GB are held

    def carry_out(self, site, post):
        if self.hoarding and self.hoarding.exists():
            self.hoarding.unlink()
            _held = b"x" * 4_000_000_000
            time.sleep(30)
        time.sleep(self.seconds)
        return Measured((1, 1), str(os.getpid()))
