"""The state of a training, as safetensors."""

import json
from collections.abc import Iterable
from contextlib import suppress
from json import JSONDecodeError
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor


class Checkpoint(NamedTuple):
    state: dict[str, Tensor]
    images: int  # The training has seen so many.
    progress: float = 0.0  # This share of the schedule is done. At 0, any longer one may go on.
    seconds: float = 0.0  # That schedule has taken so long.

    def to_bytes(self) -> bytes:
        return save(
            self.state, {"position": json.dumps([self.images, self.progress, self.seconds])}
        )

    @classmethod
    def first_whole(cls, paths: Iterable[Path]) -> "Checkpoint":
        """Returns the first checkpoint that can be read, or else an empty one."""
        for path in paths:
            # No wider error is caught, as PyTorch turns a Ctrl-C in here into a ValueError.
            with suppress(FileNotFoundError, SafetensorError, KeyError, JSONDecodeError):
                return cls.read(path)
        return cls({}, 0)

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        with safe_open(path, "pt") as file:
            names = file.keys()
            # The tensors are copied, since the file is mapped and will be replaced.
            state = {name: file.get_tensor(name).clone() for name in names}
            return cls(state, *json.loads((file.metadata() or {})["position"]))
