"""Which classes a network mistakes for which."""

from collections import Counter
from collections.abc import Sequence
from math import inf
from typing import Any

_MAX_CLASSES = 24


def confusion_view(counts: Sequence[Sequence[int]], classes: Sequence[str]) -> dict[str, Any]:
    """Takes rows of label, answer and count. Of many classes, it keeps the least recalled."""
    totals, cells = Counter[int](), {(label, answer): count for label, answer, count in counts}
    for (label, _), count in cells.items():
        totals[label] += count
    recall = {label: cells.get((label, label), 0) / total for label, total in totals.items()}
    worst_first = sorted(range(len(classes)), key=lambda label: recall.get(label, inf))
    shown = sorted(worst_first[:_MAX_CLASSES])
    return {
        "classes": [classes[label] for label in shown],
        "left_out": len(classes) - len(shown),
        "counts": [[cells.get((label, answer), 0) for answer in shown] for label in shown],
        "images": [totals[label] for label in shown],
        "recall": [recall.get(label) for label in shown],
    }
