"""Builds a network again, with changes."""

from collections.abc import Callable
from dataclasses import replace

from search_spaces.errors import InputError
from search_spaces.graph import ops
from search_spaces.graph.builder import Replay, Value, start
from search_spaces.graph.network import Network, Node
from search_spaces.graph.ops import Op, Shape

# Given a node's position and its new first input, it returns the new operation, or None to
# leave the node out.
Change = Callable[[int, Value], Op | None]


def replayed(network: Network, change: Change | None = None) -> Callable[[Value], Value]:
    """Returns the network as a function from a new network's input to its logits."""

    def replay(x: Value) -> Value:
        builder = Replay(x, network.blocks)
        values = [x]
        for position, node in enumerate(network.nodes[1:], start=1):
            inputs = [values[source] for source in node.inputs]
            op = change(position, inputs[0]) if change else node.op
            values.append(builder.add(node.name, op, inputs) if op else inputs[0])
        keep_auxiliaries(network, values)
        return values[-1]

    return replay


def keep_auxiliaries(network: Network, values: list[Value]) -> None:
    """Attaches the auxiliary classifiers to `values`, the new counterparts of the nodes."""
    for source, head, weight in network.auxiliaries:
        values[source].auxiliary(replayed(head, _classes(head, values[-1].channels)), weight)


def rewritten(network: Network, change: Change, input: Shape | None = None) -> Network:
    """Returns the network with `change` applied to each node, and optionally for another input."""
    return replayed(network, change)(start(input or network.input)).finish()


def spliced(network: Network, splice: Callable[[Replay, Node, list[Value]], Value]) -> Network:
    """Returns a network in which `splice` has put any number of nodes in each node's place.

    Auxiliary classifiers are left out.
    """
    replay = Replay(start(network.input), network.blocks)
    values = [replay.input]
    for node in network.nodes[1:]:
        values.append(splice(replay, node, [values[source] for source in node.inputs]))
    result = values[-1].finish()
    scopes = {node.name.rpartition(".")[0] for node in result.nodes}
    while outer := {scope.rpartition(".")[0] for scope in scopes} - scopes:
        scopes |= outer
    blocks = {scope: kind for scope, kind in result.blocks.items() if scope in scopes}
    return replace(result, blocks=blocks)


def retargeted(network: Network, input: Shape | None, classes: int | None) -> Network:
    """Returns the same layers, for another input size or number of classes."""
    return rewritten(network, _classes(network, classes or network.classes), input)


def _classes(network: Network, classes: int) -> Change:
    if classes != network.classes and network.classifier is None:
        raise InputError(
            f"this network cannot get {classes} classes in place of its {network.classes}: "
            "it does not end in one linear layer or convolution"
        )

    def change(position: int, x: Value) -> Op:
        op = network.nodes[position].op
        return with_channels(op, classes) if position == network.classifier else op

    return change


def with_channels(op: Op, channels: int) -> Op:
    assert isinstance(op, ops.Linear | ops.Conv | ops.Widen)
    if isinstance(op, ops.Linear):
        return replace(op, features=channels)
    return replace(op, channels=channels)


def with_norm_eps(network: Network, eps: float) -> Network:
    """Sets every batch norm's epsilon, since networks published in TensorFlow use a larger one."""
    nodes = (
        node._replace(op=ops.BatchNorm(eps)) if isinstance(node.op, ops.BatchNorm) else node
        for node in network.nodes
    )
    return replace(network, nodes=tuple(nodes))


def as_logits(network: Network) -> Network:
    """Drops a closing softmax or sigmoid.

    The loss needs logits, and the predicted class stays the same.
    """
    op = network.nodes[-1].op
    if not (isinstance(op, ops.Softmax) or op == ops.Activation("sigmoid")):
        return network
    return replace(network, nodes=network.nodes[:-1])
