"""The blocks of the MobileNet and EfficientNet families."""

from typing import NamedTuple

from search_spaces.blocks.attention import squeeze_excite
from search_spaces.blocks.layers import conv_norm, depthwise, with_shortcut
from search_spaces.graph.builder import Value, block


class Shaping(NamedTuple):
    """What a mobile block is asked to be."""

    channels: int
    kernel: int = 3
    stride: int = 1
    expansion: float = 1
    se: int = 0  # squeeze-excite's inner channels, if it has one
    activation: str = "relu"
    se_functions: tuple[str, str] = ("relu", "hardsigmoid")  # inside, and as the gate
    drop: float = 0.0  # stochastic depth


def _excited(y: Value, shaping: Shaping) -> Value:
    return squeeze_excite(y, "se", shaping.se, *shaping.se_functions) if shaping.se else y


def _project(y: Value, x: Value, shaping: Shaping) -> Value:
    y = conv_norm(_excited(y, shaping), "project", shaping.channels)
    return with_shortcut(y, x, shaping.drop) if shaping.stride == 1 else y


def _expand(x: Value, shaping: Shaping) -> Value:
    if shaping.expansion == 1:
        return x
    hidden = round(x.channels * shaping.expansion)
    return conv_norm(x, "expand", hidden, activation=shaping.activation)


@block
def depthwise_pointwise(x: Value, channels: int, stride: int = 1) -> Value:
    """Howard et al., 2017."""
    x = depthwise(x, "depthwise", 3, stride, "relu6")
    return conv_norm(x, "pointwise", channels, activation="relu6")


@block
def depthwise_separable(x: Value, shaping: Shaping) -> Value:
    """MobileNet's block, with the linear projection and shortcut of later MobileNets."""
    y = depthwise(x, "depthwise", shaping.kernel, shaping.stride, shaping.activation)
    return _project(y, x, shaping)


@block
def inverted_residual(x: Value, shaping: Shaping) -> Value:
    """Sandler et al., 2018."""
    y = _expand(x, shaping)
    y = depthwise(y, "depthwise", shaping.kernel, shaping.stride, shaping.activation)
    return _project(y, x, shaping)


@block
def extra_depthwise(x: Value, shaping: Shaping) -> Value:
    """MobileNetV4's ExtraDW (Qin et al., 2024): a linear depthwise layer before the expansion."""
    y = _expand(depthwise(x, "mix", shaping.kernel), shaping)
    y = depthwise(y, "depthwise", shaping.kernel, shaping.stride, shaping.activation)
    return _project(y, x, shaping)


@block
def fused(x: Value, shaping: Shaping) -> Value:
    """Fused-MBConv (Tan and Le, 2021). Without expansion it is one dense convolution."""
    channels, kernel, stride, expansion, *_ = shaping
    hidden = channels if expansion == 1 else round(x.channels * expansion)
    y = conv_norm(x, "dense", hidden, kernel, stride, activation=shaping.activation)
    if expansion > 1:
        return _project(y, x, shaping)
    return with_shortcut(_excited(y, shaping), x, shaping.drop)
