"""The Pareto front of validation accuracy against costs."""

from collections.abc import Sequence
from itertools import groupby
from math import inf
from operator import le

from nas.budgets.budget import Budget
from nas.runs.record import Candidate

FILLS_BUDGET = 0.84  # so that another timing still finds four fifths


def non_dominated(points: Sequence[Sequence[float]]) -> list[int]:
    """The positions of the points that no other beats; lower is better, and ties all stay."""
    front: list[int] = []
    kept, least = list[tuple[float, ...]](), inf
    rows = [tuple(point) for point in points]
    for point, ties in groupby(sorted(range(len(rows)), key=rows.__getitem__), rows.__getitem__):
        # In this order only earlier points can beat it, and the latest is the likeliest to.
        if point[-1] < least or not any(all(map(le, one, point)) for one in reversed(kept)):
            front += ties
            kept.append(point)
            least = min(least, point[-1])
    return front


def front_of(
    candidates: Sequence[Candidate], metrics: Sequence[str], budget: Budget
) -> list[Candidate]:
    """The trained candidates on the front, cheapest first. One measured over budget never is."""
    trained = [one for one in candidates if one.result and budget.usage(one.costs) <= 1]
    points = [
        (*(getattr(one.costs, metric) for metric in metrics), -(one.merit or 0)) for one in trained
    ]
    return [trained[index] for index in non_dominated(points)]


def most_accurate(front: Sequence[Candidate]) -> Candidate | None:
    """By validation accuracy; of equals, the first, which on a front is the cheapest."""
    return max(front, key=lambda one: one.merit or 0, default=None)


def best_filling(
    candidates: Sequence[Candidate], design: Candidate, metrics: Sequence[str], budget: Budget
) -> Candidate | None:
    """The most accurate of those that use most of the budget, or as much of it as the design."""
    least = min(FILLS_BUDGET, budget.usage(design.costs))
    large = [one for one in candidates if budget.usage(one.costs) >= least]
    return most_accurate(front_of(large, metrics, budget))
