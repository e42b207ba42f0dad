"""The state of a training, as safetensors."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor


class Checkpoint(NamedTuple):
    state: dict[str, Tensor]
    images: int  # seen so far
    progress: float = 0.0  # how far along its schedule; 0 where any longer schedule may go on
    seconds: float = 0.0  # spent on that schedule

    def to_bytes(self) -> bytes:
        return save(self.state, {"position": json.dumps(self[1:])})

    @classmethod
    def first_whole(cls, paths: Iterable[Path]) -> "Checkpoint":
        """A missing or torn file costs only the training since the next, or since the start."""
        for path in paths:
            with suppress(FileNotFoundError, SafetensorError, KeyError, TypeError, ValueError):
                return cls.read(path)
        return cls({}, 0)

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        with safe_open(path, "pt") as file:
            names = file.keys()
            # Copies, since the file is mapped and will be replaced.
            state = {name: file.get_tensor(name).clone() for name in names}
            return cls(state, *json.loads(file.metadata()["position"]))
