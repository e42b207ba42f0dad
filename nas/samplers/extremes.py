"""A space's cheapest and most costly networks."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from random import Random
from time import monotonic

from nas.budgets.budget import Budget
from nas.budgets.units import format_cost
from nas.samplers.budget_fitting import Proposal, Usage, budget_usage, built, propose
from search_spaces.errors import InputError, Unbuildable
from search_spaces.spaces.random_choices import role
from search_spaces.spaces.space import Choices, Space

# These were chosen by hand.
_SWEEPS = 3
_DRAWS = 200  # to find a first network, if the space's end makes none
_SECONDS = 1.5  # Only foreign spaces, whose networks are slow to build, ever use them up.
_SECONDS_BEFORE_REFUSING = 20.0


def _descended(space: Space, usage: Usage, end: int, seconds: float) -> Proposal:
    """Returns the lowest usage that small changes reach from the first (0) or last (-1) options."""
    deadline = monotonic() + seconds
    best = _near_end(space, usage, end)
    for _ in range(_SWEEPS):
        before = best
        for change in _changes(space, before, end):
            if monotonic() > deadline:
                return best
            if not change.items() <= best.choices.items():
                other = propose(space, best.choices | change, usage)
                best = other if other and other.usage < best.usage else best
        if best is before:
            break
    return best


def _near_end(space: Space, usage: Usage, end: int) -> Proposal:
    """Returns the first network that builds, changing more and more of that end's choices."""
    rng = Random(0)
    corner = {name: options[end] for name, options in space.decisions.items()}
    for number in range(_DRAWS):
        changed = (name for name in corner if rng.random() < 2 * number / _DRAWS)
        choices = corner | {name: rng.choice(space.decisions[name]) for name in changed}
        if proposal := propose(space, choices, usage):
            return proposal
    try:
        return built(space, corner, usage)
    except Unbuildable as error:
        raise InputError(f"no choices of the {space.name} space make a network: {error}") from None


def _changes(space: Space, start: Proposal, end: int) -> Iterator[Choices]:
    """Changes each role's decisions together, then, at the cheap end, each decision alone."""
    names = [name for name in start.used if name not in space.scales]
    roles = defaultdict(list)
    for name in space.decisions:
        roles[role(name)].append(name)
    together = [group for group in roles.values() if group[0] in names]
    alone = [[name] for name in names if end == 0 and len(roles[role(name)]) > 1]
    for group in chain(together, alone):
        for option in space.decisions[group[0]]:
            # Numbers run from cheap to costly, closely enough for the costly end.
            if end == 0 or isinstance(option, str):
                yield {name: option for name in group if option in space.decisions[name]}
    for name in space.scales:
        options = space.decisions[name]
        # A larger image may get more strides, and so cost less.
        if start.choices[name] != options[end] or name == "resolution":
            yield from ({name: option} for option in options)


def reachable(space: Space, metric: str) -> tuple[float, float]:
    """Returns the least and the most that a search of the space finds its networks to cost."""
    least = _descended(space, lambda network, cost: getattr(cost, metric), 0, _SECONDS)
    most = _descended(space, lambda network, cost: -getattr(cost, metric), -1, _SECONDS)
    return least.usage, -most.usage


def smallest_within(space: Space, budget: Budget, aim: Budget | None = None) -> Proposal:
    """Returns the space's smallest network, or raises an error that gives the reachable range.

    `aim` is the budget less its margins.
    """
    for seconds in (_SECONDS, _SECONDS_BEFORE_REFUSING):
        smallest = _descended(space, budget_usage(aim or budget), 0, seconds)
        if smallest.usage <= 1:
            return smallest
    ranges = "; ".join(
        " to ".join(format_cost(metric, end) for end in reachable(space, metric))
        for metric in budget.limits
    )
    margin = ", with its margin" if aim and aim != budget else ""
    raise InputError(
        f"no network of the {space.name} space fits {budget}{margin}. For this input and "
        f"{space.task.classes} classes the reachable range is {ranges}. Raise the budget"
    )
