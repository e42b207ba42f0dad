"""The decisions that are drawn and judged as one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import filter as matching
from typing import NamedTuple

from search_spaces.spaces.random_choices import role
from search_spaces.spaces.space import Option

WIDTHS = ("width", "coefficient")  # the decisions by which a whole network is scaled onto a cost

_MAX_APART = 8  # a sample cannot tell more decisions of one role from each other


class Factor(NamedTuple):
    name: str
    members: list[str]
    options: tuple[Option, ...]
    patterns: list[str]  # that name its members, and no others


def factors_of(decisions: Mapping[str, Sequence[Option]]) -> list[Factor]:
    roles = defaultdict(list)
    for name, options in decisions.items():
        if len(options) > 1:
            roles[role(name), tuple(options)].append(name)
    found = []
    for (pattern, options), names in roles.items():
        if len(names) <= _MAX_APART:
            found += [Factor(name, [name], options, [name]) for name in names]
        elif matching(decisions, pattern) == names:
            found.append(Factor(pattern, names, options, [pattern]))
        else:
            found.append(Factor(f"{names[0]} and its like", names, options, names))
    return found
