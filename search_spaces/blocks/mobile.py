"""The blocks of the MobileNet and EfficientNet families."""

from typing import NamedTuple

from search_spaces.blocks.layers import (
    conv_norm,
    depthwise,
    round_channels,
    squeeze_excite,
    with_shortcut,
)
from search_spaces.graph.builder import Value, block


class Shaping(NamedTuple):
    """What a mobile block is asked to be."""

    channels: int
    kernel: int = 3
    stride: int = 1
    expansion: int = 1
    se: bool = False
    activation: str = "relu"


def _project(y: Value, x: Value, shaping: Shaping) -> Value:
    if shaping.se:
        y = squeeze_excite(y, "se", round_channels(x.channels / 4))
    return with_shortcut(conv_norm(y, "project", shaping.channels), x)


def _expand(x: Value, shaping: Shaping) -> Value:
    if shaping.expansion == 1:
        return x
    return conv_norm(x, "expand", x.channels * shaping.expansion, activation=shaping.activation)


@block
def depthwise_separable(x: Value, shaping: Shaping) -> Value:
    """Howard et al., 2017, with the linear projection and shortcut of later MobileNets."""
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
    channels, kernel, stride, expansion, se, activation = shaping
    hidden = channels if expansion == 1 else x.channels * expansion
    y = conv_norm(x, "dense", hidden, kernel, stride, activation=activation)
    if expansion > 1:
        return _project(y, x, shaping)
    if se:
        y = squeeze_excite(y, "se", round_channels(x.channels / 4))
    return with_shortcut(y, x)
