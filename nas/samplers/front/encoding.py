"""Candidates as the model of accuracy sees them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

UNUSED = -1  # the position of a decision that a candidate did not read

# These were chosen by hand.
_MAX_LABELS = 5  # This few numbers may be mere labels; more are taken for amounts.
_ORDERED_LENGTH = 4.0  # from the least amount to the most, squared; two labels are 2 apart


class Points(NamedTuple):
    """Candidates as arrays, each of which has a row for every candidate."""

    positions: Array  # of its choices among their options
    cost: Array  # a column for each cost
    features: Array  # whatever else is known of it; there may be no columns
    prior: Array  # any guess that rises with accuracy

    def take(self, rows: Array | slice) -> "Points":
        return Points(*(column[rows] for column in self))


def _is_ordered(options: Sequence[object]) -> bool:
    return len(options) > _MAX_LABELS and all(isinstance(value, int | float) for value in options)


def log_cost(cost: Array) -> Array:
    """Returns the logarithm, softened so that a few very cheap candidates do not fill the scale."""
    above = cost - cost.min(0, initial=0)
    softening = np.maximum(np.quantile(above, 0.2, axis=0), 1e-9 * above.max(0) + 1e-30)
    return np.asarray(np.log(above + softening))


class Encoding:
    def __init__(self, decisions: Sequence[Sequence[object]]) -> None:
        self._codes = [_codes(options) for options in decisions]
        alike = defaultdict(list)
        for at, options in enumerate(decisions):
            alike[repr(list(options))].append(at)
        self._alike = [group for group in alike.values() if len(group) > 1]

    def views(self, points: Points) -> dict[str, Array]:
        """Returns a matrix for each part of the kernel, centred, with rows of about unit length."""
        codes = [table[at] for table, at in zip(self._codes, points.positions.T, strict=True)]
        nothing = np.empty((len(points.cost), 0), np.float32)
        # How often an option is used, wherever that is, says much and is learnt from few trials.
        counts = np.hstack([nothing, *(sum(codes[at] for at in group) for group in self._alike)])
        features = points.features
        views = {
            "choices": np.hstack([nothing, *codes]),
            "counts": counts,
            "root counts": np.sqrt(counts),
            "presence": np.minimum(counts, 1),
            "cost": log_cost(points.cost),
            "features": (features - features.mean(0)) / (features.std(0) + 1e-9),
            "prior": points.prior[:, None],
        }
        return {name: _standardised(view) for name, view in views.items()}


def _codes(options: Sequence[object]) -> Array:
    """Returns a row for each option, then zeros for `UNUSED`. Near amounts get near codes."""
    count = len(options)
    if not _is_ordered(options):
        return np.eye(count + 1, count, dtype=np.float32)
    ranks = np.argsort(np.argsort(np.array(options))) / (count - 1)
    steps = min(count - 1, 8)
    filled = np.clip(np.append(ranks, 0)[:, None] * steps - np.arange(steps), 0, 1)
    return np.asarray(filled * np.sqrt(_ORDERED_LENGTH / steps), np.float32)


def _standardised(view: Array) -> Array:
    centred = (view - view.mean(0)).astype(np.float32)
    return np.asarray(centred / np.float32(np.sqrt(np.square(centred).sum() / len(view)) + 1e-9))
