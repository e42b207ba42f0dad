"""The Pareto front of validation accuracy against costs."""

from collections.abc import Sequence

from nas.runs.record import Candidate


def non_dominated(points: Sequence[Sequence[float]]) -> list[int]:
    """The positions of the points that no other beats; lower is better, and ties all stay."""
    front: list[int] = []
    for index in sorted(range(len(points)), key=lambda at: tuple(points[at])):
        point = points[index]
        if not any(
            points[kept] != point and all(a <= b for a, b in zip(points[kept], point, strict=True))
            for kept in front
        ):
            front.append(index)
    return front


def front_of(candidates: Sequence[Candidate], metrics: Sequence[str]) -> list[Candidate]:
    """The trained candidates on the front, cheapest first."""
    trained = [candidate for candidate in candidates if candidate.result]
    points = [
        (*(getattr(one.costs, metric) for metric in metrics), -(one.val_accuracy or 0))
        for one in trained
    ]
    return [trained[index] for index in non_dominated(points)]


def most_accurate(candidates: Sequence[Candidate], metrics: Sequence[str]) -> Candidate | None:
    """By validation accuracy; of equals, the cheapest."""
    return max(front_of(candidates, metrics), key=lambda one: one.val_accuracy or 0, default=None)
