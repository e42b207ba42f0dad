"""Defines the blocks of ShuffleNet and EffNet."""

from search_spaces.blocks.attention import squeeze_excite
from search_spaces.blocks.layers import (
    activate,
    concat,
    conv_norm,
    depthwise,
    pooling,
    residual_sum,
    split,
)
from search_spaces.graph import ops
from search_spaces.graph.builder import Value, block


@block
def shuffle_v1(
    x: Value, channels: int, stride: int, groups: int, hidden: int, kernel: int = 3
) -> Value:
    """Adds ShuffleNet's block (Zhang et al., 2018).

    A block that widens concatenates its branch with its input, instead of adding them. The first
    layer is grouped only if the input is wider than the paper's 24-channel stem.
    """
    first_groups = groups if x.channels > 24 and x.channels % groups == 0 else 1
    y = conv_norm(x, "reduce", hidden, groups=first_groups, activation="relu")
    y = depthwise(y.apply("shuffle", ops.Shuffle(groups)), "depthwise", kernel, stride)
    if stride == 1 and channels == x.channels:
        return activate(residual_sum(conv_norm(y, "expand", channels, groups=groups), [x]))
    y = conv_norm(y, "expand", channels - x.channels, groups=groups)
    x = x.apply("pool", pooling("average", 3, stride, 1)) if stride > 1 else x
    return activate(concat([y, x]))


@block
def shuffle_v2(x: Value, channels: int, stride: int = 1, kernel: int = 3, se: int = 0) -> Value:
    """Adds ShuffleNetV2's block (Ma et al., 2018).

    Half of the channels pass untouched, unless the shape changes.
    """
    if stride == 1 and channels == x.channels:
        side, y = split(x, 2)
    else:
        y = x
        side = depthwise(x, "side_depthwise", kernel, stride)
        side = conv_norm(side, "side_pointwise", channels // 2, activation="relu")
    y = conv_norm(y, "mix", channels // 2, activation="relu")
    y = depthwise(y, "depthwise", kernel, stride)
    y = conv_norm(y, "pointwise", channels // 2, activation="relu")
    if se:
        y = squeeze_excite(y, "se", se)
    return concat([side, y]).apply("shuffle", ops.Shuffle(2))


@block
def effnet(x: Value, channels: int, stride: int = 2, kernel: int = 3) -> Value:
    """Adds EffNet's block (Freeman et al., 2018).

    Pooling halves the width, and the last layer halves the height.
    """
    x = conv_norm(x, "reduce", max(6, channels // 2), activation="relu")
    x = depthwise(x, "across", (1, kernel), activation="relu")
    if stride > 1:
        x = x.apply("pool", ops.Pool("max", (1, stride), (1, stride), ceil=True))
    x = depthwise(x, "down", (kernel, 1), activation="relu")
    padding = (-x.shape[1] % stride, 0)  # This keeps an odd last row.
    return conv_norm(x, "expand", channels, (stride, 1), (stride, 1), 1, "relu", padding=padding)
