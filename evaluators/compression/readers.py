"""A channel group, as it looks to the layers that sum over it."""

from functools import cached_property
from itertools import groupby
from math import gcd

import torch
from torch import Tensor

from evaluators.compression.observation import (
    CalibrationStats,
    covariance,
    pixels_of,
    sensitivity,
    some_rows,
)
from evaluators.compression.refitting import RIDGE
from search_spaces.surgery.dependencies import ChannelGroup, DependencyGraph
from search_spaces.surgery.layers import MAX_FITTED_INPUTS

_MIN_DAMPING = 1e-3  # This share of each variance keeps a covariance invertible. It is set by hand.
_TINY = 1e-12


class Reader:
    """The statistics of one layer's input channels. A flattened map is treated as that map."""

    def __init__(self, stats: CalibrationStats, graph: DependencyGraph, position: int) -> None:
        self.stats = stats
        self.position = position
        units = graph.units[stats.nodes[position].inputs[0]]
        is_flat = len(stats.nodes[position].shape) == 1
        self._pixels = gcd(*(len([*run]) for _, run in groupby(units))) if is_flat else 1
        self.units = units[:: self._pixels]
        self.groups: int = getattr(stats.nodes[position].op, "groups", 1)
        self.x = self._unflattened(stats.input(position))

    def _unflattened(self, maps: Tensor) -> Tensor:
        return maps.unflatten(1, (len(self.units), -1)) if maps.ndim == 2 else maps

    @cached_property
    def gradient(self) -> Tensor:
        return self._unflattened(self.stats.input_gradient(self.position))

    @cached_property
    def covariance(self) -> Tensor:
        """Channels stand in for one another only as far as refitting could make them."""
        matrix = covariance(self.x)
        inputs = self.stats.weight(self.position)[0].numel()
        if self.groups > 1 or inputs > MAX_FITTED_INPUTS:
            matrix = matrix.diag().diag()
        damping = max(_MIN_DAMPING, RIDGE * len(self.units) / self.x[:, 0].numel())
        return matrix + (damping * matrix.diag() + _TINY).diag()

    @cached_property
    def columns(self) -> Tensor:
        """Each row has the weights that read one channel."""
        weight = self.stats.weight(self.position)
        by_group = weight.view(
            self.groups, len(weight) // self.groups, len(self.units) // self.groups, -1
        )
        return by_group.transpose(1, 2).reshape(len(self.units), -1)

    @cached_property
    def gradient_energy(self) -> Tensor:
        """This is the mean square of each channel's gradient, summed over the pixels."""
        return some_rows(self.gradient).square().mean(0) * self.x[0, 0].numel()

    def places(self, group: ChannelGroup) -> tuple[Tensor, Tensor]:
        """Returns the channels that belong to the group, and the index in it of each one's unit."""
        ranks = {unit: rank for rank, unit in enumerate(group.units)}
        pairs = [(at, ranks[unit]) for at, unit in enumerate(self.units) if unit in ranks]
        channels, owners = torch.tensor(pairs).T
        return channels, owners

    def effects(self, group: ChannelGroup, order: Tensor) -> Tensor:
        """Returns each unit's effect, less what the units before it in `order` can stand in for.

        The result has a row for each image, and a column for each place in `order`.
        """
        channels, owners = self.places(group)
        places, by_place = order.argsort()[owners].sort(stable=True)
        channels = channels[by_place]
        root = torch.linalg.cholesky(self.covariance[channels][:, channels].double())
        # These turn all channels into uncorrelated parts, and the gradient into those parts'.
        whiten, colour = torch.zeros(2, len(self.units), len(channels))
        eye = torch.eye(len(root), dtype=root.dtype)
        whiten[channels] = torch.linalg.solve_triangular(root, eye, upper=False).T.float()
        colour[channels] = root.float()
        mean = some_rows(self.x).mean(0) @ whiten
        parts = [
            ((pixels_of(x) @ whiten).sub_(mean).mul_(pixels_of(gradient) @ colour)).sum(1)
            for x, gradient in zip(self.x.split(16), self.gradient.split(16), strict=True)
        ]
        return torch.zeros(len(self.x), len(order)).index_add_(1, places, torch.cat(parts))


def sensitivity_by_size(readers: list[Reader], group: ChannelGroup, order: Tensor) -> Tensor:
    """Returns, at each index, the sensitivity of keeping only so many of the units in `order`."""
    effects = torch.stack([reader.effects(group, order) for reader in readers]).sum(0)
    return sensitivity(effects.flip(1).cumsum(1)).cummax(0).values.flip(0)
