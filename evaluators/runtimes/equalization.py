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

# These were chosen by hand, on MobileNetV3, MobileNetV4 and EfficientNet-B0.
_MIN_FACTOR = 1 / 256  # A channel that was all but dead on the calibration images may yet wake up.
_MIN_SENSITIVITY = 0.01  # times the tensor's mean, for the same reason
_POWER = 8  # of the norm that stands in for a maximum
_STEPS = 12
_TINY = 1e-20  # This keeps a dead tensor from dividing zero by zero.

_RELU6 = ops.Activation("relu6")
_SCALE_INVARIANT = (
    *(ops.Pool, ops.GlobalPool, ops.AdaptivePool, ops.Resize, ops.Flatten, ops.Unflatten),
    *(ops.Multiply, ops.LeakyReLU, ops.PReLU),
)
_SCALE_INVARIANT_JOINS = (ops.Add, ops.Subtract, ops.Maximum)


def channel_factors(
    network: Network, statistics: Sequence[ChannelStatistics], sensitivities: Sequence[Tensor]
) -> list[Tensor]:
    """Returns, for each node, the numbers of at most 1 by which its channels are to be divided."""
    nodes = network.nodes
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
            rounded = [member for member in members if not keeps_scale(nodes[member].op)]
            factor = _least_noisy_factors(
                torch.stack([statistics[member].high for member in rounded]),
                torch.stack([statistics[member].low for member in rounded]),
                torch.stack([sensitivities[member] for member in rounded]),
            )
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


def _least_noisy_factors(highs: Tensor, lows: Tensor, sensitivities: Tensor) -> Tensor:
    """Returns the factors with which rounding these tensors moves the network's outputs least.

    Each argument has a row for each tensor and a column for each channel. A tensor's noise is the
    square of its span, times the sum of each channel's sensitivity and squared factor. So a smaller
    factor quietens its own channel, but may widen the span for all. Each step balances the two.
    """
    extents = torch.stack([highs, -lows]).double().clamp_min(_TINY)
    sensitivities = sensitivities.double() + _MIN_SENSITIVITY * sensitivities.mean(1, True) + _TINY
    factors = torch.ones(highs.shape[1], dtype=torch.double)
    for _ in range(_STEPS):
        scaled = extents / factors
        ends = torch.linalg.vector_norm(scaled, _POWER, dim=2, keepdim=True)
        spans, noises = ends.sum(0), sensitivities * factors.square()
        shares_of_span = (ends * (scaled / ends) ** _POWER).sum(0) / spans
        widening = (spans.square() * noises.sum(1, keepdim=True) * shares_of_span).sum(0)
        factors *= (widening / (spans.square() * noises).sum(0)) ** (1 / (_POWER + 2))
        factors = (factors / factors.max()).clamp_min(_MIN_FACTOR)
    return factors.float()
