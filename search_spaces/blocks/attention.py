"""These blocks weigh channels by what the whole image shows."""

from search_spaces.blocks.layers import activate, conv, conv_norm, split
from search_spaces.graph import ops
from search_spaces.graph.builder import Value, block


@block
def squeeze_excite(
    x: Value, squeezed: int, activation: str = "relu", gate: str = "sigmoid"
) -> Value:
    """Scales each channel by a gate computed from all channels' means (Hu et al., 2018)."""
    y = conv(x.apply("pool", ops.GlobalPool()), "squeeze", squeezed, bias=True)
    y = conv(activate(y, activation), "excite", x.channels, bias=True)
    return x.apply("scale", ops.Multiply(), activate(y, gate, "gate"))


@block
def selective_kernel(x: Value, channels: int, stride: int, groups: int, squeezed: int) -> Value:
    """Blends a 3×3 and a dilated 3×3 path by a softmax for each channel (Li et al., 2019)."""
    near = conv_norm(x, "near", channels, 3, stride, groups, "relu")
    far = conv_norm(x, "far", channels, 3, stride, groups, "relu", dilation=2)
    y = near.apply("fuse", ops.Add(), far).apply("pool", ops.GlobalPool())
    y = conv(conv_norm(y, "squeeze", squeezed, activation="relu"), "select", 2 * channels)
    near_share, far_share = split(y.apply("softmax", ops.Softmax(branches=2)), 2, "share")
    near = near.apply("near_part", ops.Multiply(), near_share)
    return near.apply("blend", ops.Add(), far.apply("far_part", ops.Multiply(), far_share))
