"""The decisions that are drawn and judged as one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import filter as matching
from typing import NamedTuple

from search_spaces.spaces.random_choices import role
from search_spaces.spaces.space import Option

WIDTHS = ("width", "coefficient")  # These decisions scale a whole network onto a cost.

_MAX_APART = 8  # A sample cannot tell more decisions of one role from each other.


class Factor(NamedTuple):
    name: str
    members: list[str]
    options: tuple[Option, ...]
    patterns: list[str]  # These match its members, and no other decisions.


def factors_of(decisions: Mapping[str, Sequence[Option]]) -> list[Factor]:
    roles = defaultdict(list)
    for name, options in decisions.items():
        if len(options) > 1:
            roles[role(name), tuple(options)].append(name)
    factors = []
    for (pattern, options), names in roles.items():
        if len(names) <= _MAX_APART:
            factors += [Factor(name, [name], options, [name]) for name in names]
        elif matching(decisions, pattern) == names:
            factors.append(Factor(pattern, names, options, [pattern]))
        else:
            factors.append(Factor(f"{names[0]} and its like", names, options, names))
    return factors
