"""Defines the blocks of the MobileNet and EfficientNet families."""

from typing import NamedTuple

from search_spaces.blocks.attention import squeeze_excite
from search_spaces.blocks.layers import conv_norm, depthwise, with_shortcut
from search_spaces.graph.builder import Value, block


class Shaping(NamedTuple):
    """Holds the settings of one mobile block."""

    channels: int
    kernel: int = 3
    stride: int = 1
    expansion: float = 1
    se: int = 0  # This is the width inside its squeeze-excite, or 0 for none.
    activation: str = "relu"
    se_functions: tuple[str, str] = ("relu", "hardsigmoid")  # The second function is the gate.
    drop: float = 0.0  # This is the rate of stochastic depth.


def _with_squeeze_excite(y: Value, shaping: Shaping) -> Value:
    return squeeze_excite(y, "se", shaping.se, *shaping.se_functions) if shaping.se else y


def _project(y: Value, x: Value, shaping: Shaping) -> Value:
    y = conv_norm(_with_squeeze_excite(y, shaping), "project", shaping.channels)
    return with_shortcut(y, x, shaping.drop) if shaping.stride == 1 else y


def _expand(x: Value, shaping: Shaping) -> Value:
    if shaping.expansion == 1:
        return x
    hidden = round(x.channels * shaping.expansion)
    return conv_norm(x, "expand", hidden, activation=shaping.activation)


@block
def depthwise_pointwise(x: Value, channels: int, stride: int = 1) -> Value:
    """Adds MobileNetV1's block (Howard et al., 2017)."""
    x = depthwise(x, "depthwise", 3, stride, "relu6")
    return conv_norm(x, "pointwise", channels, activation="relu6")


@block
def depthwise_separable(x: Value, shaping: Shaping) -> Value:
    """Adds MobileNetV1's block, with the linear projection and shortcut of later MobileNets."""
    y = depthwise(x, "depthwise", shaping.kernel, shaping.stride, shaping.activation)
    return _project(y, x, shaping)


@block
def inverted_residual(x: Value, shaping: Shaping) -> Value:
    """Adds MobileNetV2's block, also known as MBConv (Sandler et al., 2018)."""
    y = _expand(x, shaping)
    y = depthwise(y, "depthwise", shaping.kernel, shaping.stride, shaping.activation)
    return _project(y, x, shaping)


@block
def extra_depthwise(x: Value, shaping: Shaping) -> Value:
    """Adds MobileNetV4's ExtraDW block (Qin et al., 2024).

    It has a linear depthwise layer before the expansion.
    """
    y = _expand(depthwise(x, "mix", shaping.kernel), shaping)
    y = depthwise(y, "depthwise", shaping.kernel, shaping.stride, shaping.activation)
    return _project(y, x, shaping)


@block
def fused(x: Value, shaping: Shaping) -> Value:
    """Adds a Fused-MBConv (Tan and Le, 2021). Without expansion it is one dense convolution."""
    channels, kernel, stride, expansion, *_ = shaping
    hidden = channels if expansion == 1 else round(x.channels * expansion)
    y = conv_norm(x, "dense", hidden, kernel, stride, activation=shaping.activation)
    if expansion > 1:
        return _project(y, x, shaping)
    return with_shortcut(_with_squeeze_excite(y, shaping), x, shaping.drop)
