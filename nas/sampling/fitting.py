"""Moving any proposal onto a limit in a bounded number of builds, with no rejection."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from nas.budgets.budget import Budget
from nas.budgets.units import format_cost
from search_spaces.errors import InputError
from search_spaces.graph.costs import Costs, costs
from search_spaces.graph.network import Network
from search_spaces.spaces.space import Choices, Space

Usage = Callable[[Network, Costs], float]  # at most 1 within the limit

_FULL_ENOUGH = 0.8
_SWEEPS = 3
_OBSTACLES = 4


class Proposal(NamedTuple):
    choices: Choices  # every decision
    used: Choices  # those that shaped the network
    network: Network
    costs: Costs
    usage: float


def budget_usage(budget: Budget) -> Usage:
    return lambda network, cost: budget.usage(cost)


def propose(space: Space, choices: Choices, usage: Usage) -> Proposal:
    network, used = space.build(choices)
    cost = costs(network)
    return Proposal(choices, used, network, cost, usage(network, cost))


def cheapest(space: Space, usage: Usage) -> Proposal:
    """The lowest usage that changing one decision at a time reaches from the first options."""
    best = propose(space, {name: options[0] for name, options in space.decisions.items()}, usage)
    for _ in range(_SWEEPS):
        before = best
        for name in before.used:
            for option in space.decisions[name]:
                other = propose(space, best.choices | {name: option}, usage)
                best = other if other.usage < best.usage else best
        if best is before:
            break
    return best


def reachable(space: Space, metric: str) -> tuple[int, int]:
    """The cost of the space's cheapest network, and of the one with every last option."""
    least = cheapest(space, lambda network, cost: getattr(cost, metric))
    most = space.build({name: options[-1] for name, options in space.decisions.items()})
    return int(least.usage), getattr(costs(most.network), metric)


def smallest_within(space: Space, budget: Budget) -> Proposal:
    """The space's smallest network, or an error that gives the reachable range."""
    smallest = cheapest(space, budget_usage(budget))
    if smallest.usage <= 1:
        return smallest
    ranges = "; ".join(
        " to ".join(f"{format_cost(metric, end)}" for end in reachable(space, metric))
        for metric in budget.limits
    )
    raise InputError(
        f"no network of the {space.name} space fits {budget}. For this input and "
        f"{space.task.classes} classes the reachable range is {ranges}. Raise the budget"
    )


def fit(space: Space, choices: Choices, usage: Usage, smallest: Choices, rng: Random) -> Proposal:
    """The proposal scaled to just within the limit. `smallest` is the last resort."""
    if not space.scales:
        return _simplified(space, choices, usage, smallest, rng)
    fine, *coarse = space.scales
    options = space.decisions[fine]

    def at(index: int) -> Proposal:
        return propose(space, choices | {fine: options[index]}, usage)

    def stepped(direction: int) -> Choices:
        """One coarse scale moved by one option; nothing if all are at their end."""
        moves = [
            {name: space.decisions[name][index]}
            for name in coarse
            if (index := space.decisions[name].index(choices[name]) + direction) >= 0
            and index < len(space.decisions[name])
        ]
        return rng.choice(moves) if moves else {}

    while (narrowest := at(0)).usage > 1 and (move := stepped(-1)):
        choices = choices | move
    if narrowest.usage > 1:
        narrowest = _simplified(space, narrowest.choices, usage, smallest, rng)
        choices = narrowest.choices
    best = _last_within(at, len(options), narrowest)
    while best.choices[fine] == options[-1] and best.usage < _FULL_ENOUGH and (move := stepped(1)):
        choices = choices | move
        best = _last_within(at, len(options), best)
    return best


def _simplified(
    space: Space, choices: Choices, usage: Usage, smallest: Choices, rng: Random
) -> Proposal:
    """Keeps as many of the choices as fit, in random order; the rest are the smallest's."""
    order = rng.sample(list(choices), len(choices))

    def keeping(count: int) -> Proposal:
        return propose(space, smallest | {name: choices[name] for name in order[:count]}, usage)

    best = keeping(0)
    for _ in range(_OBSTACLES):  # each round passes over the choice that stopped the last
        best = _last_within(keeping, len(order) + 1, best)
        if not (missing := [name for name in order if best.choices[name] != choices[name]]):
            break
        order.remove(missing[0])
    return best


def _last_within(at: Callable[[int], Proposal], count: int, fallback: Proposal) -> Proposal:
    """Bisects a ladder of rising cost. Only a checked proposal is returned, even if it dips."""
    low, high, best = 0, count, fallback
    while low < high:
        middle = (low + high) // 2
        if (proposal := at(middle)).usage <= 1:
            low, best = middle + 1, proposal
        else:
            high = middle
    return best
