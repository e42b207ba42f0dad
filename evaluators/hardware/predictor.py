"""Predicting a latency or an energy from the graph."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from evaluators.hardware.execution import RuntimeTraits, Step, steps, steps_by_node
from evaluators.hardware.workload import network_amounts, step_amounts, weights
from search_spaces.graph.network import Network

MIN_NETWORKS = 20  # to fit one on


class Errors(NamedTuple):
    """Of predictions for networks that the fit had not seen, as shares of the measurement."""

    networks: int
    median: float
    p95: float
    within_10_percent: float


class Predictor:
    def __init__(self, habits: RuntimeTraits, prices: Mapping[str, float], errors: Errors) -> None:
        self.habits, self.prices, self.errors = habits, prices, errors
        self._priced = lru_cache(maxsize=1 << 16)(self._price)

    def __call__(self, network: Network) -> float:
        found = [*map(self._priced, steps(network, self.habits))]
        total, *sizes = map(sum, zip(*found, strict=True))
        overall = network_amounts(len(found), *sizes)
        return float(total + sum(self.prices.get(kind, 0) * amount for kind, amount in overall))

    def shares(self, network: Network) -> dict[str, float]:
        """Of the time, by node."""
        found = steps_by_node(network, self.habits)
        spent = {name: sum(self._priced(step)[0] for step in own) for name, own in found}
        total = sum(spent.values())
        return {name: round(amount / total, 5) for name, amount in spent.items() if amount}

    def _price(self, step: Step) -> tuple[float, int, int, int]:
        price = self.prices.get
        amounts = step_amounts(step, self.habits.block)
        return sum([price(kind, 0) * amount for kind, amount in amounts]), *weights(step)
