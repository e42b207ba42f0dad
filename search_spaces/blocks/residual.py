"""Defines residual blocks, and the highway and fractal alternatives to them."""

from typing import NamedTuple

from search_spaces.blocks.attention import selective_kernel, squeeze_excite
from search_spaces.blocks.layers import (
    activate,
    conv,
    conv_norm,
    dropout,
    halve,
    norm_relu,
    pooling,
    residual_sum,
)
from search_spaces.graph import ops
from search_spaces.graph.builder import Value, block

_CARRY_BIAS = -2.0  # A highway's gates start mostly closed, as Srivastava et al. advise.


class Residual(NamedTuple):
    """Holds the settings of one residual block."""

    channels: int
    stride: int = 1
    se: int = 0  # This is the width inside its squeeze-excite, or 0 for none.
    drop: float = 0.0  # This is the rate of stochastic depth.
    outer: tuple[Value, ...] = ()  # These shortcuts span several blocks, and end at this one.


def _with_squeeze_excite(y: Value, shape: Residual) -> Value:
    return squeeze_excite(y, "se", shape.se) if shape.se else y


def _add_shortcuts(y: Value, shortcut: Value, shape: Residual) -> Value:
    return residual_sum(y, [shortcut, *shape.outer], shape.drop)


def _keeps_shape(x: Value, shape: Residual) -> bool:
    return shape.stride == 1 and shape.channels == x.channels


def _projected(x: Value, shape: Residual, kernel: int = 1) -> Value:
    if _keeps_shape(x, shape):
        return x
    return conv_norm(x, "shortcut", shape.channels, kernel, shape.stride)


def _end_bottleneck(y: Value, x: Value, shape: Residual, shortcut_kernel: int = 1) -> Value:
    """Adds a bottleneck's 1×1 expansion, its shortcut and its last activation."""
    y = _with_squeeze_excite(conv_norm(y, "expand", shape.channels), shape)
    return activate(_add_shortcuts(y, _projected(x, shape, shortcut_kernel), shape))


def _padded(x: Value, channels: int) -> Value:
    return x if channels == x.channels else x.apply("widen", ops.Widen(channels))


def level_shortcut(x: Value, name: str, channels: int, stride: int) -> Value:
    """Returns a projection over one or all stages, for `Residual.outer` (Zhang et al., 2017)."""
    return conv(x, name, channels, stride=stride)


@block
def basic(x: Value, shape: Residual, padded: bool = False) -> Value:
    """Adds ResNet's basic block (He et al., 2016).

    With `padded`, its shortcut has no weights, which is the paper's option A.
    """
    y = conv_norm(x, "conv1", shape.channels, 3, shape.stride, activation="relu")
    y = _with_squeeze_excite(conv_norm(y, "conv2", shape.channels, 3), shape)
    if padded and shape.stride > 1:
        x = x.apply("subsample", pooling("max", 1, shape.stride))
    shortcut = _padded(x, shape.channels) if padded else _projected(x, shape)
    return activate(_add_shortcuts(y, shortcut, shape))


@block
def bottleneck(x: Value, shape: Residual, hidden: int, groups: int = 1) -> Value:
    """Adds a bottleneck with the stride on its 3×3, as in torchvision.

    With `groups` it is ResNeXt's block.
    """
    y = conv_norm(x, "reduce", hidden, activation="relu")
    y = conv_norm(y, "spatial", hidden, 3, shape.stride, groups, "relu")
    return _end_bottleneck(y, x, shape)


@block
def senet_bottleneck(x: Value, shape: Residual, groups: int) -> Value:
    """Adds SENet-154's block.

    It has a narrow first layer, and a 3×3 shortcut where the map is halved.
    """
    y = conv_norm(x, "reduce", shape.channels // 2, activation="relu")
    y = conv_norm(y, "spatial", shape.channels, 3, shape.stride, groups, "relu")
    return _end_bottleneck(y, x, shape, shortcut_kernel=3 if shape.stride > 1 else 1)


@block
def regnet_block(x: Value, shape: Residual, hidden: int, groups: int) -> Value:
    """Adds RegNet's block (Radosavovic et al., 2020).

    It is a ResNeXt block with any squeeze-excite before the last layer.
    """
    shortcut = _projected(x, shape)
    y = conv_norm(x, "reduce", hidden, activation="relu")
    y = conv_norm(y, "spatial", hidden, 3, shape.stride, groups, "relu")
    y = conv_norm(_with_squeeze_excite(y, shape), "expand", shape.channels)
    return activate(_add_shortcuts(y, shortcut, shape))


@block
def selective_bottleneck(
    x: Value, shape: Residual, hidden: int, groups: int, squeezed: int
) -> Value:
    """Adds SKNet's block, a bottleneck around a selective kernel."""
    y = conv_norm(x, "reduce", hidden, activation="relu")
    y = selective_kernel(y, "spatial", hidden, shape.stride, groups, squeezed)
    return _end_bottleneck(y, x, shape)


def _preactivated(x: Value, shape: Residual) -> tuple[Value, Value]:
    """Returns the activated input and the shortcut, which is activated only if it projects."""
    y = norm_relu(x, "entry")
    if _keeps_shape(x, shape):
        return y, x
    return y, conv(y, "shortcut", shape.channels, stride=shape.stride)


def _two_layers(y: Value, shape: Residual, rate: float = 0.0, suffix: str = "") -> Value:
    y = conv_norm(y, f"conv1{suffix}", shape.channels, 3, shape.stride, activation="relu")
    return conv(dropout(y, rate), f"conv2{suffix}", shape.channels, 3)


@block
def preactivation(x: Value, shape: Residual, dropout: float = 0.0) -> Value:
    """Adds a pre-activation block (He et al., 2016b).

    When wide and with `dropout`, it is the block of Wide ResNets (Zagoruyko and Komodakis, 2016).
    """
    y, shortcut = _preactivated(x, shape)
    return _add_shortcuts(
        _with_squeeze_excite(_two_layers(y, shape, dropout), shape), shortcut, shape
    )


@block
def preactivation_bottleneck(x: Value, shape: Residual, hidden: int) -> Value:
    y, shortcut = _preactivated(x, shape)
    y = conv_norm(y, "reduce", hidden, activation="relu")
    y = conv_norm(y, "spatial", hidden, 3, shape.stride, activation="relu")
    return _add_shortcuts(
        _with_squeeze_excite(conv(y, "expand", shape.channels), shape), shortcut, shape
    )


@block
def multi_residual(x: Value, shape: Residual, functions: int = 2) -> Value:
    """Sums several pre-activation branches over one shortcut (Abdi and Nahavandi, 2016)."""
    y, shortcut = _preactivated(x, shape)
    first = _two_layers(y, shape, suffix="_1")
    others = [
        _two_layers(norm_relu(x, f"entry_{number}"), shape, suffix=f"_{number}")
        for number in range(2, functions + 1)
    ]
    return _add_shortcuts(
        _with_squeeze_excite(first.apply("functions", ops.Add(), *others), shape), shortcut, shape
    )


@block
def pyramidal(x: Value, shape: Residual) -> Value:
    """Adds a block that widens a little, and pads its shortcut with zeros (Han et al., 2017)."""
    y = x.apply("norm", ops.BatchNorm())
    y = conv_norm(y, "conv1", shape.channels, 3, shape.stride, activation="relu")
    y = _with_squeeze_excite(conv_norm(y, "conv2", shape.channels, 3), shape)
    x = halve(x, kind="average") if shape.stride > 1 else x
    return _add_shortcuts(y, _padded(x, shape.channels), shape)


@block
def two_streams(x: Value, channels: int, stride: int = 1, activation: str | None = None) -> Value:
    """Adds Targ et al.'s generalised layer, in which only half of the channels have a shortcut.

    One convolution over both halves equals their four convolutions within and between the streams.
    """
    y = conv(x, "conv", channels, 3, stride)
    kept = x.apply("stream", ops.Slice(0, x.channels // 2))
    if stride > 1 or channels != x.channels:
        kept = conv(kept, "shortcut", channels // 2, stride=stride)
    y = residual_sum(y, [_padded(kept, channels)])
    return activate(y.apply("norm", ops.BatchNorm()), activation)


@block
def resnet_in_resnet(x: Value, shape: Residual) -> Value:
    """Adds a basic block made of generalised layers (Targ et al., 2016)."""
    y = two_streams(x, "layer1", shape.channels, shape.stride, "relu")
    y = _with_squeeze_excite(two_streams(y, "layer2", shape.channels), shape)
    return activate(_add_shortcuts(y, _projected(x, shape), shape))


@block
def highway(x: Value, kernel: int = 3) -> Value:
    """Computes H(x)·T(x) + x·(1 - T(x)) (Srivastava et al., 2015). It cannot change the shape."""
    change = conv_norm(x, "transform", x.channels, kernel, activation="relu")
    gate = conv_norm(x, "gate", x.channels, kernel).apply("bias", ops.Affine(offset=_CARRY_BIAS))
    change = change.apply("change", ops.Subtract(), x)
    return residual_sum(change.apply("gated", ops.Multiply(), activate(gate, "sigmoid")), [x])


@block
def fractal(x: Value, channels: int, columns: int, drop: float = 0.15) -> Value:
    """Adds a FractalNet block with local drop-path (Larsson et al., 2017).

    Column n has 2^(n-1) layers.
    """
    ends = [x] * columns
    for row in range(1, 2 ** (columns - 1) + 1):
        # The deepest column has a layer in every row, the next in every other, and so on.
        here = [index for index in range(columns) if row % 2**index == 0]
        names = {index: f"column{columns - index}_{row >> index}" for index in here}
        y, *others = (conv_norm(ends[at], names[at], channels, 3, activation="relu") for at in here)
        if others:
            y = y.apply(f"join{row // 2}", ops.Join(drop), *others)
        ends[: len(here)] = [y] * len(here)
    return ends[0]
