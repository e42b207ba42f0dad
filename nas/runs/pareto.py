"""The Pareto front of validation results against costs."""

from collections.abc import Sequence
from itertools import groupby
from math import inf
from operator import le

from nas.budgets.budget import Budget
from nas.runs.candidate import Candidate

FILLS_BUDGET = 0.84  # Above this share, another timing still finds four fifths of the budget used.


def non_dominated(points: Sequence[Sequence[float]]) -> list[int]:
    """Returns the positions of the points that no other beats. Lower is better, and ties stay."""
    front: list[int] = []
    kept, least = list[tuple[float, ...]](), inf
    rows = [tuple(point) for point in points]
    for point, ties in groupby(sorted(range(len(rows)), key=rows.__getitem__), rows.__getitem__):
        # In this order only earlier points can beat it, and the latest is the likeliest to.
        if point[-1] < least or not any(all(map(le, rival, point)) for rival in reversed(kept)):
            front += ties
            kept.append(point)
            least = min(least, point[-1])
    return front


def front_of(
    candidates: Sequence[Candidate], metrics: Sequence[str], budget: Budget
) -> list[Candidate]:
    """Returns the trained candidates on the front, cheapest first. None is over the budget."""
    trained = [c for c in candidates if c.result and budget.usage(c.costs) <= 1]
    points = [(*(getattr(c.costs, metric) for metric in metrics), -c.val_score) for c in trained]
    return [trained[index] for index in non_dominated(points)]


def best_of(front: Sequence[Candidate]) -> Candidate | None:
    """Returns the best on validation. Of equals it is the first, which is the cheapest."""
    return max(front, key=lambda candidate: candidate.val_score, default=None)


def best_filling(
    candidates: Sequence[Candidate], design: Candidate, metrics: Sequence[str], budget: Budget
) -> Candidate | None:
    """Returns the best of those that use most of the budget, or as much of it as the design."""
    least = min(FILLS_BUDGET, budget.usage(design.costs))
    large = [candidate for candidate in candidates if budget.usage(candidate.costs) >= least]
    return best_of(front_of(large, metrics, budget))
