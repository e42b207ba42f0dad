"""A run while one command writes it."""

from dataclasses import dataclass
from time import monotonic

from nas.execution.inputs import Inputs
from nas.progress import Progress
from nas.runs.folder import RunFolder
from nas.runs.record import Record
from nas.runs.state import Length, RunState


class Clock:
    """The time that a run has used, across interruptions."""

    def __init__(self, record: Record, began: float) -> None:
        """A new run pays for its start-up since `began`. A resumed one does not pay again."""
        self._record = record
        self._origin = began if record.elapsed is None else monotonic() - record.elapsed

    @property
    def elapsed(self) -> float:
        return monotonic() - self._origin

    def save(self) -> None:
        self._record.save_elapsed(self.elapsed)


@dataclass(frozen=True)
class OpenRun:
    inputs: Inputs
    record: Record
    clock: Clock
    length: Length

    @property
    def folder(self) -> RunFolder:
        return self.inputs.setup.folder

    @property
    def progress(self) -> Progress:
        return self.inputs.setup.progress

    @property
    def state(self) -> RunState:
        return self.record.state

    @property
    def seconds_left(self) -> float:
        return self.length.seconds - self.clock.elapsed
