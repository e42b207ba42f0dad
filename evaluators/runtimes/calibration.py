"""Measuring the values that each channel of a network takes on some images."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from evaluators.runtimes.folding import Folding
from evaluators.runtimes.grids import window
from search_spaces.backends.module import NetworkModule

_BATCH_NUMBERS = 16_000_000  # in all of a batch's activations; chosen by hand, for speed alone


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
    with torch.device("meta"):
        module = NetworkModule(network)
    module.load_state_dict(weights, assign=True)
    module.eval().channels_last()
    positions = range(len(network.nodes))
    batch_size = max(1, _BATCH_NUMBERS // sum(prod(node.shape) for node in network.nodes))
    seen: list[list[Tensor]] = [[] for _ in positions]
    for batch in pixels.split(batch_size):
        images = (batch / 255).contiguous(memory_format=torch.channels_last)
        *values, _ = module.forward_with_features(images, positions)
        for batches, value in zip(seen, values, strict=True):
            rows = value.movedim(1, -1).flatten(0, -2)
            share_of_mean = rows.mean(0) * len(batch) / len(pixels)
            batches.append(torch.stack([rows.amin(0), rows.amax(0), share_of_mean]))
    statistics = []
    for position, (batches, readers) in enumerate(zip(seen, network.readers(), strict=True)):
        lows, highs, shares_of_mean = torch.stack(batches, dim=1)
        low, high = lows.amin(0), highs.amax(0)
        if position == 0:  # Other images may be darker or brighter than these.
            low, high = torch.zeros_like(low), torch.ones_like(high)
        elif readers:
            floors, ceilings = zip(*(window(network.nodes[at].op) for at in readers), strict=True)
            limits = folding.floors.get(position, min(floors)), max(ceilings)
            low, high = low.clamp(*limits), high.clamp(*limits)
        statistics.append(ChannelStatistics(low, high, shares_of_mean.sum(0)))
    return statistics
