"""Measuring networks on this machine."""

from collections.abc import Callable, Sequence
from functools import cached_property

from evaluators.hardware.device import using_threads
from evaluators.hardware.measurement import Measurement
from evaluators.hardware.stopwatch import Stopwatch
from evaluators.hardware.target import Target
from evaluators.runtimes import ConversionError, runtime_of
from search_spaces.errors import InputError
from search_spaces.graph.costs import costs
from search_spaces.graph.network import Network
from search_spaces.references.mobile import mobilenet_v2
from search_spaces.spaces.space import TaskShape

_GROUP_SIZE = 16  # networks that are in memory at once, and take turns; chosen by hand
# One core takes over ten seconds for an image of this many MACs, and a timing needs many runs.
_MAX_MACS = 10**12


def drift_reference() -> Network:
    """Returns the network whose time shows whether the machine's speed has changed."""
    return mobilenet_v2(TaskShape((3, 96, 96), 10), width=0.35)


class Benchmarker:
    """Times networks on a target. Nothing may train on this machine meanwhile."""

    def __init__(self, target: Target, reference_ms: float | None = None) -> None:
        self.target = target
        self.runtime = runtime_of(target)
        self.meter = self.runtime.energy_meter()
        self._reference_ms = reference_ms

    @cached_property
    def stopwatch(self) -> Stopwatch:
        """If its reference cannot run, no network is to blame, so that is a plain InputError."""
        reference = drift_reference()
        try:
            self._check_size([reference])
            with using_threads(self.target.threads), self.runtime.conversion_errors("run it"):
                return Stopwatch(self._warmed_up(reference), self._reference_ms)
        except ConversionError as error:
            raise InputError(f"cannot time a small network on {self.target}: {error}") from error

    def measure(
        self,
        networks: Sequence[Network],
        turns: int = 7,
        spare_turns: int = 14,
        energy: bool = False,
    ) -> list[Measurement | ConversionError]:
        """Returns each network's measurement, or the error that kept it from being timed."""
        results: list[Measurement | ConversionError] = []
        for first in range(0, len(networks), _GROUP_SIZE):
            group = networks[first : first + _GROUP_SIZE]
            try:
                results += self._measure_together(group, turns, spare_turns, energy)
                continue
            except ConversionError as error:
                # A new error is kept, since the traceback would keep the networks in memory.
                failure = ConversionError(str(error))
            if len(group) == 1:
                results.append(failure)
            else:
                for network in group:
                    results += self.measure([network], turns, spare_turns, energy)
        return results

    def _measure_together(
        self,
        networks: Sequence[Network],
        turns: int,
        spare_turns: int,
        energy: bool,
    ) -> list[Measurement]:
        self._check_size(networks)
        stopwatch = self.stopwatch
        meter = self.meter if energy else None
        with using_threads(self.target.threads), self.runtime.conversion_errors("run this network"):
            calls = [self._warmed_up(network) for network in networks]
            timings = stopwatch.time(calls, turns, spare_turns)
            return [
                Measurement(*timing, meter.millijoules(call) if meter else None)
                for call, timing in zip(calls, timings, strict=True)
            ]

    def _check_size(self, networks: Sequence[Network]) -> None:
        """Refuses in advance, because the system may kill a process that runs out of memory."""
        needed = 0
        for cost in map(costs, networks):
            if cost.macs > _MAX_MACS:
                raise ConversionError(
                    f"this network takes {cost.macs / 1e12:.1f}T MACs an image, and at most "
                    f"{_MAX_MACS / 1e12:g}T can be timed; choose a smaller input or network"
                )
            # The factors were chosen by hand. Runtimes hold activations in two layouts at times,
            # and weights are held as tensors, in the file, and in the runtime's own form.
            needed += 2 * self.target.batch * cost.peak_memory_bytes + 3 * cost.weight_bytes
        free = self.runtime.free_memory()
        if needed > free:
            raise ConversionError(
                f"timing this network needs about {needed / 1e9:.1f} GB of memory, and "
                f"{free / 1e9:.1f} GB is free; choose a smaller input, batch or network"
            )

    def _warmed_up(self, network: Network) -> Callable[[], object]:
        call = self.runtime.benchmark_call(network, self.target)
        call()
        return call
