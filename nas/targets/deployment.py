"""The target of one command: what networks cost on it, and whether it can be measured from here."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from evaluators.hardware.benchmark_lock import BenchmarkLock
from evaluators.hardware.energy import REMEDY, find_meter
from evaluators.hardware.latency import Benchmarker
from evaluators.hardware.machine import describe_hardware, processor
from evaluators.hardware.measurement import Measurement
from evaluators.hardware.profile import Profile
from evaluators.hardware.target import INT8, Target
from nas.budgets.budget import Budget
from nas.budgets.units import ENERGY, LATENCY
from nas.progress import Progress
from nas.targets.profiling import local_profile
from search_spaces.errors import InputError
from search_spaces.graph.costs import Costs, costs, int8_costs
from search_spaces.graph.network import Network

_MIN_MARGIN, MAX_MARGIN = 0.05, 0.25
_NOISE_MARGIN = 4  # times the typical difference between repeats


@dataclass(frozen=True)
class Deployment:
    target: Target
    profile: Profile | None = None
    metered: bool = False  # energy is measured too, which takes far longer
    benchmark_lock: BenchmarkLock = field(default_factory=BenchmarkLock)

    @cached_property
    def benchmarker(self) -> Benchmarker | None:
        """None for another device."""
        if self.profile is None:
            return Benchmarker(self.target)
        try:
            here = describe_hardware(self.target)
        except InputError:  # it is for a GPU, and there is none
            return None
        if not self.profile.reference_ms or processor(here) != processor(self.profile.hardware):
            return None
        # Another version of the runtime may run the reference at another speed.
        return Benchmarker(
            self.target, self.profile.reference_ms if here == self.profile.hardware else None
        )

    def costs(self, network: Network) -> Costs:
        """Latency and energy are predicted, where there is a profile."""
        counted = int8_costs(network) if self.target.precision == INT8 else costs(network)
        if self.profile is None:
            return counted
        energy = self.profile.energy(network) if self.profile.energy else None
        return counted._replace(latency_ms=self.profile.latency(network), energy_mj=energy)

    def measure(self, networks: list[Network]) -> list[Measurement | None]:
        if self.benchmarker is None:
            return [None] * len(networks)
        with self.benchmark_lock.kept():
            return [*self.benchmarker.measure(networks, energy=self.metered)]

    def margin(self, metric: str) -> float:
        """The share of a budget that is left for noise or, unmeasured, for a prediction's error."""
        if metric not in (LATENCY, ENERGY) or self.profile is None:
            return 0
        predictor = self.profile.energy if metric == ENERGY else self.profile.latency
        assert predictor
        doubt = _NOISE_MARGIN * (self.profile.noise or 0)
        if self.benchmarker is None or metric == ENERGY:
            doubt = max(doubt, predictor.errors.p95)
        return min(MAX_MARGIN, max(_MIN_MARGIN, doubt))

    def aim(self, budget: Budget) -> Budget:
        limits = budget.limits.items()
        return Budget(
            {key: limit * (1 - m) if (m := self.margin(key)) else limit for key, limit in limits}
        )

    def describe(self) -> dict[str, Any]:
        if self.profile and self.benchmarker is None:
            return {"hardware": self.profile.hardware, "remote": True}
        return {"hardware": describe_hardware(self.target), "remote": False}


def check_energy(target: Target, profile: Profile | None) -> None:
    if not (profile.energy if profile else find_meter(target)):
        raise InputError(REMEDY)


def open_deployment(
    target: Target, given: Profile | None, metrics: set[str], seconds: float, progress: Progress
) -> Deployment:
    """Profiles this machine, for up to `seconds`, only if the `metrics` need it."""
    if given is None:
        describe_hardware(target)  # refuses a missing GPU
    if given is None and metrics & {LATENCY, ENERGY}:
        given = local_profile(target, seconds, ENERGY in metrics, progress)
    return Deployment(target, given, ENERGY in metrics)
