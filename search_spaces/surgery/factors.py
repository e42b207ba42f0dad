"""Factorises a convolution or linear layer into a chain of thinner ones."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from math import prod
from typing import NamedTuple

from search_spaces.graph import ops
from search_spaces.graph.builder import Replay, Value
from search_spaces.graph.network import Network, Node
from search_spaces.graph.ops import Op
from search_spaces.graph.rewriting import spliced

SVD, TUCKER, CP, SPATIAL = "svd", "tucker", "cp", "spatial"
DECOMPOSITIONS = (SVD, TUCKER, CP, SPATIAL)


class Factoring(NamedTuple):
    method: str
    ranks: tuple[int, ...]  # Tucker has an output and an input rank, and the others have one rank.


def full_ranks(method: str, op: Op, inputs: int) -> tuple[int, ...]:
    """Returns the ranks at which nothing is lost, or none if the method does not apply."""
    if isinstance(op, ops.Linear):
        return (min(op.features, inputs),) if method == SVD else ()
    if not isinstance(op, ops.Conv) or op.groups > 1:
        return ()
    height, width = op.kernel
    taps = prod(op.kernel)
    if method == SVD:
        return (min(op.channels, inputs * taps),)
    if min(op.kernel) == 1:
        return ()
    if method == TUCKER:
        return min(op.channels, inputs * taps), min(inputs, op.channels * taps)
    if method == SPATIAL:
        return (min(inputs * height, op.channels * width),)
    return (min(op.channels, inputs) * taps,)


def fitted(factoring: Factoring, op: Op, inputs: int) -> Factoring:
    """Lowers the ranks to suit a layer that may have lost channels since they were chosen."""
    full = full_ranks(factoring.method, op, inputs)
    return factoring._replace(ranks=tuple(map(min, factoring.ranks, full)))


def chain(op: Op, factoring: Factoring) -> list[Op]:
    """Returns the layers that replace `op`.

    Only the last has the bias, so the padding of those before it stays exact.
    """
    method, (rank, *others) = factoring
    if isinstance(op, ops.Linear):
        return [ops.Linear(rank, bias=False), op]
    assert isinstance(op, ops.Conv)
    core = replace(op, channels=rank, bias=False)
    last = ops.Conv(op.channels, bias=op.bias)
    if method == SVD:
        return [core, last]
    if method == TUCKER:
        return [ops.Conv(others[0]), core, last]
    if method == CP:
        return [ops.Conv(rank), replace(core, groups=rank), last]
    down, across = zip(op.kernel, op.stride, op.padding, op.dilation, strict=True)
    return [_windowed(core, down, (1, 1, 0, 1)), _windowed(op, (1, 1, 0, 1), across)]


def _windowed(op: ops.Conv, down: tuple[int, ...], across: tuple[int, ...]) -> ops.Conv:
    kernel, stride, padding, dilation = zip(down, across, strict=True)
    return replace(op, kernel=kernel, stride=stride, padding=padding, dilation=dilation)


def factored(network: Network, factorings: Mapping[str, Factoring]) -> Network:
    """Factorises the named layers. The last layer of each chain keeps the name."""
    if not factorings:
        return network
    taken = {node.name for node in network.nodes}

    def splice(replay: Replay, node: Node, inputs: list[Value]) -> Value:
        if node.name not in factorings:
            return replay.add(node.name, node.op, inputs)
        (x,) = inputs
        *first, last = chain(node.op, fitted(factorings[node.name], node.op, x.channels))
        names = (f"{node.name}_factor{number}" for number in count(1))
        free_names = (name for name in names if name not in taken)
        for name, op in zip(free_names, first, strict=False):
            x = replay.add(name, op, [x])
        return replay.add(node.name, last, [x])

    return spliced(network, splice)
