"""How much each decision matters among networks of equal cost, and which options are best."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc

from nas.exploration.factors import Factor
from nas.exploration.statistics import (
    Array,
    beyond,
    cost_basis,
    cross_products,
    interval,
    inverted,
    resampled,
)
from search_spaces.spaces.space import Choices, Option

MIN_SAMPLES = 12

_MAX_LEVELS = 5  # more numbers than this are judged in ranges
_MIN_USES = 8
_FALSE_ALARMS = 0.05  # the chance that any decision with no effect is said to matter
_MIN_IMPORTANCE = 0.01
_SPARE = 4  # degrees of freedom that must be left for the noise


class _Levels(NamedTuple):
    factor: Factor
    options: list[list[Option]]
    shares: Array  # of each network's decisions at each level; the usual ones if it has none


class _Gain(NamedTuple):
    """Each has a value for each resample."""

    share: Array  # of the variance at equal cost, less what chance alone would explain
    chance: Array  # that share
    p: Array


def judge(
    factors: Sequence[Factor], choices: Sequence[Choices], costs: Array, badness: Array
) -> Iterator[dict[str, Any]]:
    """Strongest first. Lower `badness` is better.

    At equal cost, a decision that only adds cost takes it from those that matter, and so seems to
    matter too. Each is therefore credited with no more than it adds to the stronger ones.
    """
    base = stronger = cost_basis(costs)
    waiting = [one for factor in factors if (one := _levels(factor, choices))]
    whole, threshold = np.ones((1, len(costs))), _FALSE_ALARMS / max(1, len(waiting))
    counts = resampled(lambda rows: np.bincount(rows, minlength=len(rows)), len(costs))
    counts = np.vstack([whole, counts])
    badness, ranked = badness - badness.mean(), list[tuple[_Levels, _Gain]]()

    def products(levels: _Levels, counts: Array) -> list[tuple[Array, Array]]:
        """Of the levels and the badness: beyond the cost, and beyond the stronger decisions."""
        columns = np.column_stack([stronger, levels.shares, badness])
        found, first = cross_products(columns, counts), stronger.shape[1]
        return [beyond(found, known, first) for known in (base.shape[1], first)]

    def gain(adjusted: list[tuple[Array, Array]]) -> _Gain:
        total = adjusted[0][0][:, -1, -1]
        each = (_gain(left, len(costs) - spent, total) for left, spent in adjusted)
        shares, chances, ps = zip(*each, strict=True)
        return _Gain(np.minimum(*shares), np.minimum(*chances), np.maximum(*ps))

    while waiting:
        if not ranked:
            ranked = [(one, gain(products(one, whole))) for one in waiting]
            ranked.sort(key=lambda pair: (pair[1].p[0] >= threshold, -pair[1].share[0]))
        levels, found = ranked.pop(0)
        waiting = [one for one in waiting if one is not levels]
        adjusted = products(levels, counts)
        # A resample has the sample's chance differences, and new ones of its own.
        low, high = interval(gain(adjusted).share[1:] - found.chance).clip(0, 1)
        matters = found.p[0] < threshold and found.share[0] > _MIN_IMPORTANCE
        effects = _effects(levels, adjusted[0][0], counts)
        kept = (one["options"] for one in effects if one["best"] or not matters)
        share = max(0, found.share[0])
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
            stronger, ranked = np.hstack([stronger, levels.shares]), []


def _levels(factor: Factor, choices: Sequence[Choices]) -> _Levels | None:
    """None if the sample does not vary in it."""
    counts = np.zeros((len(choices), len(factor.options)))
    for row, one in zip(counts, choices, strict=True):
        for name in one.keys() & factor.members:
            row[factor.options.index(one[name])] += 1
    used = counts.any(1)
    shares = counts / np.maximum(1, counts.sum(1, keepdims=True))
    groups = [[int(at)] for at in np.flatnonzero(shares.any(0))]
    if len(groups) < 2 or used.sum() < _MIN_USES:
        return None
    if len(groups) > _MAX_LEVELS and not isinstance(factor.options[0], str):
        ranks = (shares.sum(0).cumsum() - shares.sum(0) / 2) / used.sum()
        bins = np.minimum(ranks * _MAX_LEVELS, _MAX_LEVELS - 1).astype(int)
        groups = [np.flatnonzero(bins == one).tolist() for one in np.unique(bins[shares.any(0)])]
    shares = np.stack([shares[:, group].sum(1) for group in groups], 1)
    shares[~used] = shares[used].mean(0)
    return _Levels(factor, [[factor.options[at] for at in group] for group in groups], shares)


def _gain(products: Array, freedom: Array, total: Array) -> _Gain:
    """`products` are of the levels, then the badness, with that many degrees of `freedom` left."""
    after, free = beyond(products, -1, -1)
    spare, left = freedom - free, after[:, 0, 0].clip(0)
    explained = products[:, -1, -1] - left
    is_telling = (free > 0) & (spare >= _SPARE) & (explained > 1e-12 * freedom)
    chance, total = is_telling * free * left / spare.clip(1), total.clip(1e-30)
    p = np.where(is_telling, fdtrc(free, spare, explained / chance.clip(1e-30)), 1)
    return _Gain(is_telling * (explained - chance) / total, chance / total, p)


def _effects(levels: _Levels, products: Array, counts: Array) -> list[dict[str, Any]]:
    """How much worse than the average each level is. The best are those not shown to be worse."""
    slopes = (inverted(products[:, :-1, :-1])[0] @ products[:, :-1, -1:])[..., 0]
    usual = counts @ levels.shares / counts.shape[1]
    effects = slopes - (slopes * usual).sum(1, keepdims=True)
    found, draws = effects[0], effects[1:]
    behind = interval(draws - draws[:, [found.argmin()]])[0]
    return [
        {"options": options, "effect": effect, "low": low, "high": high, "best": bool(gap <= 1e-9)}
        for options, effect, low, high, gap in zip(
            levels.options, found, *interval(draws), behind, strict=True
        )
    ]
