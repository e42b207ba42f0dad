"""What one image costs, read from the graph."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from search_spaces.graph.network import Network
from search_spaces.graph.ops import BatchNorm, Conv, Linear, Shape

BYTES_PER_NUMBER = 4  # float32
_INT8_CHANNEL_BYTES = 17  # a bias, and a scale and zero point for both it and the filter


class Costs(NamedTuple):
    macs: int  # of convolutions and linear layers
    params: int
    weight_bytes: int  # parameters and stored statistics
    peak_memory_bytes: int  # the most activations alive at once
    latency_ms: float | None = None  # the graph does not say; a target's profile fills these two in
    energy_mj: float | None = None

    def counted(self) -> dict[str, int]:
        return dict(zip(self._fields[:4], self[:4], strict=True))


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
    peak = max(live_activations(network))
    return Costs(macs, params, (params + buffers) * BYTES_PER_NUMBER, peak * BYTES_PER_NUMBER)


def int8_costs(network: Network) -> Costs:
    """A byte for each weight and activation. Norms are folded into the layer before them."""
    nodes, stored = network.nodes, 0
    for _, op, inputs, shape in nodes[1:]:
        source = nodes[inputs[0]]
        if isinstance(op, Conv | Linear):
            stored += op.params(source.shape) + (_INT8_CHANNEL_BYTES - op.bias) * shape[0]
        elif not (isinstance(op, BatchNorm) and isinstance(source.op, Conv)):
            stored += (op.params(source.shape) + op.buffers(source.shape)) * BYTES_PER_NUMBER
    plain = costs(network)
    return plain._replace(
        weight_bytes=stored, peak_memory_bytes=plain.peak_memory_bytes // BYTES_PER_NUMBER
    )


def live_activations(network: Network) -> list[int]:
    """While each node runs, if each value is freed after its last reader."""
    nodes = network.nodes
    sizes = [prod(node.shape) for node in nodes]
    freed = [0] * len(nodes)
    for source, at in network.last_readers().items():
        freed[at] += sizes[source]
    alive, during = 0, []
    for node, size, released in zip(nodes, sizes, freed, strict=True):
        overwrites = node.op.in_place and released >= size
        during.append(alive if overwrites else alive + size)
        alive += size - released
    return during


def activations(network: Network) -> int:
    return sum(stage.activations for stage in stage_costs(network))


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
