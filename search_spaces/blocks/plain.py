"""Defines mlpconv and maxout layers. A plain stack of convolutions needs only `layers`."""

from collections.abc import Callable, Sequence

from search_spaces.blocks.layers import conv_norm, split
from search_spaces.graph import ops
from search_spaces.graph.builder import Value, block

Layer = Callable[..., Value]  # It is either `conv_norm` or `conv_bias`.


@block
def mlpconv(
    x: Value, widths: Sequence[int], kernel: int, stride: int = 1, layer: Layer = conv_norm
) -> Value:
    """Adds a convolution, and then further layers on each pixel (Lin et al., 2014)."""
    x = layer(x, "spatial", widths[0], kernel, stride, activation="relu")
    for number, channels in enumerate(widths[1:], start=1):
        x = layer(x, f"mix{number}", channels, activation="relu")
    return x


@block
def maxout(
    x: Value, channels: int, kernel: int, stride: int = 1, layer: Layer = conv_norm
) -> Value:
    """Takes the larger of two linear maps in place of an activation (Goodfellow et al., 2013)."""
    first, second = split(layer(x, "pieces", 2 * channels, kernel, stride), 2, "piece")
    return first.apply("larger", ops.Maximum(), second)
