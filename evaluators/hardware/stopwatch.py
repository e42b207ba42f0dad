"""Timing calls on a machine whose speed may drift. Kits copy this file: it needs no package."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from statistics import median
from time import perf_counter
from typing import NamedTuple

DRIFT = 0.06  # the reference may be this much slower than usual
# The least calls and milliseconds. After another network, one of many layers needs over ten calls.
_WARM_UP, _TIMED = (4, 5.0), (2, 1.5)
_MAX_CALLS, _MAX_MS = 24, 30.0


class Timing(NamedTuple):
    median_ms: float
    p95_ms: float
    noise: float  # the typical share by which one turn's median differs from all turns'
    drift: float  # the share by which the reference was slower than usual meanwhile


class Stopwatch:
    """Calls take turns, with a reference between turns. Turns that it shows as slow are redone."""

    def __init__(self, reference: Callable[[], object], usual_ms: float | None = None) -> None:
        self._reference, self._given_ms = reference, usual_ms
        self._readings = [self._read_reference() for _ in range(5)]

    @property
    def usual_ms(self) -> float:
        """The reference's time on the undisturbed machine."""
        return self._given_ms or sorted(self._readings)[len(self._readings) // 3]

    def time(
        self, calls: Sequence[Callable[[], object]], turns: int, spare_turns: int
    ) -> list[Timing]:
        taken: list[tuple[float, list[list[float]]]] = []
        self._readings.append(self._read_reference())
        while len(taken) < turns + spare_turns:
            samples = [_turn(call) for call in calls]
            self._readings.append(self._read_reference())
            taken.append((max(self._readings[-2:]), samples))
            if sum(ms <= (1 + DRIFT) * self.usual_ms for ms, _ in taken) >= turns:
                break
        kept = sorted(taken, key=lambda turn: turn[0])[:turns]
        drift = median(ms for ms, _ in kept) / self.usual_ms - 1
        return [_summed_up([turn[at] for _, turn in kept], drift) for at in range(len(calls))]

    def _read_reference(self) -> float:
        return median(_turn(self._reference))


def _turn(call: Callable[[], object]) -> list[float]:
    """Milliseconds for each call, once the network is back in the caches."""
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


def _summed_up(turns: list[list[float]], drift: float) -> Timing:
    medians, samples = [median(turn) for turn in turns], sorted(sum(turns, []))  # noqa: RUF017
    middle = median(medians)
    noise = sum(abs(one / middle - 1) for one in medians) / max(1, len(medians) - 1)
    return Timing(middle, samples[int(0.95 * len(samples))], noise, drift)
