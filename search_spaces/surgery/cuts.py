"""Lists the ways in which a network can be cut, and builds the network that a cut leaves."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape
from search_spaces.scaling.width import CHANNEL_MULTIPLE
from search_spaces.surgery.dependencies import ChannelGroup, DependencyGraph
from search_spaces.surgery.factors import CP, Factoring, chain, factored, fitted, full_ranks
from search_spaces.surgery.layers import Removal, without

# The four constants below were chosen by hand.
# A cut keeps one of these shares of a group's channels, or of a layer's full rank.
_KEPT_SHARES = (0.9, 0.8, 0.7, 0.6, 0.5, 0.42, 0.33, 0.25, 0.18, 0.12, 0.07, 0.03)
_MAX_FACTORED_SHARE = 0.85  # Factors with more of a layer's weights than this save too little.
_MAX_FACTORED_CHANNELS = 2560  # The time to decompose a layer grows with the cube of its channels.
_MAX_CP_NUMBERS = 30_000_000  # Fitting CP holds the product of two factors in memory.


class Cut(NamedTuple):
    """A cut prunes channels, removes layers and factorises others."""

    sizes: Mapping[int, int]  # It gives the units to keep, by the index of their channel group.
    removed: Collection[Removal]
    factorings: Mapping[str, Factoring]  # The keys are layer names.

    def network(self, graph: DependencyGraph, input: Shape | None = None) -> Network:
        return factored(without(graph.resized(self.sizes, input), self.removed), self.factorings)


def smaller_sizes(group: ChannelGroup) -> list[int]:
    return _below(len(group.units), group.step)


def _below(count: int, step: int) -> list[int]:
    """Returns falling multiples of `step` below `count`, and lastly half a step."""
    sizes = {round(count * share / step) * step for share in _KEPT_SHARES} | {
        step,
        max(1, step // 2),
    }
    return sorted((size for size in sizes if 0 < size < count), reverse=True)


def factorings(network: Network, position: int, method: str) -> list[Factoring]:
    """Returns the factorisations that have fewer weights than the layer, by falling rank."""
    node = network.nodes[position]
    source = network.source_shape(node)
    options = []
    full = full_ranks(method, node.op, source[0])
    is_huge = max(source[0], node.shape[0]) > _MAX_FACTORED_CHANNELS
    if not full or is_huge or position == network.classifier:
        return []
    for size in _below(full[0], CHANNEL_MULTIPLE):
        steps = (max(1, round(rank * size / full[0] / CHANNEL_MULTIPLE)) for rank in full[1:])
        factoring = Factoring(method, (size, *(CHANNEL_MULTIPLE * count for count in steps)))
        factoring = fitted(factoring, node.op, source[0])
        shape = source
        weights = 0
        for op in chain(node.op, factoring):
            weights += op.params(shape)
            shape = op.shape(shape)
        is_affordable = method != CP or source[0] * node.shape[0] * size <= _MAX_CP_NUMBERS
        if is_affordable and weights <= _MAX_FACTORED_SHARE * node.op.params(source):
            options.append(factoring)
    return options
