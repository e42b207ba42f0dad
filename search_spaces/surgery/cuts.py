"""The cuts that a network offers, and the network that a set of them leaves."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape
from search_spaces.scaling.width import QUICK_MULTIPLE
from search_spaces.surgery.dependencies import ChannelGroup, DependencyGraph
from search_spaces.surgery.factors import CP, Factoring, chain, factored, fitted, full_ranks
from search_spaces.surgery.layers import Removal, without

_SHARES = (0.9, 0.8, 0.7, 0.6, 0.5, 0.42, 0.33, 0.25, 0.18, 0.12, 0.07, 0.03)  # that may be kept
_WORTH_FACTORING = 0.85  # of a layer's weights, at most
_MAX_FACTORED_CHANNELS = 2560  # on either side of a layer: the time grows with their cube
_MAX_CP_NUMBERS = 30_000_000  # in the product of two factors, which fitting them forms


class Cut(NamedTuple):
    sizes: Mapping[int, int]  # units, by the number of their bundle
    removed: Collection[Removal]
    factorings: Mapping[str, Factoring]  # by layer

    def network(self, ties: DependencyGraph, input: Shape | None = None) -> Network:
        return factored(without(ties.resized(self.sizes, input), self.removed), self.factorings)


def smaller_sizes(bundle: ChannelGroup) -> list[int]:
    return _below(len(bundle.units), bundle.step)


def _below(count: int, step: int) -> list[int]:
    """Falling multiples of `step`, and last half a step."""
    sizes = {round(count * share / step) * step for share in _SHARES} | {step, max(1, step // 2)}
    return sorted((size for size in sizes if 0 < size < count), reverse=True)


def factorings(network: Network, position: int, method: str) -> list[Factoring]:
    """Those with fewer weights than the layer has, by falling rank."""
    node = network.nodes[position]
    source, found = network.source_shape(node), []
    full = full_ranks(method, node.op, source[0])
    is_huge = max(source[0], node.shape[0]) > _MAX_FACTORED_CHANNELS
    if not full or is_huge or position == network.classifier:
        return []
    for size in _below(full[0], QUICK_MULTIPLE):
        steps = (max(1, round(rank * size / full[0] / QUICK_MULTIPLE)) for rank in full[1:])
        factoring = Factoring(method, (size, *(QUICK_MULTIPLE * count for count in steps)))
        factoring, shape, weights = fitted(factoring, node.op, source[0]), source, 0
        for op in chain(node.op, factoring):
            shape, weights = op.shape(shape), weights + op.params(shape)
        is_affordable = method != CP or source[0] * node.shape[0] * size <= _MAX_CP_NUMBERS
        if is_affordable and weights <= _WORTH_FACTORING * node.op.params(source):
            found.append(factoring)
    return found
