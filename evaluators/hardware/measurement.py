"""What one network was measured to take."""

from typing import NamedTuple

from search_spaces.graph.costs import Costs


class Measurement(NamedTuple):
    latency_ms: float  # the median, for one batch
    p95_ms: float | None = None
    noise: float | None = None  # as in `Timing`, like the next
    drift: float | None = None
    energy_mj: float | None = None

    def applied_to(self, costs: Costs) -> Costs:
        """With what was measured in place of what was predicted."""
        return costs._replace(
            latency_ms=self.latency_ms, energy_mj=self.energy_mj or costs.energy_mj
        )
