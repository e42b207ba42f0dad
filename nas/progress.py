"""Progress on stderr: a live line on a terminal, plain lines in a pipe."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING

from evaluators.data import DEMO
from nas.budgets.units import format_duration

if TYPE_CHECKING:
    from rich.status import Status

_PIPED_EVERY = 30.0  # seconds


def printable(text: object) -> str:
    """Users' names may hold control codes, which a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self.began = self._printed = monotonic()
        self._quiet = quiet
        self._live: Status | None = None
        self._shown = ""

    def __enter__(self) -> "Progress":
        if not self._quiet and sys.stderr.isatty():
            from rich.console import Console

            self._live = Console(stderr=True).status("Starting")
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    @property
    def elapsed(self) -> float:
        return monotonic() - self.began

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The time inside, such as a first download's, does not count against the run's."""
        since = monotonic()
        yield
        self.began += monotonic() - since

    def introduce_data(self, data: object) -> None:
        if isinstance(data, str) and data == DEMO:
            self.note(
                "Using the demo data (12,000 Fashion-MNIST images). "
                "Give your own with --data FOLDER, one sub-folder per class."
            )

    def note(self, text: str) -> None:
        """Prints a line that stays."""
        self._printed = monotonic()
        if self._live:
            self._live.console.out(printable(text), highlight=False)
        elif not self._quiet:
            print(printable(text), file=sys.stderr, flush=True)

    def status(self, activity: str, seconds_left: float | None = None) -> None:
        """Shows what is happening now. This is cheap enough to call on every step."""
        left = "" if seconds_left is None else f" ({format_duration(max(0, seconds_left))} left)"
        if self._live and activity + left != self._shown:
            from rich.text import Text

            self._shown = activity + left
            self._live.update(Text(printable(self._shown)))
        elif not self._live and monotonic() - self._printed > _PIPED_EVERY:
            self.note(f"  {activity}{left}")
