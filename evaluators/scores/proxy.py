"""Training-free scores, from one pass of noise through a network with random weights.

Each is the logarithm of something that a network can have too little of, so they are simply added.
They depend on the network alone: noise ranks networks as well as real images do.

No weight is fitted, but the five scores were picked by hand from about thirty.
studies/ranking_quality.py measures how well their sum ranks networks.
"""

from functools import partial
from math import inf, log, prod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from search_spaces.backends.module import NetworkModule
from search_spaces.graph import ops
from search_spaces.graph.network import Network, Node

# The sample sizes were chosen by hand, for speed.
_BATCH = 8
_SAMPLED_PIXELS = 1024
_SAMPLED_CHANNELS = 128
_TRAINABLE_DEPTH = 16  # Plain networks get worse at about this many layers (He et al., 2016).
_NONLINEAR = ops.Activation | ops.ELU | ops.LeakyReLU | ops.PReLU


class Scores(NamedTuple):
    """A layer's rank is the number of independent channels that its output is worth."""

    capacity: float  # This sums rank times pixels over the activations.
    expressivity: float  # This sums rank over the convolutions.
    flow: float  # This is the geometric mean of those ranks, which one narrow layer lowers.
    width: float  # This is the root of the convolutions' number of weights.
    trainability: float  # This is zero, unless even the shortest path to the output is deep.

    @property
    def combined(self) -> float:
        return sum(self)


@torch.no_grad()
def training_free_scores(network: Network) -> Scores:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        module = NetworkModule(network).channels_last().use_batch_statistics()
        noise = torch.randn(_BATCH, *network.input).contiguous(memory_format=torch.channels_last)
    ranks: dict[Node, float] = {}

    def record_rank(node: Node, layer: nn.Module, inputs: object, output: Tensor) -> None:
        if not torch.equal(output[0], output[1]):  # If equal, the image does not reach it.
            ranks[node] = effective_rank(output, whiten=isinstance(node.op, ops.Conv))

    for position, node in enumerate(network.nodes):
        is_map = prod(node.shape[1:]) > 1 and position not in network.unneeded
        if is_map and isinstance(node.op, ops.Conv | _NONLINEAR):
            module.get_submodule(node.name).register_forward_hook(partial(record_rank, node))
    module(noise)
    convs = {node: rank for node, rank in ranks.items() if isinstance(node.op, ops.Conv)}
    activations = {node: rank for node, rank in ranks.items() if node not in convs}
    conv_weights = sum(node.op.params(network.source_shape(node)) for node in convs)
    return Scores(
        capacity=log(1 + sum(rank * prod(node.shape[1:]) for node, rank in activations.items())),
        expressivity=log(1 + sum(convs.values())),
        flow=sum(map(log, convs.values())) / max(1, len(convs)),
        width=log(1 + conv_weights) / 2,
        trainability=-2 * log(max(1, _shortest_depth(network) / _TRAINABLE_DEPTH)),
    )


def effective_rank(maps: Tensor, whiten: bool) -> float:
    """Returns the participation ratio of the channels' covariance, or of their correlation."""
    pixels = maps.movedim(1, -1).flatten(0, -2)
    # An odd stride does not keep to a few columns of the maps.
    sample = pixels[:: len(pixels) // _SAMPLED_PIXELS | 1, :_SAMPLED_CHANNELS]
    sample = sample - sample.mean(0)
    sample = sample / ((sample.norm(dim=0) if whiten else sample.norm()) + 1e-30)
    covariance = sample.T @ sample
    return max(1.0, float((covariance.trace() ** 2 / covariance.square().sum()).nan_to_num(1, 1)))


def _shortest_depth(network: Network) -> float:
    """Returns the fewest activations between the image and the output, or 0 if no path exists."""
    depths = [0.0]
    for _, op, inputs, _ in network.nodes[1:]:
        fewest = inf if op == ops.Affine(0) else min(depths[source] for source in inputs)
        depths.append(fewest + isinstance(op, _NONLINEAR))
    return depths[-1] if depths[-1] < inf else 0
