"""The layers that a network can do without, and the places where it can take more."""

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
MAX_FITTED_INPUTS = 4608  # to one output of a layer, if least squares is to find its weights

_AFTER_LAYER = (ops.BatchNorm, ops.Activation, ops.LeakyReLU, ops.ELU, ops.PReLU, ops.Clamp)
_KEEPING_CHANNELS = (ops.Pool, ops.GlobalPool, ops.Dropout, ops.Flatten)
_MOBILE_EXPANSION, _DENSE_EXPANSION, _THIN_EXPANSION = 3, 2, 0.6


class Removal(NamedTuple):
    """The node `name` gives way to the earlier value `kept`."""

    kind: str
    name: str
    kept: str
    heir: str | None = None  # the layer whose weights make up for it
    layer: str | None = None  # the plain one that goes


def is_dense(op: ops.Op) -> bool:
    return isinstance(op, ops.Linear) or (isinstance(op, ops.Conv) and op.groups == 1)


def removals(network: Network) -> list[Removal]:
    """Residual branches, gates such as squeeze-excite, and layers between two others."""
    nodes, readers = network.nodes, network.readers()
    ancestors = [0]  # for each node, a bit for every layer with a kernel that feeds it
    found, widest = [], dict[str, int]()  # the most channels that an heir may come to read
    for position, (name, op, inputs, shape) in enumerate(nodes[1:], start=1):
        ancestors.append(isinstance(op, ops.Conv | ops.Linear) << position)
        for source in inputs:
            ancestors[position] |= ancestors[source]
        if isinstance(op, ops.Add | ops.Multiply) and len(inputs) == 2:
            kept, lost = sorted(inputs, key=lambda source: ancestors[source].bit_count())
            if nodes[kept].shape != shape or not ancestors[lost] & ~ancestors[kept]:
                continue
            if isinstance(op, ops.Add):
                found.append(Removal(BRANCH, name, nodes[kept].name))
            elif nodes[lost].shape == (shape[0], 1, 1):
                after = [nodes[at] for at in readers[position]]
                if len(after) == 1 and is_dense(after[0].op):
                    found.append(Removal(GATE, name, nodes[kept].name, after[0].name))
                elif isinstance(nodes[kept].op, ops.BatchNorm) and len(readers[kept]) == 2:
                    found.append(Removal(GATE, name, nodes[kept].name, nodes[kept].name))
        elif is_dense(op) and nodes[inputs[0]].shape[1:] == shape[1:]:
            end = _last_of(network, readers, position, _AFTER_LAYER)
            last = _last_of(network, readers, end, _KEEPING_CHANNELS)
            if len(readers[last]) == 1 and is_dense((heir := nodes[readers[last][0]]).op):
                taps = prod(getattr(heir.op, "kernel", ())) * nodes[last].shape[0] // shape[0]
                channels = max(widest.get(name, 0), (kept_node := nodes[inputs[0]]).shape[0])
                if taps * channels <= MAX_FITTED_INPUTS:
                    widest[heir.name] = channels
                    found.append(Removal(PLAIN, nodes[end].name, kept_node.name, heir.name, name))
    return found


def _last_of(
    network: Network, readers: list[list[int]], position: int, kinds: tuple[type, ...]
) -> int:
    """The end of the unbranched chain of such nodes that follows this one."""
    while len(after := readers[position]) == 1 and isinstance(network.nodes[after[0]].op, kinds):
        position = after[0]
    return position


def without(network: Network, removed: Collection[Removal]) -> Network:
    if not removed:
        return network
    kept, values = {one.name: one.kept for one in removed}, dict[str, Value]()

    def splice(replay: Replay, node: Node, inputs: list[Value]) -> Value:
        if node.name in kept:
            values[node.name] = values.get(kept[node.name], replay.input)
        else:
            values[node.name] = replay.add(node.name, node.op, inputs)
        return values[node.name]

    return spliced(network, splice)


def stage_ends(network: Network) -> list[int]:
    """For each size of map, the node that best marks its end: all later ones hang on it alone."""
    nodes, last_reader, reach = network.nodes, network.last_readers(), 0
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


def _shared_scopes(one: Node, other: Node) -> list[str]:
    pairs = zip(one.name.split(".")[:-1], other.name.split(".")[:-1], strict=False)
    return [scope for scope, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]


def with_block(network: Network, position: int, thin: bool) -> tuple[Network, str]:
    """A new residual block after this node, and its scope. It is depthwise if the network is."""
    nodes = network.nodes
    is_mobile = any(
        isinstance(node.op, ops.Conv) and node.op.is_depthwise(network.source_shape(node))
        for node in nodes[1:]
    )
    outer = "".join(f"{one}." for one in _shared_scopes(nodes[position], nodes[position + 1]))
    scopes = (f"{outer}grown{number}" for number in count(1))
    scope = next(
        one for one in scopes if not any(f"{n.name}.".startswith(f"{one}.") for n in nodes)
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
