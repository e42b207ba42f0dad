"""Giving every channel of a tensor a similar range, without changing what the network computes.

An int8 activation has one scale for all its channels. In MobileNetV3 and EfficientNet some channels
are hundreds of times smaller than others, and round to a single value. So the layer that writes a
channel divides it by a factor, and the layers that read it multiply it back (Nagel et al., 2019).
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from evaluators.runtimes.calibration import ChannelStatistics
from evaluators.runtimes.folding import LAYERS
from evaluators.runtimes.grids import first_in_group, is_rectifier, keeps_scale
from search_spaces.graph import ops
from search_spaces.graph.network import Network, Node

# Both were chosen by hand, on MobileNetV3 and EfficientNet-B0.
_MIN_FACTOR = 1 / 64  # A channel that was all but dead on the calibration images may yet wake up.
# A dense layer has one scale for all of a filter's inputs, so evening those out costs it precision.
_DENSE_EXPONENT = 0.75

_RELU6 = ops.Activation("relu6")
_SCALE_INVARIANT = (
    *(ops.Pool, ops.GlobalPool, ops.AdaptivePool, ops.Resize, ops.Flatten, ops.Unflatten),
    *(ops.Multiply, ops.LeakyReLU, ops.PReLU),
)
_SCALE_INVARIANT_JOINS = (ops.Add, ops.Subtract, ops.Maximum)


def channel_factors(network: Network, statistics: Sequence[ChannelStatistics]) -> list[Tensor]:
    """Returns, for each node, the numbers of at most 1 by which its channels are to be divided."""
    nodes, readers = network.nodes, network.readers()
    ties, fixed = [], {0, len(nodes) - 1}
    for position, node in enumerate(nodes[1:], start=1):
        if isinstance(node.op, LAYERS):
            continue
        passing = _passing_inputs(network, node)
        ties += [(position, source) for source in passing]
        fixed.update(node.inputs[len(passing) :] if passing else (position, *node.inputs))
    groups = defaultdict(list)
    for position, first in enumerate(first_in_group(len(nodes), ties)):
        groups[first].append(position)
    factors = [torch.ones(node.shape[0]) for node in nodes]
    for members in groups.values():
        if fixed.isdisjoint(members):
            reading = [nodes[reader].op for member in members for reader in readers[member]]
            exponent = _DENSE_EXPONENT if any(map(_is_dense, reading)) else 1
            factor = _relative_ranges(network, statistics, members) ** exponent
            for member in members:
                if nodes[member].op == _RELU6:  # It must clip nothing that it did not clip before.
                    factor = factor.maximum(statistics[member].high / 6)
            for member in members:
                factors[member] = factor
    return factors


def rescaled_layer(
    weight: Tensor, bias: Tensor, input_factors: Tensor, output_factors: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the weights of a layer whose input and output are divided by these factors."""
    by_filter = output_factors.view(-1, *[1] * (weight.ndim - 1))
    return times_inputs(weight, input_factors) / by_filter, bias / output_factors


def times_inputs(weight: Tensor, values: Tensor) -> Tensor:
    """Multiplies each weight by the value of the input channel that it reads."""
    width = weight.shape[1]
    groups = len(values) // width
    grouped = weight.reshape(groups, len(weight) // groups, width, -1)
    return (grouped * values.view(groups, 1, width, 1)).view(weight.shape)


def _passing_inputs(network: Network, node: Node) -> tuple[int, ...]:
    """Returns the first inputs, if dividing their channels divides the node's in the same way."""
    op = node.op
    passing: tuple[int, ...] = ()
    if isinstance(op, _SCALE_INVARIANT_JOINS):
        passing = node.inputs
    elif is_rectifier(op) or isinstance(op, _SCALE_INVARIANT) or _pads_without_constant(op):
        passing = node.inputs[:1]
    keeps_channels = all(network.nodes[source].shape[0] == node.shape[0] for source in passing)
    return passing if keeps_channels else ()


def _pads_without_constant(op: ops.Op) -> bool:
    return isinstance(op, ops.Pad) and not op.value


def _is_dense(op: ops.Op) -> bool:
    return isinstance(op, ops.Linear) or (isinstance(op, ops.Conv) and op.groups < op.channels)


def _relative_ranges(
    network: Network, statistics: Sequence[ChannelStatistics], members: list[int]
) -> Tensor:
    """Returns the geometric mean, over the tensors, of each channel's share of the widest range."""
    logarithms = []
    for member in members:
        op = network.nodes[member].op
        if not (keeps_scale(op) or isinstance(op, ops.GlobalPool)):  # These add no range.
            ranges = statistics[member].high.maximum(-statistics[member].low)
            shares = ranges / ranges.max().clamp_min(torch.finfo().tiny)
            logarithms.append(shares.clamp_min(_MIN_FACTOR).log())
    mean = torch.stack(logarithms).mean(0)
    return (mean - mean.max()).exp()
