"""Counts what one image costs, from the graph alone."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape

BYTES_PER_NUMBER = 4  # Numbers are float32.


class Costs(NamedTuple):
    macs: int  # Only convolutions and linear layers count.
    params: int
    weight_bytes: int  # Parameters and stored statistics both count.
    peak_memory_bytes: int  # This is the most that live activations ever take.
    latency_ms: float | None = None  # A target's profile fills in the latency and the energy.
    energy_mj: float | None = None

    def counted(self) -> dict[str, int]:
        """Returns the four costs that are counted from the graph, and not measured."""
        return dict(zip(self._fields[:4], self[:4], strict=True))


@dataclass
class StageCosts:
    name: str
    output: Shape
    blocks: list[str]  # These are the blocks' kinds, in order.
    macs: int = 0
    params: int = 0
    activations: int = 0  # This counts the outputs of layers that cannot work in place.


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


def live_activations(network: Network) -> list[int]:
    """Returns how many numbers are held while each node runs.

    Each value is freed after its last reader.
    """
    nodes = network.nodes
    sizes = [prod(node.shape) for node in nodes]
    freed = [0] * len(nodes)
    for source, at in network.last_readers().items():
        freed[at] += sizes[source]
    alive = 0
    during = []
    for node, size, released in zip(nodes, sizes, freed, strict=True):
        overwrites = node.op.in_place and released >= size
        during.append(alive if overwrites else alive + size)
        alive += size - released
    return during


def activations(network: Network) -> int:
    return sum(stage.activations for stage in stage_costs(network))


def stage_costs(network: Network) -> list[StageCosts]:
    """Returns the costs of each top-level scope."""
    stages: dict[str, StageCosts] = {}
    for node in network.nodes[1:]:
        name = node.name.partition(".")[0]
        if name not in stages:
            stages[name] = StageCosts(name, node.shape, [])
        stage = stages[name]
        source = network.source_shape(node)
        stage.output = node.shape
        stage.macs += node.op.macs(source, node.shape)
        stage.params += node.op.params(source)
        stage.activations += 0 if node.op.in_place else prod(node.shape)
    for scope, kind in network.blocks.items():
        name, _, rest = scope.partition(".")
        if name in stages and name not in network.blocks and "." not in rest:
            stages[name].blocks.append(kind)
    return list(stages.values())
