"""Finds the layers that a network can do without, and the places where it can take more."""

from collections.abc import Collection
from itertools import count, takewhile
from math import prod
from typing import NamedTuple

from search_spaces.blocks.mobile import Shaping, fused, inverted_residual
from search_spaces.graph import ops
from search_spaces.graph.builder import Replay, Value
from search_spaces.graph.network import Network, Node
from search_spaces.graph.rewriting import spliced

BRANCH, GATE, PLAIN = "branch", "gate", "plain"
# Least squares refits only layers with at most this many inputs to an output. The limit, that of a
# 3×3 kernel on 512 channels, was chosen by hand to bound the time.
MAX_FITTED_INPUTS = 4608

_AFTER_LAYER = (ops.BatchNorm, ops.Activation, ops.LeakyReLU, ops.ELU, ops.PReLU, ops.Clamp)
_KEEPING_CHANNELS = (ops.Pool, ops.GlobalPool, ops.Dropout, ops.Flatten)
# The expansion ratios of the blocks that growing adds were chosen by hand.
_MOBILE_EXPANSION = 3
_DENSE_EXPANSION = 2
_THIN_EXPANSION = 0.6


class Removal(NamedTuple):
    """A removal replaces the node `name` with the earlier value `kept`."""

    kind: str
    name: str
    kept: str
    heir: str | None = None  # This layer's weights are refitted to make up for the removal.
    layer: str | None = None  # For a plain removal, this is the layer that goes.


def is_dense(op: ops.Op) -> bool:
    return isinstance(op, ops.Linear) or (isinstance(op, ops.Conv) and op.groups == 1)


def removals(network: Network) -> list[Removal]:
    """Returns the residual branches, gates and layers between two others that can be removed."""
    nodes = network.nodes
    readers = network.readers()
    ancestors = [0]  # Each node has a bit set for every weighted layer that feeds it.
    options = []
    widest: dict[str, int] = {}  # It holds the most channels that each consumer may come to read.
    for position, (name, op, inputs, shape) in enumerate(nodes[1:], start=1):
        ancestors.append(1 << position if isinstance(op, ops.Conv | ops.Linear) else 0)
        for source in inputs:
            ancestors[position] |= ancestors[source]
        if isinstance(op, ops.Add | ops.Multiply) and len(inputs) == 2:
            kept, lost = sorted(inputs, key=lambda source: ancestors[source].bit_count())
            if nodes[kept].shape != shape or not ancestors[lost] & ~ancestors[kept]:
                continue
            if isinstance(op, ops.Add):
                options.append(Removal(BRANCH, name, nodes[kept].name))
            elif nodes[lost].shape == (shape[0], 1, 1):
                after = [nodes[at] for at in readers[position]]
                if len(after) == 1 and is_dense(after[0].op):
                    options.append(Removal(GATE, name, nodes[kept].name, after[0].name))
                elif isinstance(nodes[kept].op, ops.BatchNorm) and len(readers[kept]) == 2:
                    options.append(Removal(GATE, name, nodes[kept].name, nodes[kept].name))
        elif is_dense(op) and nodes[inputs[0]].shape[1:] == shape[1:]:
            end = _last_of(network, readers, position, _AFTER_LAYER)
            last = _last_of(network, readers, end, _KEEPING_CHANNELS)
            if len(readers[last]) == 1 and is_dense(nodes[readers[last][0]].op):
                consumer = nodes[readers[last][0]]
                kept_node = nodes[inputs[0]]
                taps = prod(getattr(consumer.op, "kernel", ())) * nodes[last].shape[0] // shape[0]
                channels = max(widest.get(name, 0), kept_node.shape[0])
                if taps * channels <= MAX_FITTED_INPUTS:
                    widest[consumer.name] = channels
                    options.append(
                        Removal(PLAIN, nodes[end].name, kept_node.name, consumer.name, name)
                    )
    return options


def _last_of(
    network: Network, readers: list[list[int]], position: int, kinds: tuple[type, ...]
) -> int:
    """Returns the end of the unbranched chain of nodes of these kinds that follows a node."""
    while len(readers[position]) == 1:
        (reader,) = readers[position]
        if not isinstance(network.nodes[reader].op, kinds):
            break
        position = reader
    return position


def without(network: Network, removed: Collection[Removal]) -> Network:
    if not removed:
        return network
    kept = {removal.name: removal.kept for removal in removed}
    values: dict[str, Value] = {}

    def splice(replay: Replay, node: Node, inputs: list[Value]) -> Value:
        if node.name in kept:
            values[node.name] = values.get(kept[node.name], replay.input)
        else:
            values[node.name] = replay.add(node.name, node.op, inputs)
        return values[node.name]

    return spliced(network, splice)


def stage_ends(network: Network) -> list[int]:
    """Returns the node that best ends each size of feature map.

    All later nodes depend on the earlier ones through it alone.
    """
    nodes = network.nodes
    last_reader = network.last_readers()
    reach = 0  # This is the last position that reads any of the nodes so far.
    best: dict[ops.Shape, tuple[int, int]] = {}
    has_kernel = False
    for position, node in enumerate(nodes[:-1]):
        has_kernel |= isinstance(node.op, ops.Conv)
        is_feature = has_kernel and position < (network.classifier or len(nodes))
        if is_feature and reach <= position and prod(node.shape[1:]) > 1:
            rank = (-len(_shared_scopes(node, nodes[position + 1])), position)
            best[node.shape[1:]] = max(rank, best.get(node.shape[1:], rank))
        reach = max(reach, last_reader[position])
    return sorted(position for _, position in best.values())


def _shared_scopes(node: Node, other: Node) -> list[str]:
    pairs = zip(node.name.split(".")[:-1], other.name.split(".")[:-1], strict=False)
    return [scope for scope, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]


def with_block(network: Network, position: int, thin: bool) -> tuple[Network, str]:
    """Returns the network with a new residual block after a node, and the block's scope.

    The block is depthwise if the network is.
    """
    nodes = network.nodes
    is_mobile = any(
        isinstance(node.op, ops.Conv) and node.op.is_depthwise(network.source_shape(node))
        for node in nodes[1:]
    )
    outer = "".join(f"{name}." for name in _shared_scopes(nodes[position], nodes[position + 1]))
    scopes = (f"{outer}grown{number}" for number in count(1))
    scope = next(
        name
        for name in scopes
        if not any(f"{other.name}.".startswith(f"{name}.") for other in nodes)
    )

    def splice(replay: Replay, node: Node, inputs: list[Value]) -> Value:
        x = replay.add(node.name, node.op, inputs)
        if node is not nodes[position]:
            return x
        role = replay.enter(scope)
        if thin or is_mobile:
            expansion = _THIN_EXPANSION if thin else _MOBILE_EXPANSION
            return inverted_residual(x, role, Shaping(x.channels, expansion=expansion))
        return fused(x, role, Shaping(x.channels, expansion=_DENSE_EXPANSION))

    return spliced(network, splice), scope
