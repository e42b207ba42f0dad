"""Predicting the size of a file that is made from an ONNX model, from the graph alone."""

from math import prod
from typing import NamedTuple

from evaluators.runtimes.base import INT8, metadata_allowance
from evaluators.runtimes.folding import LAYERS, Folding, Level
from evaluators.runtimes.grids import is_rectifier
from search_spaces.graph import ops
from search_spaces.graph.costs import Costs, costs, live_activations
from search_spaces.graph.network import Network, Node


class Overheads(NamedTuple):
    """The bytes that a format takes for each part of a graph, beside the numbers in it."""

    file: int
    layer: int  # a convolution or linear layer, with the headers of its weights
    window: int  # the sizes of a pool's window
    step: int  # any other ONNX node
    constant: int
    result: int  # what any node's result takes, with its rounding in int8


# These count the ONNX nodes and the constants of each operation that is not one plain node.
_PARTS: dict[type[ops.Op] | str, tuple[int, int]] = {
    **dict.fromkeys((ops.Gain, ops.Bias, ops.PReLU, ops.Mask, ops.Power, ops.Unflatten), (1, 1)),
    **dict.fromkeys((ops.Clamp, "relu6"), (1, 2)),
    **dict.fromkeys((ops.Normalize, ops.Affine, ops.AdaptivePool, ops.Widen, ops.Join), (2, 2)),
    **dict.fromkeys((ops.Pad, ops.Slice, ops.ChannelPool), (3, 3)),
    **dict.fromkeys((ops.Shuffle, ops.Softmax, "hardsigmoid"), (4, 3)),
    **dict.fromkeys((ops.SpaceToDepth, ops.LayerNorm, ops.ChannelConv, "gelu"), (7, 4)),
    **dict.fromkeys((ops.GroupNorm, ops.ResponseNorm, ops.Resize, "gelu_tanh"), (12, 6)),
    **dict.fromkeys((ops.LeakyReLU, ops.ELU, "silu"), (2, 1)),
    ops.BatchNorm: (2, 4),
}
_CHANNEL_BYTES = 12  # An int8 filter has a scale, and an int32 bias with its own scale.


def onnx_costs(network: Network, precision: str, overheads: Overheads) -> Costs:
    is_int8 = precision == INT8
    folded = Folding(network, Level.INT8 if is_int8 else Level.BASIC).network
    size = overheads.file + metadata_allowance(network)
    # In int8, rounding does a rectifier's work, unless the grid is shared with other values.
    may_share = any(type(node.op) in (ops.Concat, ops.Maximum, ops.Pad) for node in folded.nodes)
    readers = folded.readers() if is_int8 else []
    widths = set()
    for node in folded.nodes[1:]:
        op, source = node.op, folded.source_shape(node)
        if isinstance(op, LAYERS):
            size += overheads.layer + len(node.name.encode())
            if is_int8:
                size += op.params(source) + (_CHANNEL_BYTES - 1) * node.shape[0]
                widths.add(node.shape[0])
            else:
                size += 4 * op.params(source)
        elif is_int8 and is_rectifier(op) and len(readers[node.inputs[0]]) == 1 and not may_share:
            continue
        else:
            size += _node_bytes(node, source, overheads)
        size += overheads.result
    size += sum(overheads.constant + width for width in widths)  # for the filters' zero points
    plain = costs(network)
    memory = max(live_activations(folded)) if is_int8 else plain.peak_memory_bytes
    return plain._replace(weight_bytes=size, peak_memory_bytes=memory)


def _node_bytes(node: Node, source: ops.Shape, overheads: Overheads) -> int:
    op = node.op
    steps, constants = _PARTS.get(op.function if type(op) is ops.Activation else type(op), (1, 0))
    steps += len(node.inputs) - 1
    numbers = op.params(source) + op.buffers(source) + constants
    windows = isinstance(op, ops.Pool | ops.AdaptivePool)
    if isinstance(op, ops.AdaptivePool):
        numbers += source[1] * node.shape[1] + source[2] * node.shape[2]
    elif isinstance(op, ops.GroupNorm):
        numbers += 2 * op.groups
    elif isinstance(op, ops.Pool) and op.ceil and op.counts_padding:
        steps, constants, numbers = 2, 1, prod(node.shape[1:])
    headers = steps * overheads.step + constants * overheads.constant + windows * overheads.window
    return headers + 4 * numbers
