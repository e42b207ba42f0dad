"""A space has named decisions, and a pure function from choices and a task to a network."""

import fnmatch
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from math import prod
from typing import Any, NamedTuple

from search_spaces.errors import InputError
from search_spaces.graph.costs import Costs, costs
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape

Option = bool | int | float | str
Choices = dict[str, Option]
Decisions = dict[str, tuple[Option, ...]]
Narrowing = Mapping[str, Option | Sequence[Option]]  # Its keys may hold wildcards.
Choose = Callable[[str], Any]


class TaskShape(NamedTuple):
    input: Shape  # This is the largest C×H×W that a network may ask for.
    classes: int

    def at(self, resolution: int) -> Shape:
        """Returns the input shape, shrunk or grown until its longer side is `resolution`."""
        channels, *sides = self.input
        return (channels, *(max(1, round(side * resolution / max(sides))) for side in sides))


class Design(NamedTuple):
    network: Network
    choices: Choices  # It holds only the decisions that were read while building.


@dataclass(frozen=True)
class Space:
    """Holds the decisions, each with its options from the cheapest to the dearest.

    Decisions whose names differ only in their numbers, like `stage1.block1.kernel` and
    `stage3.block2.kernel`, have one role and are drawn alike.
    """

    name: str
    task: TaskShape
    decisions: Decisions
    assemble: Callable[[Choose, TaskShape], Network]
    # These global decisions move a design onto a budget. The finest comes first.
    scales: tuple[str, ...] = ()
    # These are good regions to start a search from. The quickest to train comes first.
    styles: tuple[Narrowing, ...] = ()
    continuous: tuple[str, ...] = ()  # These may be pinned to any number between their ends.
    # Narrowing one of these decisions narrows the others that it is mapped to.
    implied: Mapping[str, Narrowing] = field(default_factory=dict)
    price: Callable[[Network], Costs] = costs  # It gives a network's costs on the target.

    @property
    def size(self) -> int:
        """Counts combinations of choices.

        Those that differ in unused decisions give one network.
        """
        return prod(map(len, self.decisions.values()))

    def build(self, choices: Mapping[str, Option]) -> Design:
        """Builds a design, or raises `Unbuildable`. Missing choices take their first option."""
        used: Choices = {}

        def choose(name: str) -> Option:
            used[name] = choice = choices.get(name, self.decisions[name][0])
            return choice

        return Design(self.assemble(choose, self.task), used)

    def network(self, choices: Mapping[str, Option]) -> Network:
        """Checks a user's choices, and returns the network that they give."""
        return self.narrowed(choices).build({}).network

    def narrowed(self, wanted: Narrowing) -> "Space":
        """Keeps only the given options, and refuses any that the space lacks."""
        decisions = dict(self.decisions)
        for pattern, value in wanted.items():
            names = self.matching(pattern)
            if not names:
                close = get_close_matches(pattern, self.decisions, n=1)
                hint = f"did you mean {close[0]!r}?" if close else "`nas spaces` lists them"
                raise InputError(f"the {self.name} space has no decision {pattern!r}; {hint}")
            kept = {name: self._allowed(name, value) for name in names}
            offered = {_canonical(option) for options in kept.values() for option in options}
            for name in names:
                if not kept[name] or not offered.issuperset(_canonical_list(value)):
                    given = ",".join(_canonical_list(value))
                    raise InputError(f"{name} cannot be {given!r}; {self._offer(name)}")
            decisions |= kept
        space = replace(self, decisions=decisions)
        for name, implied in self.implied.items():
            if any(name in self.matching(pattern) for pattern in wanted):
                lost = [other for other in implied if not space._kept(other, implied[other])]
                if lost:
                    raise InputError(
                        f"{name} is read only when {lost[0]} is {implied[lost[0]]}, which another "
                        "of the decisions given rules out"
                    )
                space = space.near(implied)
        return space

    def _allowed(self, name: str, value: Option | Sequence[Option]) -> tuple[Option, ...]:
        if name not in self.continuous:
            return self._kept(name, value)
        low, high = float(self.decisions[name][0]), float(self.decisions[name][-1])
        kind = type(self.decisions[name][0])
        numbers = [
            float(text) for text in _canonical_list(value) if re.fullmatch(r"-?\d*\.?\d+", text)
        ]
        in_range = [number for number in numbers if low <= number <= high]
        return tuple(sorted({kind(number) for number in in_range if kind(number) == number}))

    def _offer(self, name: str) -> str:
        options = [*map(_canonical, self.decisions[name])]
        if name in self.continuous:
            return f"choose from {options[0]} to {options[-1]}"
        return f"choose from: {', '.join(options)}"

    def near(self, wanted: Narrowing) -> "Space":
        """Keeps the given options wherever the space has any of them. Later entries win."""
        decisions = dict(self.decisions)
        for pattern, value in wanted.items():
            for name in self.matching(pattern):
                decisions[name] = self._kept(name, value) or decisions[name]
        return replace(self, decisions=decisions)

    def matching(self, pattern: str) -> list[str]:
        return [pattern] if pattern in self.decisions else fnmatch.filter(self.decisions, pattern)

    def _kept(self, name: str, value: Option | Sequence[Option]) -> tuple[Option, ...]:
        wanted = _canonical_list(value)
        return tuple(option for option in self.decisions[name] if _canonical(option) in wanted)


def _canonical(option: object) -> str:
    """Returns an option as text in which 1, 1.0 and "1" are equal, and case is ignored."""
    try:
        return f"{float(str(option)):.10g}"
    except ValueError:
        return str(option).lower()


def _canonical_list(value: Option | Sequence[Option]) -> list[str]:
    return [*map(_canonical, value if isinstance(value, list | tuple | range) else [value])]
