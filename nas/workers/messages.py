"""What a worker says about an order. Weights travel as safetensors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Progressed(NamedTuple):
    done: float


class Saved(NamedTuple):
    snapshot: bytes
    plateau: bytes | None  # with the first message after it, so that no snapshot overtakes it


class Finished(NamedTuple):
    weights: bytes
    images: int
    seconds: float
    val_accuracy: float
    device: str
    plateau: bytes | None  # again, as this message may overtake a `Saved`
    scores: Sequence[float]  # training-free, if they were asked for
    curve: Sequence[tuple[int, float]]
    confusion: Sequence[tuple[int, int, int]]


class Measured(NamedTuple):
    speed: tuple[float, float]
    machine: str


class Failed(NamedTuple):
    """The network cannot be trained."""

    reason: str


class Crashed(NamedTuple):
    """A fault in the program."""

    traceback: str


class Lost(NamedTuple):
    """The runner says this for a worker that has died."""

    reason: str


class Ready(NamedTuple):
    """For an order."""


Ending = Finished | Measured | Failed | Crashed | Lost
Message = Ending | Progressed | Saved
Receiver = Callable[[Message], None]
