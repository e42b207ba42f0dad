"""A network as a row of blocks, each with its costs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby

from search_spaces.graph import ops
from search_spaces.graph.costs import BYTES_PER_NUMBER, live_activations
from search_spaces.graph.network import Network, Node


@dataclass
class Block:
    name: str
    kind: str
    output: ops.Shape
    kernel: int = 0  # the largest
    gated: bool = False
    macs: int = 0
    params: int = 0
    memory: int = 0  # the most bytes alive while it runs
    latency_share: float = 0.0
    stage: str = field(init=False)

    def __post_init__(self) -> None:
        self.stage = self.name.partition(".")[0]

    @property
    def label(self) -> str:
        kernel = f" {self.kernel}×{self.kernel}" * (self.kernel > 1)
        return f"{self.kind}{kernel}{' with SE' * self.gated}"


def blocks_of(network: Network, latency_shares: Mapping[str, float]) -> list[Block]:
    """The outermost ones, in the order they run. Layers outside any stand for themselves."""

    def scope(node: Node) -> str:
        parts = node.name.split(".")
        prefixes = (".".join(parts[:length]) for length in range(1, len(parts)))
        return next((one for one in prefixes if one in network.blocks), node.name)

    found: list[Block] = []
    layers = list(zip(network.nodes, live_activations(network), strict=True))[1:]
    for name, members in groupby(layers, key=lambda pair: scope(pair[0])):
        nodes, alive = zip(*members, strict=True)
        kind = network.blocks.get(name) or type(nodes[0].op).__name__.lower()
        block = Block(name, kind.replace("_", " "), nodes[-1].shape)
        block.memory = BYTES_PER_NUMBER * max(alive)
        for node in nodes:
            source = network.source_shape(node)
            block.macs += node.op.macs(source, node.shape)
            block.params += node.op.params(source)
            block.latency_share += latency_shares.get(node.name, 0)
            if isinstance(node.op, ops.Conv):
                block.kernel = max(block.kernel, *node.op.kernel)
            block.gated |= network.blocks.get(node.name.rpartition(".")[0]) == "squeeze_excite"
        # The runtime names a fused kernel after its last layer, which may lie outside the block.
        if not block.macs and (last := next((one for one in reversed(found) if one.macs), None)):
            last.latency_share += block.latency_share
            block.latency_share = 0
        found.append(block)
    return found
