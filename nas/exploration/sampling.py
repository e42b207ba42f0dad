"""Networks from several spaces, at the same costs."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from random import Random
from typing import NamedTuple

from nas.budgets.units import format_cost
from nas.exploration.factors import factors_of
from nas.samplers.budget_fitting import Proposal, budget_usage, fit, propose
from nas.samplers.context import SearchContext
from nas.samplers.extremes import reachable
from search_spaces.errors import InputError, Unbuildable
from search_spaces.graph.costs import Costs
from search_spaces.graph.network import Network
from search_spaces.spaces.space import Choices, Space

_SPAN = 4  # of costs: wide enough to show how shape changes with cost
_NEAR = 0.8  # of its target, for a scaled network
_ATTEMPTS = 100
_GOLDEN = 0.618034  # steps of it cover the span evenly, however many are taken


class Band(NamedTuple):
    low: float
    high: float


def scale_of(space: Space) -> str | None:
    """The decision that moves a network onto a cost, if there is one."""
    return next((name for name in space.scales[:1] if len(space.decisions[name]) > 1), None)


def common_band(contexts: Sequence[SearchContext]) -> Band:
    """The costs, in the first budget's metric, that every space reaches."""
    metric = contexts[0].metrics[0]
    ranges = [reachable(one.space, metric) for one in contexts]
    high = min(contexts[0].budget.limits[metric], *(most for _, most in ranges))
    low = max(least for least, _ in ranges)
    if _NEAR * low > high:
        spans = (
            f"{one.space.name} {' to '.join(format_cost(metric, end) for end in ends)}"
            for one, ends in zip(contexts, ranges, strict=True)
        )
        raise InputError(f"the spaces have no cost in common: {'; '.join(spans)}")
    if any(scale_of(one.space) for one in contexts):
        low = max(low, high / _SPAN)
    return Band(min(low, high), high)


def uniform(space: Space, rng: Random) -> Choices:
    """Decisions that are judged together lean the same way, or all networks would be one blend."""
    choices = {name: options[0] for name, options in space.decisions.items()}
    for _, members, options, _ in factors_of(space.decisions):
        usual, leaning = rng.choice(options), rng.uniform(0.5, 1)
        for name in members:
            choices[name] = usual if rng.random() < leaning else rng.choice(options)
    return choices


def sampled(
    context: SearchContext, band: Band, number: int, seen: Collection[str]
) -> Proposal | None:
    """None if the space seems to have no other network in the band."""
    space, metric = context.space, context.metrics[0]
    rng, is_scaled = Random(f"{context.seed} sample {space.name} {number}"), bool(scale_of(space))
    target = band.high * (band.low / band.high) ** (number * _GOLDEN % 1 * is_scaled)

    def usage(network: Network, costs: Costs) -> float:
        return max(budget_usage(context.budget)(network, costs), getattr(costs, metric) / target)

    # Fitting changes more than the scale where it must, so it is the last resort.
    for attempt in range(2 * context.affordable(_ATTEMPTS, seconds=1)):
        choices, found = uniform(space, rng), None
        is_strict = attempt < context.affordable(_ATTEMPTS, seconds=1)
        if is_scaled or not is_strict:
            with suppress(Unbuildable):
                found = fit(space, choices, usage, context.smallest.choices, rng)
        else:
            found = propose(space, choices, usage)
        if not found or found.usage > 1 or found.network.fingerprint in seen:
            continue
        least = _NEAR * (target if is_scaled and is_strict else band.low)
        is_bent = any(found.used[k] != choices[k] for k in found.used if k not in space.scales)
        if getattr(found.costs, metric) >= least and not (is_strict and is_bent):
            return found
    return None
