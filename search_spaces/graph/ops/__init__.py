"""Networks are made of these primitives. Each knows its output shape and its costs."""

from search_spaces.graph.ops.base import Input, Op, Pair, Shape
from search_spaces.graph.ops.channels import ChannelPool, Shuffle, Slice, Softmax, Widen
from search_spaces.graph.ops.joins import (
    Add,
    Concat,
    Divide,
    Elementwise,
    Join,
    Maximum,
    Multiply,
    Subtract,
)
from search_spaces.graph.ops.norms import (
    BatchNorm,
    Bias,
    Gain,
    GroupNorm,
    LayerNorm,
    Mask,
    Normalize,
    PerChannel,
    PReLU,
    ResponseNorm,
)
from search_spaces.graph.ops.pointwise import (
    ELU,
    Activation,
    Affine,
    Clamp,
    Dropout,
    DropPath,
    LeakyReLU,
    Power,
)
from search_spaces.graph.ops.spatial import (
    AdaptivePool,
    Flatten,
    GlobalPool,
    Pad,
    Pool,
    Resize,
    SpaceToDepth,
    Unflatten,
)
from search_spaces.graph.ops.weighted import ChannelConv, Conv, Linear

__all__ = [
    "ELU",
    "Activation",
    "AdaptivePool",
    "Add",
    "Affine",
    "BatchNorm",
    "Bias",
    "ChannelConv",
    "ChannelPool",
    "Clamp",
    "Concat",
    "Conv",
    "Divide",
    "DropPath",
    "Dropout",
    "Elementwise",
    "Flatten",
    "Gain",
    "GlobalPool",
    "GroupNorm",
    "Input",
    "Join",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "Mask",
    "Maximum",
    "Multiply",
    "Normalize",
    "Op",
    "PReLU",
    "Pad",
    "Pair",
    "PerChannel",
    "Pool",
    "Power",
    "Resize",
    "ResponseNorm",
    "Shape",
    "Shuffle",
    "Slice",
    "Softmax",
    "SpaceToDepth",
    "Subtract",
    "Unflatten",
    "Widen",
]

# Network files store each primitive under the name of its class.
OPS: dict[str, type[Op]] = {
    name: globals()[name]
    for name in __all__
    if name not in ("Elementwise", "Input", "Op", "Pair", "PerChannel", "Shape")
}
