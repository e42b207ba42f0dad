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

# These were chosen by hand.
_SPAN = 4  # Costs span this ratio, which is enough to show how shape changes with cost.
_NEAR = 0.8  # A scaled network must reach this share of its target.
_ATTEMPTS = 100

_GOLDEN = 0.618034  # Steps of the golden ratio cover the span evenly, however many are taken.


class Band(NamedTuple):
    low: float
    high: float


def scale_of(space: Space) -> str | None:
    """Returns the decision that moves a network onto a cost, if there is one."""
    return next((name for name in space.scales[:1] if len(space.decisions[name]) > 1), None)


def common_band(contexts: Sequence[SearchContext]) -> Band:
    """Returns the costs, in the first budget's metric, that every space reaches."""
    metric = contexts[0].metrics[0]
    ranges = [reachable(context.space, metric) for context in contexts]
    high = min(contexts[0].budget.limits[metric], *(most for _, most in ranges))
    low = max(least for least, _ in ranges)
    if _NEAR * low > high:
        spans = (
            f"{context.space.name} {' to '.join(format_cost(metric, end) for end in ends)}"
            for context, ends in zip(contexts, ranges, strict=True)
        )
        raise InputError(f"the spaces have no cost in common: {'; '.join(spans)}")
    if any(scale_of(context.space) for context in contexts):
        low = max(low, high / _SPAN)
    return Band(min(low, high), high)


def _random_choices(space: Space, rng: Random) -> Choices:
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
    """Returns a new network in the band, or None if the space seems to have no other."""
    space, metric = context.space, context.metrics[0]
    rng, is_scaled = Random(f"{context.seed} sample {space.name} {number}"), bool(scale_of(space))
    place = number * _GOLDEN % 1 if is_scaled else 0
    target = band.high * (band.low / band.high) ** place

    def usage(network: Network, costs: Costs) -> float:
        return max(budget_usage(context.budget)(network, costs), getattr(costs, metric) / target)

    # Fitting changes more than the scale where it must, so it is the last resort.
    for attempt in range(2 * context.affordable(_ATTEMPTS, seconds=1)):
        choices, proposal = _random_choices(space, rng), None
        is_strict = attempt < context.affordable(_ATTEMPTS, seconds=1)
        if is_scaled or not is_strict:
            with suppress(Unbuildable):
                proposal = fit(space, choices, usage, context.smallest.choices, rng)
        else:
            proposal = propose(space, choices, usage)
        if not proposal or proposal.usage > 1 or proposal.network.fingerprint in seen:
            continue
        least = _NEAR * (target if is_scaled and is_strict else band.low)
        unscaled = (name for name in proposal.used if name not in space.scales)
        is_altered = any(proposal.used[name] != choices[name] for name in unscaled)
        if getattr(proposal.costs, metric) >= least and not (is_strict and is_altered):
            return proposal
    return None
