"""Finds the channels that can only be pruned together.

A unit is a set of channels, all over the network, that can only be removed or copied as one: the
terms of a sum, say, or both sides of a depthwise layer. A channel group holds the units that lie
in the same places, so that the graph depends only on how many units each group has.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from math import gcd
from typing import NamedTuple

from search_spaces.graph import ops
from search_spaces.graph.builder import Value
from search_spaces.graph.network import Network, Node
from search_spaces.graph.ops import Op, Shape
from search_spaces.graph.rewriting import rewritten, with_channels
from search_spaces.scaling.width import CHANNEL_MULTIPLE, keeps_group_width, with_same_group_width

_PINNED = 0  # All channels that must stay as they are belong to this unit.
# Each of their outputs depends on other channels, with no weights that could make up for a loss.
_MIXING = (ops.LayerNorm, ops.GroupNorm, ops.ResponseNorm, ops.ChannelConv, ops.ChannelPool)


class ChannelGroup(NamedTuple):
    units: list[int]
    positions: list[int]  # These nodes hold the units' channels.
    step: int  # Multiples of this many units make a width that runs fast.


def is_reader(network: Network, node: Node) -> bool:
    """Returns whether a layer sums over prunable channels, as a depthwise layer does not."""
    if isinstance(node.op, ops.Conv):
        return node.op.groups == 1 or not keeps_group_width(node.op, network.source_shape(node))
    return isinstance(node.op, ops.Linear)


class DependencyGraph:
    """With `exact`, no output changes when a unit that nothing reads is removed, or one is copied.

    Otherwise the channels under ECA and spatial attention are free too. Those gates then shift a
    little, which refitting and training make up for.
    """

    def __init__(self, network: Network, exact: bool = False) -> None:
        self.network = network
        self._gates = set() if exact else _mixing_gates(network)
        self._parents = [_PINNED]
        self.units = [[_PINNED] * network.input[0]]  # It gives each node's unit per channel.
        for node in network.nodes[1:]:
            self.units.append(self._follow(node))
        self._tie([_PINNED, *self.units[-1]])
        self.units = [[*map(self._root, units)] for units in self.units]

        # A slice's start moves with the channels before it, so those count as a place too.
        places = dict(enumerate(self.units))
        for position, (_, op, inputs, _) in enumerate(network.nodes):
            if isinstance(op, ops.Slice):
                places[-position] = self.units[inputs[0]][: op.start]
        footprints = defaultdict(list)
        for place, units in places.items():
            for unit, channels in Counter(units).items():
                footprints[unit].append((place, channels))
        alike = defaultdict(list)
        for unit in sorted(footprints.keys() - {_PINNED}):
            alike[tuple(footprints[unit])].append(unit)
        self.bundles: list[ChannelGroup] = []
        self._shares: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for number, (footprint, units) in enumerate(alike.items()):
            step = CHANNEL_MULTIPLE // gcd(
                CHANNEL_MULTIPLE, *(channels for _, channels in footprint)
            )
            self.bundles.append(ChannelGroup(units, [at for at, _ in footprint if at > 0], step))
            for place, channels in footprint:
                self._shares[place].append((number, channels))

    def resized(self, sizes: Mapping[int, int], input: Shape | None = None) -> Network:
        """Returns the network with `sizes[index]` units in the channel group of each index."""
        nodes = self.network.nodes

        def added(place: int) -> int:
            return sum(
                channels * (sizes[number] - len(self.bundles[number].units))
                for number, channels in self._shares[place]
                if number in sizes
            )

        def change(position: int, x: Value) -> Op:
            node = nodes[position]
            op = node.op
            more = added(position)
            if isinstance(op, ops.Slice):
                return ops.Slice(op.start + added(-position), op.stop + added(-position) + more)
            if not more:
                return op
            if isinstance(op, ops.Conv) and not is_reader(self.network, node):
                return with_same_group_width(op, self.network.source_shape(node), x)
            if isinstance(op, ops.Conv | ops.Linear | ops.Widen):
                return with_channels(op, node.shape[0] + more)
            return op

        return rewritten(replace(self.network, auxiliaries=()), change, input)

    def origins(self, position: int, copies: Mapping[int, int]) -> list[int]:
        """Returns the old channel behind each new one, when units occur as often as in `copies`."""
        units = self.units[position]
        origins = []
        for unit, run in groupby(range(len(units)), units.__getitem__):
            origins += [*run] * copies.get(unit, 1)
        return origins

    def _follow(self, node: Node) -> list[int]:
        op = node.op
        channels = node.shape[0]
        inputs = [self.units[source] for source in node.inputs]
        first = inputs[0]
        match op:
            case ops.Conv(groups=groups) if not is_reader(self.network, node):
                parts = _split(first, groups)
                for part in parts:
                    self._tie(part)
                return [part[0] for part in parts for _ in range(channels // groups)]
            case ops.Conv(groups=groups):
                self._align(_split(first, groups))
                return self._fresh(channels // groups) * groups
            case ops.Linear():
                return self._fresh(channels)
            case ops.Concat():
                return [unit for units in inputs for unit in units]
            case ops.Slice(start, stop):
                return first[start:stop]
            case ops.Widen():
                return first + self._fresh(channels - len(first))
            case ops.Shuffle(groups):
                parts = _split(first, groups)
                self._align(parts)
                return [unit for column in zip(*parts, strict=True) for unit in column]
            case ops.Softmax(branches) if branches:
                self._align(_split(first, branches))
                return first
            case _ if node.name in self._gates:
                return first if isinstance(op, ops.ChannelConv) else [_PINNED]
            case _ if isinstance(op, (*_MIXING, ops.Softmax)):
                self._tie([_PINNED, *first])
                return [_PINNED] * channels
        if len(inputs) > 1:
            whole = [units for units in inputs if len(units) == channels]
            self._align(whole)
            self._tie([_PINNED, *(units[0] for units in inputs if len(units) < channels)])
            return whole[0]
        return [unit for unit in first for _ in range(channels // len(first))]

    def _fresh(self, count: int) -> list[int]:
        units = list(range(len(self._parents), len(self._parents) + count))
        self._parents += units
        return units

    def _align(self, parts: Sequence[Sequence[int]]) -> None:
        for column in zip(*parts, strict=True) if len(parts) > 1 else ():
            self._tie(column)

    def _tie(self, units: Iterable[int]) -> None:
        least, *others = sorted(set(map(self._root, units)))
        for root in others:
            self._parents[root] = least

    def _root(self, unit: int) -> int:
        parents = self._parents
        while parents[unit] != unit:
            parents[unit] = parents[parents[unit]]
            unit = parents[unit]
        return unit


def _mixing_gates(network: Network) -> set[str]:
    """Returns ECA's filters, and the pools over all channels that a convolution makes a gate of.

    Any other such pool is part of a norm that was written by hand.
    """
    nodes, readers = network.nodes, network.readers()

    def feeds_convolutions(position: int) -> bool:
        return all(
            isinstance(nodes[at].op, ops.Conv)
            or (nodes[at].shape[0] <= 2 and feeds_convolutions(at))
            for at in readers[position]
        )

    return {
        name
        for position, (name, op, _, shape) in enumerate(nodes)
        if isinstance(op, ops.ChannelConv)
        or (isinstance(op, ops.ChannelPool) and shape[0] == 1 and feeds_convolutions(position))
    }


def _split(units: list[int], groups: int) -> list[list[int]]:
    width = len(units) // groups
    return [units[start : start + width] for start in range(0, len(units), width)]
