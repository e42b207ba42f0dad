"""Several hard limits at once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from nas.budgets.units import LATENCY, THROUGHPUT, format_cost, parse_cost
from search_spaces.errors import InputError
from search_spaces.graph.costs import Costs


@dataclass(frozen=True)
class Budget:
    limits: Mapping[str, float]  # by field of `Costs`

    @classmethod
    def parse(cls, texts: str | Iterable[str], batch: int = 1) -> "Budget":
        limits: dict[str, float] = {}
        for text in texts if isinstance(texts, list | tuple) else [texts]:
            metric, amount = parse_cost(str(text))
            if metric == THROUGHPUT:
                metric, amount = LATENCY, 1000 * batch / amount
            limits[metric] = min(amount, limits.get(metric, amount))
        if not limits:
            raise InputError("a search needs a budget, as in --budget 300M-MACs")
        return cls(limits)

    def shares(self, costs: Costs) -> dict[str, float]:
        return {metric: getattr(costs, metric) / limit for metric, limit in self.limits.items()}

    def usage(self, costs: Costs) -> float:
        """Returns the used share of the tightest limit, which is at most 1 within the budget."""
        return max(self.shares(costs).values(), default=0)

    def __str__(self) -> str:
        return " and ".join(format_cost(metric, limit) for metric, limit in self.limits.items())
