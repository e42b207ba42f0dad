"""Convolutions and linear layers are the only primitives that count towards MACs."""

from dataclasses import dataclass
from typing import ClassVar

from search_spaces.errors import InputError, Unbuildable
from search_spaces.graph.ops.base import Op, Pair, Shape, feature_map


@dataclass(frozen=True, slots=True)
class Conv(Op):
    channels: int
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    groups: int = 1
    bias: bool = False
    dilation: Pair = (1, 1)
    in_place: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        channels, height, width = feature_map(self, inputs[0])
        kernel, stride, padding, dilation = self.kernel, self.stride, self.padding, self.dilation
        if min(self.channels, self.groups, *kernel, *stride, *dilation) < 1 or min(padding) < 0:
            raise Unbuildable(f"the sizes of {self} must be positive")
        if channels % self.groups or self.channels % self.groups:
            raise Unbuildable(
                f"{self.groups} groups do not divide {channels} and {self.channels} channels"
            )
        height = (height + 2 * padding[0] - dilation[0] * (kernel[0] - 1) - 1) // stride[0] + 1
        width = (width + 2 * padding[1] - dilation[1] * (kernel[1] - 1) - 1) // stride[1] + 1
        if height < 1 or width < 1:
            raise Unbuildable(f"a {kernel} kernel does not fit an input of {inputs[0]}")
        return (self.channels, height, width)

    def macs(self, source: Shape, result: Shape) -> int:
        return self._weights(source) * result[1] * result[2]

    def params(self, source: Shape) -> int:
        return self._weights(source) + (self.channels if self.bias else 0)

    def is_depthwise(self, source: Shape) -> bool:
        return self.groups == source[0] > 1

    def _weights(self, source: Shape) -> int:
        return self.channels * (source[0] // self.groups) * self.kernel[0] * self.kernel[1]


@dataclass(frozen=True, slots=True)
class ChannelConv(Op):
    """Slides one filter along the channels of a C×1×1 map, as in ECA-Net."""

    kernel: int
    bias: bool = False
    in_place: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        if inputs[0][1:] != (1, 1) or self.kernel < 1 or self.kernel % 2 == 0:
            raise InputError(f"{self} needs an odd kernel and a C×1×1 input, not {inputs[0]}")
        return inputs[0]

    def macs(self, source: Shape, result: Shape) -> int:
        return source[0] * self.kernel

    def params(self, source: Shape) -> int:
        return self.kernel + int(self.bias)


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
        return (source[0] + int(self.bias)) * self.features
