"""The primitives. Each knows its output shape and its costs; shapes leave out the batch."""

from dataclasses import dataclass
from typing import ClassVar

from search_spaces.errors import InputError

Shape = tuple[int, ...]

ACTIVATIONS = ("relu", "relu6", "hardswish", "silu", "sigmoid", "hardsigmoid")


@dataclass(frozen=True, slots=True)
class Op:
    """An operation. The defaults describe one that is elementwise and has no weights."""

    arity: ClassVar[int] = 1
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


def _feature_map(op: Op, shape: Shape) -> Shape:
    if len(shape) != 3:
        raise InputError(f"{type(op).__name__} needs a C×H×W input, but got {shape}")
    return shape


@dataclass(frozen=True, slots=True)
class Input(Op):
    arity: ClassVar[int] = 0


@dataclass(frozen=True, slots=True)
class Normalize(Op):
    """Subtracts the training images' mean and divides by their deviation, per channel."""

    def shape(self, *inputs: Shape) -> Shape:
        return _feature_map(self, inputs[0])

    def buffers(self, source: Shape) -> int:
        return 2 * source[0]


@dataclass(frozen=True, slots=True)
class Conv(Op):
    channels: int
    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)
    groups: int = 1
    bias: bool = False
    in_place: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        channels, height, width = _feature_map(self, inputs[0])
        if min(self.channels, self.groups, *self.kernel, *self.stride) < 1 or min(self.padding) < 0:
            raise InputError(f"the sizes of {self} must be positive")
        if channels % self.groups or self.channels % self.groups:
            raise InputError(
                f"{self.groups} groups do not divide {channels} and {self.channels} channels"
            )
        height = (height + 2 * self.padding[0] - self.kernel[0]) // self.stride[0] + 1
        width = (width + 2 * self.padding[1] - self.kernel[1]) // self.stride[1] + 1
        if height < 1 or width < 1:
            raise InputError(f"a {self.kernel} kernel does not fit an input of {inputs[0]}")
        return (self.channels, height, width)

    def macs(self, source: Shape, result: Shape) -> int:
        return self._weights(source) * result[1] * result[2]

    def params(self, source: Shape) -> int:
        return self._weights(source) + self.bias * self.channels

    def _weights(self, source: Shape) -> int:
        return self.channels * (source[0] // self.groups) * self.kernel[0] * self.kernel[1]


@dataclass(frozen=True, slots=True)
class BatchNorm(Op):
    eps: float = 1e-5

    def shape(self, *inputs: Shape) -> Shape:
        return _feature_map(self, inputs[0])

    def params(self, source: Shape) -> int:
        return 2 * source[0]

    def buffers(self, source: Shape) -> int:
        return 2 * source[0]


@dataclass(frozen=True, slots=True)
class Activation(Op):
    function: str

    def shape(self, *inputs: Shape) -> Shape:
        if self.function not in ACTIVATIONS:
            raise InputError(f"unknown activation {self.function!r}; use one of {ACTIVATIONS}")
        return inputs[0]


@dataclass(frozen=True, slots=True)
class GlobalPool(Op):
    """The mean of each channel, as a C×1×1 map."""

    in_place: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        return (_feature_map(self, inputs[0])[0], 1, 1)


@dataclass(frozen=True, slots=True)
class Flatten(Op):
    def shape(self, *inputs: Shape) -> Shape:
        channels, height, width = _feature_map(self, inputs[0])
        return (channels * height * width,)


@dataclass(frozen=True, slots=True)
class Dropout(Op):
    rate: float


@dataclass(frozen=True, slots=True)
class Linear(Op):
    features: int
    bias: bool = True
    in_place: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        if len(inputs[0]) != 1 or self.features < 1:
            raise InputError(f"{self} needs a flat input and a positive size, but got {inputs[0]}")
        return (self.features,)

    def macs(self, source: Shape, result: Shape) -> int:
        return source[0] * self.features

    def params(self, source: Shape) -> int:
        return (source[0] + self.bias) * self.features


@dataclass(frozen=True, slots=True)
class Add(Op):
    """A branch (the first input) plus its shortcut."""

    arity: ClassVar[int] = 2

    def shape(self, *inputs: Shape) -> Shape:
        if inputs[0] != inputs[1]:
            raise InputError(f"cannot add shapes {inputs[0]} and {inputs[1]}")
        return inputs[0]


@dataclass(frozen=True, slots=True)
class Multiply(Op):
    """A map (the first input) times a gate of the same shape, or of one value per channel."""

    arity: ClassVar[int] = 2

    def shape(self, *inputs: Shape) -> Shape:
        if inputs[1] not in (inputs[0], (inputs[0][0], 1, 1)):
            raise InputError(f"cannot multiply shapes {inputs[0]} and {inputs[1]}")
        return inputs[0]


# These names are stored in network files.
OPS: dict[str, type[Op]] = {
    op.__name__: op
    for op in (
        Normalize,
        Conv,
        BatchNorm,
        Activation,
        GlobalPool,
        Flatten,
        Dropout,
        Linear,
        Add,
        Multiply,
    )
}
