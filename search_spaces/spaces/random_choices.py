"""Random choices that look like designed networks, and small changes to them."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from random import Random

from search_spaces.spaces.space import Choices, Option, Space


@cache
def role(decision: str) -> str:
    """Returns the name without its numbers. Decisions of one role do the same job."""
    return re.sub(r"\d+", "*", decision)


def draw(space: Space, rng: Random) -> Choices:
    """Returns random choices in which neighbouring blocks tend to repeat each other.

    With independent choices, every network of many blocks is the same average mixture.
    """
    stickiness = rng.uniform(0.5, 1.0)  # the chance of a repeat; chosen by hand
    latest: dict[str, Option] = {}
    choices = {}
    for name, options in space.decisions.items():
        previous = latest.get(role(name))
        repeat = previous in options and rng.random() < stickiness
        choice = previous if repeat and previous is not None else rng.choice(options)
        choices[name] = latest[role(name)] = choice
    return choices


def draw_styled(space: Space, style: int, rng: Random) -> Choices:
    """Draws from one of the space's known good regions. `style` wraps round their number."""
    return draw(space.near(space.styles[style % len(space.styles)]) if space.styles else space, rng)


def mutate(space: Space, choices: Choices, used: Choices, rng: Random) -> Choices:
    """Changes one used decision: alone, through its stage, or through the whole network."""
    free = [name for name in used if len(space.decisions[name]) > 1]
    if not free:
        return choices
    kind = rng.choice(sorted({role(name) for name in free}))
    changed = rng.choice([name for name in free if role(name) == kind])
    option = rng.choice([other for other in space.decisions[changed] if other != used[changed]])
    stage = changed.partition(".")[0] + "."
    prefix = rng.choice([changed, stage, stage, ""])
    return choices | {
        name: option
        for name, options in space.decisions.items()
        if name.startswith(prefix) and role(name) == kind and option in options
    }


def completed(space: Space, used: Choices, rng: Random) -> Choices:
    return filled_in(space.decisions, used, rng)


def filled_in(decisions: Mapping[str, Sequence[Option]], used: Choices, rng: Random) -> Choices:
    """Returns a choice for every decision. Blocks that `used` lacks repeat the one before them."""
    latest: dict[str, Option] = {}
    choices = {}
    for name, options in decisions.items():
        choice = used.get(name, latest.get(role(name)))
        if choice is None or choice not in options:
            choice = rng.choice(options)
        choices[name] = latest[role(name)] = choice
    return choices
