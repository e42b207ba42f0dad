"""These primitives normalise, or have weights that act on each number alone."""

from dataclasses import dataclass
from typing import ClassVar

from search_spaces.errors import InputError
from search_spaces.graph.ops.base import Op, Shape, check_groups, feature_map


@dataclass(frozen=True, slots=True)
class Normalize(Op):
    """Subtracts the training images' mean and check_groups by their deviation, per channel."""

    def shape(self, *inputs: Shape) -> Shape:
        return feature_map(self, inputs[0])

    def buffers(self, source: Shape) -> int:
        return 2 * source[0]


@dataclass(frozen=True, slots=True)
class BatchNorm(Op):
    eps: float = 1e-5

    def params(self, source: Shape) -> int:
        return 2 * source[0]

    def buffers(self, source: Shape) -> int:
        return 2 * source[0]


@dataclass(frozen=True, slots=True)
class LayerNorm(Op):
    """Normalises over the channels of each pixel."""

    eps: float = 1e-5

    def params(self, source: Shape) -> int:
        return 2 * source[0]


@dataclass(frozen=True, slots=True)
class GroupNorm(Op):
    groups: int
    eps: float = 1e-5

    def shape(self, *inputs: Shape) -> Shape:
        check_groups(self.groups, feature_map(self, inputs[0])[0])
        return inputs[0]

    def params(self, source: Shape) -> int:
        return 2 * source[0]


@dataclass(frozen=True, slots=True)
class ResponseNorm(Op):
    """Applies AlexNet's local response normalisation.

    As in PyTorch, `alpha` multiplies the window's mean square.
    """

    size: int = 5
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
    in_place: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        if self.size < 1:
            raise InputError(f"the size of {self} must be positive")
        return feature_map(self, inputs[0])


@dataclass(frozen=True, slots=True)
class Mask(Op):
    """Multiplies each pixel by a fixed factor of its own."""

    def shape(self, *inputs: Shape) -> Shape:
        return feature_map(self, inputs[0])

    def buffers(self, source: Shape) -> int:
        return source[1] * source[2]


@dataclass(frozen=True, slots=True)
class PerChannel(Op):
    shared: bool = False  # All channels share one weight.

    def params(self, source: Shape) -> int:
        return 1 if self.shared else source[0]


@dataclass(frozen=True, slots=True)
class Gain(PerChannel):
    """Multiplies by a learned factor."""


@dataclass(frozen=True, slots=True)
class Bias(PerChannel):
    """Adds a learned offset."""


@dataclass(frozen=True, slots=True)
class PReLU(PerChannel):
    """Applies a ReLU with a learned slope below zero."""
