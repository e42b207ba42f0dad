"""Defines the base class of the primitives, and the checks that they share."""

import functools
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from search_spaces.errors import InputError, Unbuildable

Shape = tuple[int, ...]  # It is C×H×W for a map, or one size for a vector, without the batch.
Pair = tuple[int, int]  # The vertical size comes first.


@dataclass(frozen=True, slots=True)
class Op:
    """Every primitive extends this.

    The defaults suit one that is elementwise and has no weights.
    """

    arity: ClassVar[int | None] = 1  # None stands for two or more inputs.
    in_place: ClassVar[bool] = True  # It may overwrite an input that nothing reads later.

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def macs(self, source: Shape, result: Shape) -> int:
        return 0

    def params(self, source: Shape) -> int:
        return 0

    def buffers(self, source: Shape) -> int:
        """Returns how many numbers it stores without training them."""
        return 0


@dataclass(frozen=True, slots=True)
class Input(Op):
    arity: ClassVar[int | None] = 0


def settings(op: Op) -> dict[str, Any]:
    """Returns the fields that differ from their defaults.

    Files and fingerprints hold only these, so a primitive can gain a field and change neither.
    """
    changed = {}
    for field in fields(op):
        value = getattr(op, field.name)
        if value != field.default:
            changed[field.name] = float(value) if field.type is float else value
    return changed


@functools.lru_cache(maxsize=1 << 14)
def signature(op: Op) -> str:
    return f"{type(op).__name__}{settings(op)}"


def feature_map(op: Op, shape: Shape) -> Shape:
    if len(shape) != 3:
        raise InputError(f"{type(op).__name__} needs a C×H×W input, but got {shape}")
    return shape


def check_choice(value: str, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise InputError(f"{value!r} is none of: {', '.join(allowed)}")


def check_groups(groups: int, channels: int) -> None:
    if groups < 1 or channels % groups:
        raise Unbuildable(f"{groups} groups do not divide {channels} channels")


def pair(size: int | Pair) -> Pair:
    return (size, size) if isinstance(size, int) else size
