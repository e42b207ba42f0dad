"""The blocks of DenseNet and SqueezeNet join their paths by concatenation."""

from search_spaces.blocks.layers import concat, conv, conv_norm, norm_relu, pooling
from search_spaces.blocks.plain import Layer
from search_spaces.graph.builder import Value, block


@block
def dense_layer(x: Value, growth: int, bottleneck: int = 4) -> Value:
    """Appends `growth` channels (Huang et al., 2017). A `bottleneck` of 0 leaves the 1×1 out."""
    y = norm_relu(x, "entry")
    if bottleneck:
        y = conv_norm(y, "reduce", bottleneck * growth, activation="relu")
    return concat([x, conv(y, "spatial", growth, 3)])


@block
def transition(x: Value, channels: int, stride: int = 2, ceil: bool = False) -> Value:
    """Compresses the channels and pools the map, as between DenseNet's stages."""
    x = conv(norm_relu(x, "entry"), "compress", channels)
    return x.apply("pool", pooling("average", stride, stride, ceil=ceil)) if stride > 1 else x


@block
def fire(x: Value, squeezed: int, channels: int, layer: Layer = conv_norm) -> Value:
    """Squeezes the channels, and expands them by a 1×1 and a 3×3 layer (Iandola et al., 2016)."""
    x = layer(x, "squeeze", squeezed, activation="relu")
    return concat([layer(x, f"expand{k}", channels // 2, k, activation="relu") for k in (1, 3)])
