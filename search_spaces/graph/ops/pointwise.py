"""Functions of each number alone."""

from dataclasses import dataclass

from search_spaces.errors import InputError
from search_spaces.graph.ops.base import Op, Shape, feature_map, one_of

ACTIVATIONS = (
    *("relu", "relu6", "hardswish", "silu", "gelu", "gelu_tanh", "mish", "selu", "softplus"),
    *("sigmoid", "hardsigmoid", "tanh", "exp"),
)
UNBOUNDED = 3e38  # finite in float32, and so in JSON


@dataclass(frozen=True, slots=True)
class Activation(Op):
    function: str

    def shape(self, *inputs: Shape) -> Shape:
        one_of(self.function, ACTIVATIONS)
        return inputs[0]


@dataclass(frozen=True, slots=True)
class LeakyReLU(Op):
    slope: float = 0.01


@dataclass(frozen=True, slots=True)
class ELU(Op):
    alpha: float = 1.0


@dataclass(frozen=True, slots=True)
class Affine(Op):
    """Times a constant, plus a constant."""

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
    """Acts in training only."""

    rate: float
    whole_channels: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        check_rate(self.rate)
        return feature_map(self, inputs[0]) if self.whole_channels else inputs[0]


@dataclass(frozen=True, slots=True)
class DropPath(Op):
    """Stochastic depth (Huang et al., 2016): in training, zeroes a branch for some images."""

    rate: float

    def shape(self, *inputs: Shape) -> Shape:
        check_rate(self.rate)
        return feature_map(self, inputs[0])
