"""How much each decision matters among networks of equal cost, and which options are best."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc

from nas.exploring.factors import Factor
from nas.exploring.statistics import Array, cost_basis, fitted, interval, resampled
from search_spaces.spaces.space import Choices, Option

LEAST_SAMPLES = 12

_MOST_LEVELS = 5  # more numbers than this are judged in ranges
_LEAST_USES = 8
_FALSE_ALARMS = 0.05  # the chance that any decision with no effect is said to matter
_LEAST_IMPORTANCE = 0.01
_SPARE = 4  # degrees of freedom that must be left for the noise


class _Levels(NamedTuple):
    factor: Factor
    options: list[list[Option]]
    shares: Array  # of each network's decisions at each level; the usual ones if it has none


class _Gain(NamedTuple):
    share: float  # of the variance at equal cost, less what chance alone would explain
    chance: float  # that share
    p: float


def judge(
    factors: Sequence[Factor], choices: Sequence[Choices], costs: Array, badness: Array
) -> Iterator[dict[str, Any]]:
    """Strongest first. Lower `badness` is better.

    At equal cost, a decision that only adds cost takes it from those that matter, and so seems to
    matter too. Each is therefore credited with no more than it adds to the stronger ones.
    """
    base = stronger = cost_basis(costs)
    waiting = [one for factor in factors if (one := _levels(factor, choices))]
    everyone, threshold = np.arange(len(costs)), _FALSE_ALARMS / max(1, len(waiting))

    def gain(levels: _Levels, stronger: Array, rows: Array) -> _Gain:
        both = np.column_stack([levels.shares[rows], badness[rows]])
        known = [base] if stronger is base else [base, stronger]
        adjusted = [fitted(one[rows], both)[1:] for one in known]
        total = np.square(adjusted[0][0][:, -1]).sum()
        shares, chances, ps = zip(*(_gain(*one, total) for one in adjusted), strict=True)
        return _Gain(min(shares), min(chances), max(ps))

    while waiting:
        gains = [gain(one, stronger, everyone) for one in waiting]
        first = max(range(len(gains)), key=lambda at: (gains[at].p < threshold, gains[at].share))
        levels, found = waiting.pop(first), gains[first]
        # A resample has the sample's chance differences, and new ones of its own.
        draws = resampled(lambda rows: gain(levels, stronger, rows).share, len(costs))  # noqa: B023
        low, high = interval(draws - found.chance).clip(0, 1)
        matters = found.p < threshold and found.share > _LEAST_IMPORTANCE
        effects = _effects(levels, base, badness)
        kept = (one["options"] for one in effects if one["best"] or not matters)
        share = max(0, found.share)
        yield {
            "decision": levels.factor.name,
            "importance": share,
            "low": min(low, share),
            "high": max(high, share),
            "matters": bool(matters),
            "best": [one for options in kept for one in options] if matters else [],
            "effects": effects,
        }
        if matters:
            stronger = np.hstack([stronger, levels.shares])


def _levels(factor: Factor, choices: Sequence[Choices]) -> _Levels | None:
    """None if the sample does not vary in it."""
    counts = np.zeros((len(choices), len(factor.options)))
    for row, one in zip(counts, choices, strict=True):
        for name in one.keys() & factor.members:
            row[factor.options.index(one[name])] += 1
    used = counts.any(1)
    shares = counts / np.maximum(1, counts.sum(1, keepdims=True))
    groups = [[int(at)] for at in np.flatnonzero(shares.any(0))]
    if len(groups) < 2 or used.sum() < _LEAST_USES:
        return None
    if len(groups) > _MOST_LEVELS and not isinstance(factor.options[0], str):
        ranks = (shares.sum(0).cumsum() - shares.sum(0) / 2) / used.sum()
        bins = np.minimum(ranks * _MOST_LEVELS, _MOST_LEVELS - 1).astype(int)
        groups = [np.flatnonzero(bins == one).tolist() for one in np.unique(bins[shares.any(0)])]
    shares = np.stack([shares[:, group].sum(1) for group in groups], 1)
    shares[~used] = shares[used].mean(0)
    return _Levels(factor, [[factor.options[at] for at in group] for group in groups], shares)


def _gain(adjusted: Array, spent: int, total: float) -> _Gain:
    """`adjusted` is the levels, then the values, with `spent` degrees of freedom taken out."""
    levels, values = adjusted[:, :-1], adjusted[:, -1]
    _, after, free = fitted(levels * (np.square(levels).sum(0) > 1e-12), values)
    spare, left = len(values) - spent - free, np.square(after).sum()
    explained = np.square(values).sum() - left
    if free < 1 or spare < _SPARE or explained < 1e-12 * len(values):
        return _Gain(0, 0, 1)
    chance = free * left / spare
    p = fdtrc(free, spare, explained / max(chance, 1e-30))
    return _Gain((explained - chance) / total, chance / total, float(p))


def _effects(levels: _Levels, base: Array, badness: Array) -> list[dict[str, Any]]:
    """How much worse than the average each level is. The best are those not shown to be worse."""

    def effects(rows: Array) -> Array:
        shares = levels.shares[rows]
        both = fitted(base[rows], np.column_stack([shares, badness[rows]]))[1]
        found = fitted(both[:, :-1], both[:, -1])[0]
        return np.asarray(found - found @ shares.mean(0))

    found, draws = effects(np.arange(len(badness))), resampled(effects, len(badness))
    behind = interval(draws - draws[:, [found.argmin()]])[0]
    return [
        {"options": options, "effect": effect, "low": low, "high": high, "best": bool(gap <= 1e-9)}
        for options, effect, low, high, gap in zip(
            levels.options, found, *interval(draws), behind, strict=True
        )
    ]
