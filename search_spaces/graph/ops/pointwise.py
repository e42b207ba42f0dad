"""These primitives act on each number alone."""

from dataclasses import dataclass

from search_spaces.errors import InputError
from search_spaces.graph.ops.base import Op, Shape, check_choice, feature_map

ACTIVATIONS = (
    *("relu", "relu6", "hardswish", "silu", "gelu", "gelu_tanh", "mish", "selu", "softplus"),
    *("sigmoid", "hardsigmoid", "tanh", "exp"),
)
UNBOUNDED = 3e38  # This stands for infinity, which JSON cannot hold, and fits in float32.


@dataclass(frozen=True, slots=True)
class Activation(Op):
    function: str

    def shape(self, *inputs: Shape) -> Shape:
        check_choice(self.function, ACTIVATIONS)
        return inputs[0]


@dataclass(frozen=True, slots=True)
class LeakyReLU(Op):
    slope: float = 0.01


@dataclass(frozen=True, slots=True)
class ELU(Op):
    alpha: float = 1.0


@dataclass(frozen=True, slots=True)
class Affine(Op):
    """Multiplies by a constant, and then adds a constant."""

    factor: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True, slots=True)
class Power(Op):
    exponent: float


@dataclass(frozen=True, slots=True)
class Clamp(Op):
    low: float = -UNBOUNDED
    high: float = UNBOUNDED

    def shape(self, *inputs: Shape) -> Shape:
        if self.low >= self.high:
            raise InputError(f"{self} leaves no range")
        return inputs[0]


def check_rate(rate: float) -> None:
    if not 0 <= rate < 1:
        raise InputError(f"a drop rate must be at least 0 and below 1, not {rate}")


@dataclass(frozen=True, slots=True)
class Dropout(Op):
    """Zeroes random numbers, or whole channels, in training only."""

    rate: float
    whole_channels: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        check_rate(self.rate)
        return feature_map(self, inputs[0]) if self.whole_channels else inputs[0]


@dataclass(frozen=True, slots=True)
class DropPath(Op):
    """Zeroes a branch for some training images, as in stochastic depth (Huang et al., 2016)."""

    rate: float

    def shape(self, *inputs: Shape) -> Shape:
        check_rate(self.rate)
        return feature_map(self, inputs[0])
