"""Weights that a smaller network takes from a larger one: its first channels and central taps."""

from collections.abc import Mapping
from math import prod

from torch import Tensor, nn

from search_spaces.graph import ops
from search_spaces.graph.network import Network, Node


def is_subnet(network: Network, parent: Network) -> bool:
    """Says whether each layer with weights has a namesake in the parent, at least as large."""
    namesakes = {node.name: node for node in parent.nodes}
    for node in network.nodes[1:]:
        if node.op.params(network.source_shape(node)):
            whole = namesakes.get(node.name)
            if whole is None or _kind(whole) != _kind(node):
                return False
            extents = zip(_extent(network, node), _extent(parent, whole), strict=True)
            if any(part > all_of_it for part, all_of_it in extents):
                return False
    return True


def _kind(node: Node) -> tuple[object, ...]:
    op = node.op
    return type(op), len(node.shape), getattr(op, "bias", None), getattr(op, "groups", 1) > 1


def _extent(network: Network, node: Node) -> tuple[int, ...]:
    op, source = node.op, network.source_shape(node)
    if isinstance(op, ops.Conv):
        return op.channels, source[0] // op.groups, *op.kernel
    if isinstance(op, ops.Linear):
        return op.features, prod(source)
    return (op.params(source),)


def shared_part(whole: Tensor, like: Tensor) -> Tensor:
    """Returns the part that has the shape of `like`, as a view, so gradients reach the whole."""
    for axis, size in enumerate(like.shape):
        whole = whole.narrow(axis, (whole.shape[axis] - size) // 2 if axis > 1 else 0, size)
    return whole


def inherit(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Copies into the module its part of each weight that has one of its names."""
    own = module.state_dict()
    parts = {key: shared_part(weights[key], own[key]) for key in own.keys() & weights.keys()}
    module.load_state_dict(parts, strict=False)
