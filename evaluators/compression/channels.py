"""Removing channels, and copying them as Net2Net does (Chen et al., 2016)."""

from collections.abc import Mapping

import torch
from torch import Tensor

from evaluators.training.model import Model, layer_of
from search_spaces.graph import ops
from search_spaces.surgery.dependencies import DependencyGraph, is_reader

_CHANNEL_WEIGHTS = (ops.Conv, ops.Linear, ops.BatchNorm, ops.Normalize, ops.PerChannel)
_UNEVENNESS = 0.5  # copies with equal shares would get equal gradients, and never part


def with_copies(model: Model, ties: DependencyGraph, copies: Mapping[int, int]) -> Model:
    """Each unit occurs as often as `copies` says, and copies share its outgoing weights."""
    sizes = {
        number: sum(copies.get(unit, 1) for unit in bundle.units)
        for number, bundle in enumerate(ties.bundles)
    }
    nodes = model.network.nodes
    positions = {node.name: position for position, node in enumerate(nodes)}
    generator, weights = torch.Generator().manual_seed(0), {}
    for key, value in model.weights.items():
        node = nodes[position := positions[layer_of(key)]]
        if isinstance(node.op, _CHANNEL_WEIGHTS) and value.shape[:1] == node.shape[:1]:
            value = value[ties.origins(position, copies)]
        if value.ndim > 1 and is_reader(model.network, node):
            in_one_group = [
                at for at in ties.origins(node.inputs[0], copies) if at < value.shape[1]
            ]
            value = _shared_out(value, torch.tensor(in_one_group), generator)
        weights[key] = value.contiguous()
    return Model(ties.resized(sizes), weights)


def _shared_out(weight: Tensor, columns: Tensor, generator: torch.Generator) -> Tensor:
    if len(columns.unique()) == len(columns):
        return weight[:, columns]
    shares = 1 + _UNEVENNESS * torch.rand(weight[:, columns].shape, generator=generator)
    totals = torch.zeros_like(weight).index_add_(1, columns, shares)
    return weight[:, columns] * (shares / totals[:, columns])
