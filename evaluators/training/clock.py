"""The time that a training has taken, and how much of its allowance that is."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

# Set-up may take this share of a training's time, and the steps always keep the rest. It was chosen
# by hand: a trial is allowed four times what its steps should take, so half is still enough.
_MAX_SET_UP_SHARE = 0.5


class TrainingClock:
    """Tells set-up from training, so that a slow start cannot use up the learning-rate schedule.

    The first `set_up_steps` count as set-up, since they load libraries and choose or compile
    kernels. On a GPU that can take longer than all the other steps of a short training.
    """

    def __init__(self, allowed_seconds: float, set_up_steps: int) -> None:
        self.steps = 0
        self._allowed_seconds = max(allowed_seconds, 1e-9)
        self._set_up_steps = set_up_steps
        self._began = monotonic()
        self._first_step_began = 0.0
        self._set_up_seconds = 0.0

    @property
    def elapsed(self) -> float:
        return monotonic() - self._began

    @contextmanager
    def paused(self) -> Iterator[None]:
        paused_at = monotonic()
        yield
        self._began += monotonic() - paused_at

    def start_steps(self) -> None:
        self._first_step_began = self._set_up_seconds = self.elapsed

    def count_step(self) -> None:
        self.steps += 1
        if self.steps <= self._set_up_steps:
            self._set_up_seconds = self.elapsed

    @property
    def charged_seconds(self) -> float:
        """The seconds that count against the allowance."""
        return self._charged_set_up + self._steady_seconds

    @property
    def used_share(self) -> float:
        """The share of the time left after set-up that the steps have used."""
        return self._steady_seconds / (self._allowed_seconds - self._charged_set_up)

    @property
    def step_seconds(self) -> float:
        """The seconds of all the steps, with the first ones counted at the pace of the others."""
        steady_steps = self.steps - self._set_up_steps
        if steady_steps <= 0:
            return self.elapsed - self._first_step_began
        return self._steady_seconds * self.steps / steady_steps

    @property
    def _charged_set_up(self) -> float:
        return min(self._set_up_seconds, _MAX_SET_UP_SHARE * self._allowed_seconds)

    @property
    def _steady_seconds(self) -> float:
        return self.elapsed - self._set_up_seconds if self.steps > self._set_up_steps else 0.0
