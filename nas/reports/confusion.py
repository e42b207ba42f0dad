"""Which classes a network mistakes for which."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

_MAX_CLASSES = 24


def confusion_view(counts: Sequence[Sequence[int]], classes: Sequence[str]) -> dict[str, Any]:
    """From (label, answer, count). Of many classes it keeps those with the lowest recall."""
    totals, cells = Counter[int](), {(label, answer): count for label, answer, count in counts}
    for (label, _), count in cells.items():
        totals[label] += count
    recall = {label: cells.get((label, label), 0) / total for label, total in totals.items()}
    shown = sorted(sorted(range(len(classes)), key=lambda one: recall.get(one, 2))[:_MAX_CLASSES])
    return {
        "classes": [classes[one] for one in shown],
        "left_out": len(classes) - len(shown),
        "counts": [[cells.get((label, answer), 0) for answer in shown] for label in shown],
        "images": [totals[one] for one in shown],
        "recall": [recall.get(one) for one in shown],
    }
