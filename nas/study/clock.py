"""The time that a run has used, across interruptions."""

from time import monotonic

from nas.budgets.units import format_duration
from nas.runs.record import Record
from search_spaces.errors import InputError


class Clock:
    def __init__(self, record: Record, began: float) -> None:
        """A new run pays for its start-up since `began`; a resumed one does not pay again."""
        self._record = record
        used = record.facts().get("elapsed")
        self._origin = began if used is None else monotonic() - used
        self.limit = float("inf")

    def __enter__(self) -> "Clock":
        return self

    def __exit__(self, *_: object) -> None:
        self.save()

    @property
    def elapsed(self) -> float:
        return monotonic() - self._origin

    @property
    def left(self) -> float:
        return self.limit - self.elapsed

    def require_time(self) -> None:
        """Going on without any would end a training under way, and discard its progress."""
        if self.left < 1:
            raise InputError(
                f"--time is a run's total, and this one has used {format_duration(self.elapsed)} "
                "already; give a larger --time"
            )

    def save(self) -> None:
        self._record.set_fact("elapsed", self.elapsed)
