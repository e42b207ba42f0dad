"""Measuring the values that each channel of a network takes on some images."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evaluators.runtimes.folding import Folding
from evaluators.runtimes.grids import window
from search_spaces.backends.torch_layers import Layer, torch_form
from search_spaces.graph import ops
from search_spaces.graph.costs import live_activations
from search_spaces.graph.network import Network, Node

# A batch's activations may hold so many numbers. Both were chosen by hand, and affect only speed.
_BATCH_NUMBERS, _BACKWARD_NUMBERS = 6_000_000, 20_000_000


class ChannelStatistics(NamedTuple):
    """Each field has a number for each channel. The range leaves out what no reader can see."""

    low: Tensor
    high: Tensor
    mean: Tensor


@torch.no_grad()
def calibrate(
    folding: Folding, weights: Mapping[str, Tensor], pixels: Tensor
) -> list[ChannelStatistics]:
    """Returns the statistics of each node of the folded network, for these uint8 images."""
    network = folding.network
    functions = [_function(network, node, weights) for node in network.nodes[1:]]
    seen: list[list[Tensor]] = [[] for _ in network.nodes]
    for batch in pixels.split(max(1, _BATCH_NUMBERS // max(live_activations(network)))):
        images = (batch / 255).contiguous(memory_format=torch.channels_last)
        for batches, value in zip(seen, _values(network, functions, images), strict=True):
            pixel_rows = value.movedim(1, -1).reshape(len(batch), -1, value.shape[1])
            batches.append(
                torch.stack([pixel_rows.amin(1), pixel_rows.amax(1), pixel_rows.mean(1)])
            )
    statistics = []
    for position, (batches, readers) in enumerate(zip(seen, network.readers(), strict=True)):
        lows, highs, means = torch.cat(batches, dim=1)  # Each has a row for each image.
        low, high = lows.amin(0), highs.amax(0)
        if position == 0:  # Other images may be darker or brighter than these.
            low, high = torch.zeros_like(low), torch.ones_like(high)
        elif readers:
            floors, ceilings = zip(*(window(network.nodes[at].op) for at in readers), strict=True)
            limits = folding.floors.get(position, min(floors)), max(ceilings)
            low, high = low.clamp(*limits), high.clamp(*limits)
        statistics.append(ChannelStatistics(low, high, means.mean(0)))
    return statistics


@torch.enable_grad()
def sensitivities(network: Network, weights: Mapping[str, Tensor], pixels: Tensor) -> list[Tensor]:
    """Returns, for each node, how much noise in each of its channels would move the outputs.

    That is the sum of the squared gradients of the outputs, along a random direction.
    """
    functions = [_function(network, node, weights) for node in network.nodes[1:]]
    totals = [torch.zeros(node.shape[0]) for node in network.nodes]
    generator = torch.Generator().manual_seed(0)
    numbers = sum(prod(node.shape) for node in network.nodes)
    for batch in pixels.split(max(1, _BACKWARD_NUMBERS // numbers)):
        images = (batch / 255).contiguous().requires_grad_()
        values = list(_values(network, functions, images))
        direction = torch.randn(values[-1].shape, generator=generator)
        gradients = torch.autograd.grad(values[-1], values, direction)
        for total, gradient in zip(totals, gradients, strict=True):
            total += gradient.square().transpose(0, 1).flatten(1).sum(1)
    return totals


def _values(
    network: Network, functions: list[Callable[..., Tensor]], images: Tensor
) -> Iterator[Tensor]:
    """Yields each node's value in turn, and keeps only those that are still to be read."""
    last_readers, live = network.last_readers(), {0: images}
    yield images
    for position, (node, function) in enumerate(zip(network.nodes[1:], functions, strict=True), 1):
        live[position] = function(*(live[source] for source in node.inputs))
        yield live[position]
        live = {at: value for at, value in live.items() if last_readers.get(at, 0) > position}


def _function(network: Network, node: Node, weights: Mapping[str, Tensor]) -> Callable[..., Tensor]:
    """Convolutions get no module, since making one takes longer than a small network's run."""
    op = node.op
    if isinstance(op, ops.Conv):
        weight, bias = weights[f"{node.name}.weight"], weights[f"{node.name}.bias"]
        if op == ops.Conv(op.groups, groups=network.source_shape(node)[0], bias=True):
            return lambda x: torch.addcmul(bias.view(-1, 1, 1), x, weight.view(-1, 1, 1))
        geometry = {"stride": op.stride, "padding": op.padding, "dilation": op.dilation}
        return partial(nn.functional.conv2d, weight=weight, bias=bias, groups=op.groups, **geometry)
    form = torch_form(network, node)
    if not isinstance(form, Layer):
        return form.function
    with torch.device("meta"):
        layer = form.kind(**form.arguments)
    own = {role: weights[f"{node.name}.{role}"] for role in layer.state_dict()}
    layer.load_state_dict(own, assign=True)
    return layer
