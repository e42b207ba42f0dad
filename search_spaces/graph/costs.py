"""What one image costs, read from the graph."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape

BYTES_PER_NUMBER = 4  # float32


class Costs(NamedTuple):
    macs: int  # of convolutions and linear layers
    params: int
    weight_bytes: int  # parameters and stored statistics
    peak_memory_bytes: int  # the most activations alive at once


@dataclass
class StageCosts:
    name: str
    output: Shape
    blocks: list[str]  # their kinds, in order
    macs: int = 0
    params: int = 0
    activations: int = 0  # numbers written by layers that cannot work in place


def costs(network: Network) -> Costs:
    nodes = network.nodes
    macs = params = buffers = 0
    for _, op, inputs, shape in nodes[1:]:
        source = nodes[inputs[0]].shape
        macs += op.macs(source, shape)
        params += op.params(source)
        buffers += op.buffers(source)
    peak = _peak_activations(network)
    return Costs(macs, params, (params + buffers) * BYTES_PER_NUMBER, peak * BYTES_PER_NUMBER)


def _peak_activations(network: Network) -> int:
    """Runs the nodes in order, freeing each value after its last reader."""
    nodes = network.nodes
    sizes = [prod(node.shape) for node in nodes]
    freed = [0] * len(nodes)
    for source, at in network.last_readers().items():
        freed[at] += sizes[source]
    alive = peak = 0
    for node, size, released in zip(nodes, sizes, freed, strict=True):
        overwrites = node.op.in_place and released >= size
        peak = max(peak, alive if overwrites else alive + size)
        alive += size - released
    return peak


def stage_costs(network: Network) -> list[StageCosts]:
    """Costs by top-level scope."""
    stages: dict[str, StageCosts] = {}
    for node in network.nodes[1:]:
        name = node.name.partition(".")[0]
        if name not in stages:
            stages[name] = StageCosts(name, node.shape, [])
        stage, source = stages[name], network.source_shape(node)
        stage.output = node.shape
        stage.macs += node.op.macs(source, node.shape)
        stage.params += node.op.params(source)
        stage.activations += 0 if node.op.in_place else prod(node.shape)
    for scope, kind in network.blocks.items():
        name, _, rest = scope.partition(".")
        if name in stages and name not in network.blocks and "." not in rest:
            stages[name].blocks.append(kind)
    return list(stages.values())
