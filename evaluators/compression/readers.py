"""A bundle of channels, as the layers that sum over it see it."""

from functools import cached_property
from itertools import groupby
from math import gcd

import torch
from torch import Tensor

from evaluators.compression.observation import (
    CalibrationStats,
    covariance,
    damage,
    pixels_of,
    some_rows,
)
from evaluators.compression.refitting import RIDGE
from search_spaces.surgery.dependencies import ChannelGroup, DependencyGraph
from search_spaces.surgery.layers import MAX_FITTED_INPUTS

_MIN_DAMPING = 1e-3
_TINY = 1e-12


class Reader:
    """One layer's view. A flattened map counts as that map, with its pixels as pixels."""

    def __init__(self, seen: CalibrationStats, ties: DependencyGraph, position: int) -> None:
        self.seen, self.position = seen, position
        units = ties.units[seen.nodes[position].inputs[0]]
        is_flat = len(seen.nodes[position].shape) == 1
        self._pixels = gcd(*(len([*run]) for _, run in groupby(units))) if is_flat else 1
        self.units = units[:: self._pixels]
        self.groups: int = getattr(seen.nodes[position].op, "groups", 1)
        self.x = self._unflattened(seen.input(position))

    def _unflattened(self, maps: Tensor) -> Tensor:
        return maps.unflatten(1, (len(self.units), -1)) if maps.ndim == 2 else maps

    @cached_property
    def gradient(self) -> Tensor:
        return self._unflattened(self.seen.input_gradient(self.position))

    @cached_property
    def covariance(self) -> Tensor:
        """Channels stand in for one another only as far as refitting could make them."""
        found, inputs = covariance(self.x), self.seen.weight(self.position)[0].numel()
        if self.groups > 1 or inputs > MAX_FITTED_INPUTS:
            found = found.diag().diag()
        damping = max(_MIN_DAMPING, RIDGE * len(self.units) / self.x[:, 0].numel())
        return found + (damping * found.diag() + _TINY).diag()

    @cached_property
    def columns(self) -> Tensor:
        """For each channel, the weights that read it."""
        weight = self.seen.weight(self.position)
        by_group = weight.view(
            self.groups, len(weight) // self.groups, len(self.units) // self.groups, -1
        )
        return by_group.transpose(1, 2).reshape(len(self.units), -1)

    @cached_property
    def sensitivity(self) -> Tensor:
        """For each channel, the mean square of its gradient, summed over the pixels."""
        return some_rows(self.gradient).square().mean(0) * self.x[0, 0].numel()

    def places(self, bundle: ChannelGroup) -> tuple[Tensor, Tensor]:
        """The channels that belong to the bundle, and the rank in it of each one's unit."""
        ranks = {unit: rank for rank, unit in enumerate(bundle.units)}
        found = [(at, ranks[unit]) for at, unit in enumerate(self.units) if unit in ranks]
        channels, owners = torch.tensor(found).T
        return channels, owners

    def effects(self, bundle: ChannelGroup, order: Tensor) -> Tensor:
        """By image and place in `order`: the effect of what earlier units cannot stand in for."""
        channels, owners = self.places(bundle)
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


def damage_by_size(readers: list[Reader], bundle: ChannelGroup, order: Tensor) -> Tensor:
    """At each index, the damage of keeping only that many of the first units of `order`."""
    effects = torch.stack([reader.effects(bundle, order) for reader in readers]).sum(0)
    return damage(effects.flip(1).cumsum(1)).cummax(0).values.flip(0)
