"""What all primitives share."""

import functools
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from search_spaces.errors import InputError, Unbuildable

Shape = tuple[int, ...]  # C×H×W for a map, or one size when flat; never the batch
Pair = tuple[int, int]  # down, across


@dataclass(frozen=True, slots=True)
class Op:
    """An operation. The defaults describe one that is elementwise and has no weights."""

    arity: ClassVar[int | None] = 1  # None: two or more
    in_place: ClassVar[bool] = True  # may overwrite an input that nothing reads later

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def macs(self, source: Shape, result: Shape) -> int:
        return 0

    def params(self, source: Shape) -> int:
        return 0

    def buffers(self, source: Shape) -> int:
        """Stored numbers that are not trained."""
        return 0


@dataclass(frozen=True, slots=True)
class Input(Op):
    arity: ClassVar[int | None] = 0


def settings(op: Op) -> dict[str, Any]:
    """The fields that differ from their defaults.

    Files and fingerprints hold only these, so a primitive can gain a field and change neither.
    """
    return {
        field.name: float(value) if field.type is float else value
        for field in fields(op)
        if (value := getattr(op, field.name)) != field.default
    }


@functools.lru_cache(maxsize=1 << 14)
def signature(op: Op) -> str:
    return f"{type(op).__name__}{settings(op)}"


def feature_map(op: Op, shape: Shape) -> Shape:
    if len(shape) != 3:
        raise InputError(f"{type(op).__name__} needs a C×H×W input, but got {shape}")
    return shape


def one_of(value: str, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise InputError(f"{value!r} is none of: {', '.join(allowed)}")


def divides(groups: int, channels: int) -> None:
    if groups < 1 or channels % groups:
        raise Unbuildable(f"{groups} groups do not divide {channels} channels")


def pair(size: int | Pair) -> Pair:
    return (size, size) if isinstance(size, int) else size
