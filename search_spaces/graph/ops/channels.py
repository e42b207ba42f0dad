"""These primitives select, reorder or compare channels."""

from dataclasses import dataclass
from typing import ClassVar

from search_spaces.errors import Unbuildable
from search_spaces.graph.ops.base import Op, Shape, check_choice, check_groups, feature_map
from search_spaces.graph.ops.spatial import POOLS


@dataclass(frozen=True, slots=True)
class Slice(Op):
    start: int
    stop: int
    in_place: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        if not 0 <= self.start < self.stop <= inputs[0][0]:
            raise Unbuildable(f"{self} does not lie within {inputs[0][0]} channels")
        return (self.stop - self.start, *inputs[0][1:])


@dataclass(frozen=True, slots=True)
class Shuffle(Op):
    """Interleaves the channels of `groups` equal groups."""

    groups: int
    in_place: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        check_groups(self.groups, feature_map(self, inputs[0])[0])
        return inputs[0]


@dataclass(frozen=True, slots=True)
class Widen(Op):
    """Appends channels of zeros, up to `channels` in all."""

    channels: int
    in_place: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        channels, *sides = feature_map(self, inputs[0])
        if self.channels < channels:
            raise Unbuildable(f"cannot widen {channels} channels to {self.channels}")
        return (self.channels, *sides)


@dataclass(frozen=True, slots=True)
class ChannelPool(Op):
    """Reduces each group of neighbouring channels to its mean or maximum."""

    kind: str = "average"
    groups: int = 1
    in_place: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        check_choice(self.kind, POOLS)
        check_groups(self.groups, inputs[0][0])
        return (self.groups, *inputs[0][1:])


@dataclass(frozen=True, slots=True)
class Softmax(Op):
    """Takes a softmax over all channels.

    With `branches`, it takes one over the matching channels of that many equal groups.
    """

    branches: int = 0
    log: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        check_groups(self.branches or 1, inputs[0][0])
        return inputs[0]
