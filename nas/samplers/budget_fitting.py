"""Moving any proposal onto a limit in a bounded number of builds, with no rejection."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from nas.budgets.budget import Budget
from search_spaces.errors import Unbuildable
from search_spaces.graph.costs import Costs
from search_spaces.graph.network import Network
from search_spaces.spaces.space import Choices, Space

Usage = Callable[[Network, Costs], float]  # at most 1 within the limit

# Both were chosen by hand.
_FULL_ENOUGH = 0.8  # of the limit; a proposal that uses less is grown further
_OBSTACLES = 4  # choices that `_simplified` may give up and pass over


class Proposal(NamedTuple):
    choices: Choices  # every decision
    used: Choices  # those that shaped the network
    network: Network
    costs: Costs
    usage: float


def budget_usage(budget: Budget) -> Usage:
    return lambda network, cost: budget.usage(cost)


def propose(space: Space, choices: Choices, usage: Usage) -> Proposal | None:
    """Returns None if the choices make no network."""
    try:
        return built(space, choices, usage)
    except Unbuildable:
        return None


def built(space: Space, choices: Choices, usage: Usage) -> Proposal:
    network, used = space.build(choices)
    cost = space.price(network)
    return Proposal(choices, used, network, cost, usage(network, cost))


def fit(space: Space, choices: Choices, usage: Usage, smallest: Choices, rng: Random) -> Proposal:
    """Returns the choices scaled to just within the limit. `smallest` is the last resort."""
    drawn = propose(space, choices, usage)
    free = [name for name in space.scales if len(space.decisions[name]) > 1]
    scales = [name for name in free if not drawn or name in drawn.used]
    if not scales:
        return _within(drawn) or _simplified(space, choices, usage, smallest, rng)
    fine, *coarse = scales
    options = space.decisions[fine]

    def at(index: int) -> Proposal | None:
        return _within(propose(space, choices | {fine: options[index]}, usage))

    def stepped(direction: int) -> Choices:
        """Returns a move of one coarse scale by one option, or none if all are at their end."""
        moves = []
        for name in coarse:
            index = space.decisions[name].index(choices[name]) + direction
            if 0 <= index < len(space.decisions[name]):
                moves.append({name: space.decisions[name][index]})
        return rng.choice(moves) if moves else {}

    narrowest = at(0) or _within(drawn)
    while not narrowest and (move := stepped(-1)):
        choices = choices | move
        narrowest = at(0)
    if not narrowest:
        narrowest = _simplified(space, choices | {fine: options[0]}, usage, smallest, rng)
        choices = narrowest.choices
    best = _last_within(at, len(options), narrowest)
    while best.choices[fine] == options[-1] and best.usage < _FULL_ENOUGH and (move := stepped(1)):
        choices = choices | move
        best = _last_within(at, len(options), best)
    return best


def _within(proposal: Proposal | None) -> Proposal | None:
    return proposal if proposal and proposal.usage <= 1 else None


def _simplified(
    space: Space, choices: Choices, usage: Usage, smallest: Choices, rng: Random
) -> Proposal:
    """Keeps as many of the choices as fit, in random order; the rest are the smallest's."""
    order = [
        name for name in rng.sample(list(choices), len(choices)) if choices[name] != smallest[name]
    ]

    def keeping(count: int) -> Proposal | None:
        kept = {name: choices[name] for name in order[:count]}
        return _within(propose(space, smallest | kept, usage))

    best = built(space, smallest, usage)
    for _ in range(_OBSTACLES):  # Each round passes over the choice that stopped the last.
        best = _last_within(keeping, len(order) + 1, best)
        missing = [name for name in order if best.choices[name] != choices[name]]
        if not missing or (len(missing) < len(order) and best.usage > _FULL_ENOUGH):
            break
        order.remove(missing[0])
    return best


def _last_within(at: Callable[[int], Proposal | None], count: int, fallback: Proposal) -> Proposal:
    """Bisects a ladder of rising cost. Only a checked proposal is returned, even if it dips."""
    low, high, best = 0, count, fallback
    while low < high:
        middle = (low + high) // 2
        if proposal := at(middle):
            low, best = middle + 1, proposal
        else:
            high = middle
    return best
