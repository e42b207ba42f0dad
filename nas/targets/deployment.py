"""The target of one command: what networks cost on it, and whether it can be measured from here."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from evaluators.hardware.benchmark_lock import BenchmarkLock
from evaluators.hardware.energy import REMEDY
from evaluators.hardware.latency import Benchmarker
from evaluators.hardware.machine import processor
from evaluators.hardware.measurement import Measurement
from evaluators.hardware.profile import Profile
from evaluators.hardware.target import Target
from evaluators.runtimes import ConversionError, Runtime, runtime_of
from nas.budgets.budget import Budget
from nas.budgets.units import ENERGY, LATENCY
from nas.progress import Progress
from nas.targets.profiling import local_profile
from search_spaces.errors import InputError
from search_spaces.graph.costs import Costs
from search_spaces.graph.network import Network

# These were chosen by hand. studies/latency_budgets.py shows how picks then fill their budgets.
_MIN_MARGIN = 0.05
MAX_MARGIN = 0.25
_NOISE_MARGIN = 4  # times the typical difference between repeated timings


@dataclass(frozen=True)
class Deployment:
    target: Target
    profile: Profile | None = None
    metered: bool = False  # whether energy is measured too, which takes far longer
    benchmark_lock: BenchmarkLock = field(default_factory=BenchmarkLock)

    @property
    def runtime(self) -> Runtime:
        return runtime_of(self.target)

    @cached_property
    def benchmarker(self) -> Benchmarker | None:
        """This is None if the target is another device, which cannot be timed from here."""
        if not self.runtime.can_time:
            return None
        if self.profile is None:
            return Benchmarker(self.target)
        try:
            here = self.runtime.describe_hardware()
        except InputError:  # The runtime cannot run here, as when there is no GPU.
            return None
        if not self.profile.reference_ms or processor(here) != processor(self.profile.hardware):
            return None
        # Another version of the runtime may run the reference at another speed.
        return Benchmarker(
            self.target, self.profile.reference_ms if here == self.profile.hardware else None
        )

    def costs(self, network: Network) -> Costs:
        """Returns the counted costs, with predicted latency and energy if there is a profile."""
        counted = self.runtime.costs(network, self.target.precision)
        if self.profile is None:
            return counted
        energy = self.profile.energy(network) if self.profile.energy else None
        return counted._replace(latency_ms=self.profile.latency(network), energy_mj=energy)

    def measure_each(self, networks: list[Network]) -> list[Measurement | ConversionError | None]:
        """Returns each network's measurement, or None for each if the target is another device.

        A network that the runtime cannot time gets its ConversionError in place of a measurement,
        so that the caller can fail that network alone.
        """
        if self.benchmarker is None:
            return [None] * len(networks)
        with self.benchmark_lock.held():
            return [*self.benchmarker.measure(networks, energy=self.metered)]

    def measure(self, networks: list[Network]) -> list[Measurement | None]:
        """Like `measure_each`, but raises the ConversionError, for a caller that needs them all."""
        measurements = []
        for result in self.measure_each(networks):
            if isinstance(result, ConversionError):
                raise result
            measurements.append(result)
        return measurements

    def margin(self, metric: str) -> float:
        """Returns the share of a budget to leave free for noise, or for a prediction's error."""
        if metric not in (LATENCY, ENERGY) or self.profile is None:
            return 0
        predictor = self.profile.energy if metric == ENERGY else self.profile.latency
        assert predictor
        uncertainty = _NOISE_MARGIN * (self.profile.noise or 0)
        if self.benchmarker is None or metric == ENERGY:
            uncertainty = max(uncertainty, predictor.errors.p95)
        return min(MAX_MARGIN, max(_MIN_MARGIN, uncertainty))

    def aim(self, budget: Budget) -> Budget:
        """Returns the budget less its margins, which is what proposals are scaled to."""
        margins = {metric: self.margin(metric) for metric in budget.limits}
        return Budget({key: limit * (1 - margins[key]) for key, limit in budget.limits.items()})

    def describe(self) -> dict[str, Any]:
        if self.profile and self.benchmarker is None:
            return {"hardware": self.profile.hardware, "remote": True}
        return {"hardware": self.runtime.describe_hardware(), "remote": not self.runtime.can_time}


def check_energy(target: Target, profile: Profile | None) -> None:
    if not (profile.energy if profile else runtime_of(target).energy_meter()):
        raise InputError(REMEDY)


def open_deployment(
    target: Target, given: Profile | None, metrics: set[str], seconds: float, progress: Progress
) -> Deployment:
    """Profiles this machine, for up to `seconds`, only if the `metrics` need it."""
    if given is None:
        runtime_of(target).describe_hardware()  # refuses a missing GPU
    if given is None and metrics & {LATENCY, ENERGY}:
        given = local_profile(target, seconds, ENERGY in metrics, progress)
    return Deployment(target, given, ENERGY in metrics)
