"""Adapts a network that was made for large images to small ones."""

from contextlib import suppress
from dataclasses import replace
from math import ceil, log2

from search_spaces.errors import Unbuildable
from search_spaces.graph import ops
from search_spaces.graph.builder import Value
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Op, Pair, Shape
from search_spaces.graph.rewriting import retargeted, rewritten


def halvings(shape: Shape) -> int:
    """Returns how many stride-2 layers, from 1 to 5, leave a last feature map of 4 to 7 pixels."""
    return min(5, max(1, ceil(log2(max(shape[1:]) / 7 + 1e-9))))


def adapted(network: Network, input: Shape) -> Network:
    """Returns the network for another input size.

    At half its own size or less, its first strides are removed and its edges are padded. Papers do
    that by hand for CIFAR, since the later stages would otherwise see a single pixel.
    """
    if 2 * max(input[1:]) > max(network.input[1:]):
        with suppress(Unbuildable):
            return retargeted(network, input, None)
    reductions: list[Pair] = [(1, 1)]
    for node in network.nodes[1:]:
        down, across = reductions[node.inputs[0]]
        stride = node.op.stride if isinstance(node.op, ops.Conv | ops.Pool) else (1, 1)
        reductions.append((down * stride[0], across * stride[1]))
    surplus = max(1, max(map(max, reductions)) >> halvings(input))

    def change(position: int, x: Value) -> Op | None:
        _, op, inputs, _ = network.nodes[position]
        down, across = (
            max(1, after // surplus) // max(1, before // surplus)
            for before, after in zip(reductions[inputs[0]], reductions[position], strict=True)
        )
        match op:
            case ops.Conv(padding=(0, 0)) if op.kernel == network.nodes[inputs[0]].shape[1:]:
                return replace(op, kernel=(x.shape[1], x.shape[2]))  # It acts as a dense layer.
            case ops.Conv(kernel=(height, width), dilation=(rows, columns)):
                padding = (rows * (height - 1) // 2, columns * (width - 1) // 2)
                return replace(op, stride=(down, across), padding=padding)
            case ops.Pool() if (down, across) == (1, 1) and op.stride != (1, 1):
                return None
            case ops.Pool(kernel=(height, width)):
                padding = ((height - 1) // 2, (width - 1) // 2)
                is_even = height % 2 == 0 or width % 2 == 0
                return replace(op, stride=(down, across), padding=padding, ceil=is_even)
            case ops.Pad() if min(*op.rows, *op.columns) >= 0:
                return None
            case ops.AdaptivePool((height, width)):
                return ops.AdaptivePool((min(height, x.shape[1]), min(width, x.shape[2])))
        return op

    return rewritten(network, change, input)
