"""What a worker says about a job. Weights travel as safetensors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from evaluators.tasks import Assessment


class Progressed(NamedTuple):
    done: float


class Saved(NamedTuple):
    snapshot: bytes
    plateau: bytes | None  # with the first message after it, so that no snapshot overtakes it


class Finished(NamedTuple):
    weights: bytes
    images: int
    seconds: float
    training_seconds: float  # of the steps alone
    validation: Assessment
    curve: Sequence[tuple[int, float]]
    device: str
    plateau: bytes | None  # again, as this message may overtake a `Saved`
    scores: Sequence[float]  # training-free, if they were asked for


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
    """The pool says this for a worker that has died."""

    reason: str


class Ready(NamedTuple):
    """The worker has started, and can take a job."""


Ending = Finished | Measured | Failed | Crashed | Lost
Message = Ending | Progressed | Saved
Receiver = Callable[[Message], None]
