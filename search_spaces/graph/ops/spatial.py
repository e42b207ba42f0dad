"""These primitives change a map's height and width."""

from dataclasses import dataclass
from typing import ClassVar

from search_spaces.errors import InputError, Unbuildable
from search_spaces.graph.ops.base import Op, Pair, Shape, check_choice, feature_map

POOLS = ("average", "max")


@dataclass(frozen=True, slots=True)
class Pool(Op):
    kind: str
    kernel: Pair
    stride: Pair
    padding: Pair = (0, 0)
    ceil: bool = False  # A last window that overhangs the edge is kept.
    counts_padding: bool = False  # Padded zeros count in an average.
    in_place: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        check_choice(self.kind, POOLS)
        channels, *sides = feature_map(self, inputs[0])
        counts = []
        for side, kernel, stride, padding in zip(
            sides, self.kernel, self.stride, self.padding, strict=True
        ):
            if min(kernel, stride) < 1 or not 0 <= padding <= kernel // 2:
                raise InputError(
                    f"{self} needs positive sizes, and at most half a kernel's padding"
                )
            overhang = stride - 1 if self.ceil else 0
            count = (side + 2 * padding - kernel + overhang) // stride + 1
            if (count - 1) * stride >= side + padding:  # PyTorch drops a window of padding alone.
                count -= 1
            counts.append(count)
        if min(counts) < 1:
            raise Unbuildable(f"a {self.kernel} window does not fit an input of {inputs[0]}")
        return (channels, *counts)


@dataclass(frozen=True, slots=True)
class GlobalPool(Op):
    """Gives the mean or maximum of each channel, as a C×1×1 map."""

    kind: str = "average"
    in_place: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        check_choice(self.kind, POOLS)
        return (feature_map(self, inputs[0])[0], 1, 1)


@dataclass(frozen=True, slots=True)
class _ToSize(Op):
    size: Pair
    in_place: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        if min(self.size) < 1:
            raise InputError(f"the size of {self} must be positive")
        return (feature_map(self, inputs[0])[0], *self.size)


@dataclass(frozen=True, slots=True)
class AdaptivePool(_ToSize):
    """Averages down to a set size."""


@dataclass(frozen=True, slots=True)
class Resize(_ToSize):
    bilinear: bool = False  # Otherwise, the nearest pixel is taken.
    align_corners: bool = False


@dataclass(frozen=True, slots=True)
class Pad(Op):
    """Pads the edges of a map. Negative amounts crop it."""

    rows: Pair  # It gives the amounts above and below.
    columns: Pair  # It gives the amounts to the left and right.
    mode: str = "constant"
    value: float = 0.0
    in_place: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        check_choice(self.mode, ("constant", "reflect", "replicate"))
        channels, height, width = feature_map(self, inputs[0])
        result = (channels, height + sum(self.rows), width + sum(self.columns))
        mirrors_too_much = max(self.rows) >= height or max(self.columns) >= width
        if min(result) < 1 or (self.mode == "reflect" and mirrors_too_much):
            raise Unbuildable(f"{self} does not fit an input of {inputs[0]}")
        return result


@dataclass(frozen=True, slots=True)
class SpaceToDepth(Op):
    """Moves each patch of `size`×`size` pixels into the channels, in PyTorch's order."""

    size: int
    in_place: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        channels, height, width = feature_map(self, inputs[0])
        if self.size < 1 or height % self.size or width % self.size:
            raise Unbuildable(f"patches of {self.size} do not tile an input of {inputs[0]}")
        return (channels * self.size**2, height // self.size, width // self.size)


@dataclass(frozen=True, slots=True)
class Flatten(Op):
    def shape(self, *inputs: Shape) -> Shape:
        channels, height, width = feature_map(self, inputs[0])
        return (channels * height * width,)


@dataclass(frozen=True, slots=True)
class Unflatten(Op):
    """Turns a vector into a C×1×1 map."""

    def shape(self, *inputs: Shape) -> Shape:
        if len(inputs[0]) != 1:
            raise InputError(f"Unflatten needs a flat input, but got {inputs[0]}")
        return (*inputs[0], 1, 1)
