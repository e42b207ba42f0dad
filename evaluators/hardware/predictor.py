"""Predicting a latency or an energy from the graph."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from evaluators.hardware.execution import RuntimeTraits, Step, steps, steps_by_node
from evaluators.hardware.workload import network_amounts, step_amounts, weight_counts
from search_spaces.graph.network import Network

MIN_NETWORKS = 20  # the fewest that a predictor is fitted to; chosen by hand


class Errors(NamedTuple):
    """Relative errors of the predictions for networks that were held out of the fit."""

    networks: int
    median: float
    p95: float
    within_10_percent: float


class Predictor:
    """A linear model. `prices` holds the time or energy of one unit of each kind of work."""

    def __init__(self, traits: RuntimeTraits, prices: Mapping[str, float], errors: Errors) -> None:
        self.traits = traits
        self.prices = prices
        self.errors = errors
        self._step_totals = lru_cache(maxsize=1 << 16)(self._uncached_step_totals)

    @property
    def habits(self) -> RuntimeTraits:
        """This is the former name of `traits`."""
        return self.traits

    def __call__(self, network: Network) -> float:
        by_step = [self._step_totals(step) for step in steps(network, self.traits)]
        cost, *weights = map(sum, zip(*by_step, strict=True))
        overall = network_amounts(len(by_step), *weights)
        return float(cost + sum(self.prices.get(kind, 0) * amount for kind, amount in overall))

    def shares(self, network: Network) -> dict[str, float]:
        """Returns each node's share of the predicted cost."""
        spent = {
            name: sum(self._step_totals(step)[0] for step in node_steps)
            for name, node_steps in steps_by_node(network, self.traits)
        }
        total = sum(spent.values())
        return {name: round(amount / total, 5) for name, amount in spent.items() if amount}

    def _uncached_step_totals(self, step: Step) -> tuple[float, int, int, int]:
        """Returns the step's cost, followed by its `weight_counts`."""
        amounts = step_amounts(step, self.traits.block)
        cost = sum(self.prices.get(kind, 0) * amount for kind, amount in amounts)
        return cost, *weight_counts(step)
