"""Timing calls on a machine whose speed may drift. Kits copy this file: it needs no package."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from statistics import median
from time import perf_counter
from typing import NamedTuple

# All of these were chosen by hand.
DRIFT = 0.06  # A turn is redone if the reference is this much slower than usual.
# Each pair is the fewest calls, and the least milliseconds. The second and third calls after
# another network were measured up to a quarter slow, and a deep network needs over ten to settle.
_WARM_UP = (4, 5.0)
_TIMED = (2, 1.5)
_MAX_CALLS = 24
_MAX_MS = 30.0


class Timing(NamedTuple):
    median_ms: float
    p95_ms: float
    noise: float  # the typical share by which one turn's median differs from all turns'
    drift: float  # the share by which the reference was slower than usual meanwhile


class Stopwatch:
    """Calls take turns, with a reference between turns. Turns that it shows as slow are redone."""

    def __init__(self, reference: Callable[[], object], usual_ms: float | None = None) -> None:
        self._reference = reference
        self._given_ms = usual_ms
        self._readings = [self._read_reference() for _ in range(5)]

    @property
    def usual_ms(self) -> float:
        """This is the reference's time on the undisturbed machine."""
        return self._given_ms or sorted(self._readings)[len(self._readings) // 3]

    def time(
        self, calls: Sequence[Callable[[], object]], turns: int, spare_turns: int
    ) -> list[Timing]:
        """Gives each call `turns` turns, and up to `spare_turns` more to replace disturbed ones."""
        # Each round has the reference's slower time around it, and every call's samples.
        rounds: list[tuple[float, list[list[float]]]] = []
        self._readings.append(self._read_reference())
        while len(rounds) < turns + spare_turns:
            samples = [_turn(call) for call in calls]
            self._readings.append(self._read_reference())
            rounds.append((max(self._readings[-2:]), samples))
            if sum(ms <= (1 + DRIFT) * self.usual_ms for ms, _ in rounds) >= turns:
                break
        calmest = sorted(rounds, key=lambda pair: pair[0])[:turns]
        drift = median(ms for ms, _ in calmest) / self.usual_ms - 1
        return [
            _summary([samples[index] for _, samples in calmest], drift)
            for index in range(len(calls))
        ]

    def _read_reference(self) -> float:
        return median(_turn(self._reference))


def _turn(call: Callable[[], object]) -> list[float]:
    """Returns the milliseconds of each repeat, once the network is back in the caches."""
    _repeated(call, *_WARM_UP)
    return _repeated(call, *_TIMED)


def _repeated(call: Callable[[], object], calls: int, ms: float) -> list[float]:
    samples: list[float] = []
    while (
        (len(samples) < calls or sum(samples) < ms)
        and len(samples) < _MAX_CALLS
        and sum(samples) < _MAX_MS
    ):
        began = perf_counter()
        call()
        samples.append(1000 * (perf_counter() - began))
    return samples


def _summary(turns: list[list[float]], drift: float) -> Timing:
    medians = [median(turn) for turn in turns]
    samples = sorted(ms for turn in turns for ms in turn)
    overall = median(medians)
    noise = sum(abs(ms / overall - 1) for ms in medians) / max(1, len(medians) - 1)
    return Timing(overall, samples[int(0.95 * len(samples))], noise, drift)
