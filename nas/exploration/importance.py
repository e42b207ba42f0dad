"""How much each decision matters among networks of equal cost, and which options are best."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc

from nas.exploration.factors import Factor
from nas.exploration.statistics import (
    Array,
    bootstrap,
    cost_basis,
    cross_products,
    interval,
    partial_out,
    pseudo_inverses,
)
from search_spaces.spaces.space import Choices, Option

MIN_SAMPLES = 12

# These were chosen by hand.
_MAX_LEVELS = 5  # More numbers than this are judged in ranges.
_MIN_USES = 8
_FALSE_ALARMS = 0.05  # This is the chance that any decision with no effect is said to matter.
_MIN_IMPORTANCE = 0.01
_SPARE = 4  # So many degrees of freedom must be left for the noise.


class _Levels(NamedTuple):
    factor: Factor
    options: list[list[Option]]
    shares: Array  # A network's row has the share of its decisions that are at each level.


class _Gain(NamedTuple):
    """What a decision explains. Each field has a value for each resample."""

    share: Array  # This is of the variance at equal cost, less what chance alone would explain.
    chance: Array  # Chance alone would explain this share.
    p: Array


def importances(
    factors: Sequence[Factor], choices: Sequence[Choices], costs: Array, losses: Array
) -> Iterator[dict[str, Any]]:
    """Yields each decision's importance and effects, strongest first. Lower `losses` are better.

    At equal cost, a decision that only adds cost takes it from those that matter, and so seems to
    matter too. Each is therefore credited with no more than it adds to the stronger ones.
    """
    base = stronger = cost_basis(costs)
    waiting = [levels for factor in factors if (levels := _levels(factor, choices))]
    whole, threshold = np.ones((1, len(costs))), _FALSE_ALARMS / max(1, len(waiting))
    counts = bootstrap(lambda rows: np.bincount(rows, minlength=len(rows)), len(costs))
    counts = np.vstack([whole, counts])
    losses, ranked = losses - losses.mean(), list[tuple[_Levels, _Gain]]()

    def products(levels: _Levels, counts: Array) -> list[tuple[Array, Array]]:
        """Partials the cost out of the levels and the loss, and then the stronger decisions too."""
        columns = np.column_stack([stronger, levels.shares, losses])
        crossed, first = cross_products(columns, counts), stronger.shape[1]
        return [partial_out(crossed, known, first) for known in (base.shape[1], first)]

    def gain(adjusted: list[tuple[Array, Array]]) -> _Gain:
        total = adjusted[0][0][:, -1, -1]
        each = (_gain(left, len(costs) - spent, total) for left, spent in adjusted)
        shares, chances, ps = zip(*each, strict=True)
        return _Gain(np.minimum(*shares), np.minimum(*chances), np.maximum(*ps))

    while waiting:
        if not ranked:
            ranked = [(levels, gain(products(levels, whole))) for levels in waiting]
            ranked.sort(key=lambda pair: (pair[1].p[0] >= threshold, -pair[1].share[0]))
        levels, estimate = ranked.pop(0)
        waiting = [other for other in waiting if other is not levels]
        adjusted = products(levels, counts)
        # A resample has the sample's chance differences, and new ones of its own.
        low, high = interval(gain(adjusted).share[1:] - estimate.chance).clip(0, 1)
        matters = estimate.p[0] < threshold and estimate.share[0] > _MIN_IMPORTANCE
        effects = _effects(levels, adjusted[0][0], counts)
        best = [option for effect in effects if effect["best"] for option in effect["options"]]
        share = max(0, estimate.share[0])
        yield {
            "decision": levels.factor.name,
            "importance": share,
            "low": min(low, share),
            "high": max(high, share),
            "matters": bool(matters),
            "best": best if matters else [],
            "effects": effects,
        }
        if matters:
            stronger, ranked = np.hstack([stronger, levels.shares]), []


def _levels(factor: Factor, choices: Sequence[Choices]) -> _Levels | None:
    """Groups the factor's options into levels. Returns None if the sample does not vary in it."""
    counts = np.zeros((len(choices), len(factor.options)))
    for row, chosen in zip(counts, choices, strict=True):
        for name in chosen.keys() & factor.members:
            row[factor.options.index(chosen[name])] += 1
    used = counts.any(1)
    shares = counts / np.maximum(1, counts.sum(1, keepdims=True))
    groups = [[int(at)] for at in np.flatnonzero(shares.any(0))]
    if len(groups) < 2 or used.sum() < _MIN_USES:
        return None
    if len(groups) > _MAX_LEVELS and not isinstance(factor.options[0], str):
        ranks = (shares.sum(0).cumsum() - shares.sum(0) / 2) / used.sum()
        bins = np.minimum(ranks * _MAX_LEVELS, _MAX_LEVELS - 1).astype(int)
        groups = [np.flatnonzero(bins == b).tolist() for b in np.unique(bins[shares.any(0)])]
    shares = np.stack([shares[:, group].sum(1) for group in groups], 1)
    shares[~used] = shares[used].mean(0)
    return _Levels(factor, [[factor.options[at] for at in group] for group in groups], shares)


def _gain(products: Array, freedom: Array, total: Array) -> _Gain:
    """`products` are of the levels, then the loss, with that many degrees of `freedom` left."""
    after, free = partial_out(products, -1, -1)
    spare, left = freedom - free, after[:, 0, 0].clip(0)
    explained = products[:, -1, -1] - left
    is_testable = (free > 0) & (spare >= _SPARE) & (explained > 1e-12 * freedom)
    chance, total = is_testable * free * left / spare.clip(1), total.clip(1e-30)
    p = np.where(is_testable, fdtrc(free, spare, explained / chance.clip(1e-30)), 1)
    return _Gain(is_testable * (explained - chance) / total, chance / total, p)


def _effects(levels: _Levels, products: Array, counts: Array) -> list[dict[str, Any]]:
    """Returns each level's loss against the average. The best are those not shown to be worse."""
    slopes = (pseudo_inverses(products[:, :-1, :-1])[0] @ products[:, :-1, -1:])[..., 0]
    usual = counts @ levels.shares / counts.shape[1]
    effects = slopes - (slopes * usual).sum(1, keepdims=True)
    estimates, draws = effects[0], effects[1:]
    behind = interval(draws - draws[:, [estimates.argmin()]])[0]
    return [
        {"options": options, "effect": effect, "low": low, "high": high, "best": bool(gap <= 1e-9)}
        for options, effect, low, high, gap in zip(
            levels.options, estimates, *interval(draws), behind, strict=True
        )
    ]
