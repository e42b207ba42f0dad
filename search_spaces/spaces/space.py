"""A space: named decisions, and a pure function from choices and a task to a network."""

import fnmatch
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, NamedTuple

from search_spaces.errors import InputError
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape

Option = bool | int | float | str
Choices = dict[str, Option]
Decisions = dict[str, tuple[Option, ...]]
Narrowing = Mapping[str, Option | Sequence[Option]]  # decision names may hold wildcards
Choose = Callable[[str], Any]


class Task(NamedTuple):
    input: Shape  # the largest C×H×W that a network may ask for
    classes: int

    def at(self, resolution: int) -> Shape:
        """The input, shrunk or grown until its longer side is `resolution`."""
        channels, *sides = self.input
        return (channels, *(max(1, round(side * resolution / max(sides))) for side in sides))


class Design(NamedTuple):
    network: Network
    choices: Choices  # only the decisions that building read


@dataclass(frozen=True)
class Space:
    """A space, for one task.

    Options run from cheap to dear. The last word of a decision's name is its role: decisions
    with one role, like `stage1.block1.kernel` and `stage3.block2.kernel`, are drawn alike.
    """

    name: str
    task: Task
    decisions: Decisions
    assemble: Callable[[Choose, Task], Network]
    scales: tuple[str, ...] = ()  # global decisions that move a design onto a budget, finest first
    styles: tuple[
        Narrowing, ...
    ] = ()  # where searches start: good regions, quickest to train first

    def build(self, choices: Mapping[str, Option]) -> Design:
        """Decisions missing from `choices` take their first option."""
        used: Choices = {}

        def choose(name: str) -> Option:
            used[name] = choice = choices.get(name, self.decisions[name][0])
            return choice

        return Design(self.assemble(choose, self.task), used)

    def narrowed(self, wanted: Narrowing) -> "Space":
        """Keeps only the given options, and refuses any that the space lacks."""
        for pattern, value in wanted.items():
            names = fnmatch.filter(self.decisions, pattern)
            if not names:
                close = get_close_matches(pattern, self.decisions, n=1)
                hint = f"did you mean {close[0]!r}?" if close else "`nas spaces` lists them"
                raise InputError(f"the {self.name} space has no decision {pattern!r}; {hint}")
            for name in names:
                options = self.decisions[name]
                if not _listed(value) or any(option not in options for option in _listed(value)):
                    raise InputError(f"{name} cannot be {value!r}; choose from {list(options)}")
        return self.near(wanted)

    def near(self, wanted: Narrowing) -> "Space":
        """Keeps the given options wherever the space has any of them. Later entries win."""
        decisions = dict(self.decisions)
        for pattern, value in wanted.items():
            for name in fnmatch.filter(decisions, pattern):
                kept = tuple(option for option in self.decisions[name] if option in _listed(value))
                decisions[name] = kept or decisions[name]
        return replace(self, decisions=decisions)


def _listed(value: Option | Sequence[Option]) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]
