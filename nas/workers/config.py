"""The workers that the user asks for."""

import re
from typing import NamedTuple

from search_spaces.errors import InputError

LOCAL, AUTO = "local", "auto"
MAX_WORKERS = 1024


class WorkerConfig(NamedTuple):
    workers: int | None
    ray: str | None
    device: str

    @property
    def driver_device(self) -> str:
        """Returns the driver's device. The driver may lack the GPUs that its cluster has."""
        return AUTO if self.ray and self.device == "cuda" else self.device

    def checked(self) -> "WorkerConfig":
        if self.ray is None:
            return self
        ray = str(self.ray).strip().lower()
        if not re.fullmatch(rf"{LOCAL}|{AUTO}|([\w.-]+|\[[\w:]+\]):\d{{1,5}}", ray):
            raise InputError(
                f"--ray is local, auto or the head's HOST:PORT, not {self.ray!r}; "
                "run nas on a node of the cluster"
            )
        if self.device not in (AUTO, "cpu", "cuda"):
            raise InputError("with --ray, --device is cpu or cuda; Ray chooses among the GPUs")
        return self._replace(ray=ray)
