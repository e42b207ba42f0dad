"""What one network was measured to take."""

from typing import NamedTuple

from search_spaces.graph.costs import Costs


class Measurement(NamedTuple):
    latency_ms: float  # the median, for one batch
    p95_ms: float | None = None
    noise: float | None = None  # the typical relative difference between repeats
    drift: float | None = None  # how much slower than usual the machine was, as a share
    energy_mj: float | None = None

    def applied_to(self, costs: Costs) -> Costs:
        """Returns the costs with measured values in place of predicted ones."""
        return costs._replace(
            latency_ms=self.latency_ms, energy_mj=self.energy_mj or costs.energy_mj
        )
