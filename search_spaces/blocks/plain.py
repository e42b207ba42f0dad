"""Network-in-Network's layers. A plain stack needs nothing beyond `layers`."""

from collections.abc import Callable, Sequence

from search_spaces.blocks.layers import conv_norm, split
from search_spaces.graph import ops
from search_spaces.graph.builder import Value, block

Layer = Callable[..., Value]  # `conv_norm` or `conv_bias`


@block
def mlpconv(
    x: Value, widths: Sequence[int], kernel: int, stride: int = 1, layer: Layer = conv_norm
) -> Value:
    """Lin et al., 2014: a convolution, then further layers on each pixel."""
    x = layer(x, "spatial", widths[0], kernel, stride, activation="relu")
    for number, channels in enumerate(widths[1:], start=1):
        x = layer(x, f"mix{number}", channels, activation="relu")
    return x


@block
def maxout(
    x: Value, channels: int, kernel: int, stride: int = 1, layer: Layer = conv_norm
) -> Value:
    """Goodfellow et al., 2013: the larger of two linear maps, in place of an activation."""
    first, second = split(layer(x, "pieces", 2 * channels, kernel, stride), 2, "piece")
    return first.apply("larger", ops.Maximum(), second)
