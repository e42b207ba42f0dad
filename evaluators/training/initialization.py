"""The weights that a training starts from."""

from math import prod

import torch
from torch import nn

from evaluators.data.pixels import Pixels
from search_spaces.backends.custom_layers import Normalize
from search_spaces.backends.module import NetworkModule
from search_spaces.graph import ops
from search_spaces.graph.network import Network, Node

_IDENTITY_TAP = 0.9  # This is added to a spatial kernel's centre. It was chosen by hand.
_RECTIFIER_GAIN = 2**0.5  # This comes from He et al., 2015.
_LOGIT_MARGIN = 2.0  # It was chosen by hand.
_STATISTICS_SAMPLE = 1 << 22  # The input's mean and deviation come from so many numbers.
_SQUASHING = {"tanh", "sigmoid", "hardsigmoid"}


def inner_layers(network: Network) -> list[Node]:
    """Returns the convolutions and linear layers that are neither gates nor the classifier."""
    normed = {node.inputs[0] for node in network.nodes if isinstance(node.op, ops.BatchNorm)}
    gated = _gate_layers(network)
    return [
        node
        for position, node in enumerate(network.nodes)
        if isinstance(node.op, ops.Conv | ops.Linear)
        and position != network.classifier
        and (position in normed or position not in gated)
    ]


def _gate_layers(network: Network) -> set[int]:
    """Returns what lies between a global pool and a later use of the map, as in squeeze-excite."""
    nodes = network.nodes
    gates: set[int] = set()
    for position in range(len(nodes) - 1, 0, -1):
        node = nodes[position]
        if position in gates or max(node.shape[1:], default=1) > 1:
            gates |= {at for at in node.inputs if max(nodes[at].shape[1:], default=1) == 1}
    return gates


@torch.no_grad()
def initialise(module: NetworkModule) -> None:
    """Gives each inner layer's filters unit norm, or more where a rectifier follows unnormed."""
    nodes = module.network.nodes
    readers = {nodes[source].name: node for node in reversed(nodes) for source in node.inputs}
    for number, node in enumerate(inner_layers(module.network)):
        weight = module.get_parameter(f"{node.name}.weight")
        reader = readers.get(node.name, node)
        # Spatial kernels start close to passing their input on, unless a shortcut already does.
        is_spatial = isinstance(node.op, ops.Conv) and node.op.kernel != (1, 1)
        passes_on = number > 0 and is_spatial and not _ends_branch(node, nodes, readers)
        if passes_on:
            identity = nn.init.dirac_(torch.empty_like(weight), getattr(node.op, "groups", 1))
            weight.add_(identity, alpha=_IDENTITY_TAP)
        rectified = isinstance(reader.op, ops.Activation) and reader.op.function not in _SQUASHING
        gain = _RECTIFIER_GAIN if rectified and not passes_on else 1
        weight.mul_(gain * len(weight) ** 0.5 / weight.norm())
    # NiN and SqueezeNet rectify their logits, and a class that falls below zero would stay there.
    match [node.op for node in nodes[module.network.classifier or len(nodes) :]]:
        case [ops.Conv(bias=True), ops.Activation("relu"), *after]:
            module.get_parameter(f"{nodes[-len(after) - 2].name}.bias").fill_(_LOGIT_MARGIN)


def _ends_branch(node: Node, nodes: tuple[Node, ...], readers: dict[str, Node]) -> bool:
    """Says whether this layer is the last one before its branch joins a shortcut."""
    while reader := readers.get(node.name):
        if not isinstance(reader.op, ops.BatchNorm | ops.Activation | ops.DropPath):
            joins = isinstance(reader.op, ops.Add | ops.Concat)
            return joins and (isinstance(reader.op, ops.Concat) or nodes[reader.inputs[0]] is node)
        node = reader
    return False


def set_normalization(module: NetworkModule, pixels: Pixels) -> None:
    """Makes the network standardise its input by the statistics of these images."""
    sample = pixels[:: max(1, prod(pixels.shape) // _STATISTICS_SAMPLE)] / 255
    for layer in module.modules():
        if isinstance(layer, Normalize):
            layer.mean[:, 0, 0] = sample.mean((0, 2, 3))
            layer.std[:, 0, 0] = sample.std((0, 2, 3)).clamp(min=1 / 255)
