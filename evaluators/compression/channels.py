"""Removing channels, and copying them as Net2Net does (Chen et al., 2016)."""

from collections.abc import Mapping

import torch
from torch import Tensor

from evaluators.model import Model, layer_of
from search_spaces.graph import ops
from search_spaces.surgery.dependencies import DependencyGraph, is_reader

_CHANNEL_WEIGHTS = (ops.Conv, ops.Linear, ops.BatchNorm, ops.Normalize, ops.PerChannel)
# Copies with equal shares would get equal gradients, and never part. This was chosen by hand.
_UNEVENNESS = 0.5


def with_copies(model: Model, graph: DependencyGraph, copies: Mapping[int, int]) -> Model:
    """Repeats each unit as often as `copies` says, so that 0 removes it.

    The copies of a unit share its outgoing weights between them.
    """
    sizes = {
        number: sum(copies.get(unit, 1) for unit in group.units)
        for number, group in enumerate(graph.bundles)
    }
    nodes = model.network.nodes
    positions = {node.name: position for position, node in enumerate(nodes)}
    generator = torch.Generator().manual_seed(0)
    weights = {}
    for key, value in model.weights.items():
        position = positions[layer_of(key)]
        node = nodes[position]
        if isinstance(node.op, _CHANNEL_WEIGHTS) and value.shape[:1] == node.shape[:1]:
            value = value[graph.origins(position, copies)]
        if value.ndim > 1 and is_reader(model.network, node):
            in_one_group = [
                at for at in graph.origins(node.inputs[0], copies) if at < value.shape[1]
            ]
            value = _shared_out(value, torch.tensor(in_one_group), generator)
        weights[key] = value.contiguous()
    return Model(graph.resized(sizes), weights)


def _shared_out(weight: Tensor, columns: Tensor, generator: torch.Generator) -> Tensor:
    if len(columns.unique()) == len(columns):
        return weight[:, columns]
    shares = 1 + _UNEVENNESS * torch.rand(weight[:, columns].shape, generator=generator)
    totals = torch.zeros_like(weight).index_add_(1, columns, shares)
    return weight[:, columns] * (shares / totals[:, columns])
