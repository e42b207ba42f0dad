"""Giving back the batch norms that an exporter merged into a model's convolutions."""

from dataclasses import replace

import torch
from torch import Tensor

from evaluators.model import Model
from search_spaces.graph import ops
from search_spaces.graph.builder import Replay, Value
from search_spaces.graph.network import Network, Node
from search_spaces.graph.rewriting import spliced

_BATCH = 4  # Every convolution's output is held at once, so few images go in at a time.
# No norm takes a smaller variance than this share of its layer's mean, so that a channel which is
# constant on these images is not blown up on others. It was chosen by hand.
_LEAST_VARIANCE = 1e-3


def with_batch_norms(model: Model, pixels: Tensor) -> Model:
    """Puts a batch norm after each convolution, and leaves the outputs as they are.

    Each norm standardises these images' features, and its weights then undo that. So the network
    trains as it did before it was exported.
    """
    network, weights = model.network, dict(model.weights)
    merged = _merged_convolutions(network)
    norms = {}
    for position, (mean, variance) in _moments(model, merged, pixels).items():
        conv = network.nodes[position].name
        norm = norms[conv] = f"{conv}_norm"
        variance = variance.clamp(min=_LEAST_VARIANCE * float(variance.mean()))
        weights |= {
            f"{norm}.running_mean": mean - weights.pop(f"{conv}.bias"),
            f"{norm}.running_var": variance,
            f"{norm}.weight": (variance + ops.BatchNorm().eps).sqrt(),
            f"{norm}.bias": mean,
            f"{norm}.num_batches_tracked": torch.tensor(0),
        }

    def splice(replay: Replay, node: Node, inputs: list[Value]) -> Value:
        if node.name not in norms:
            return replay.add(node.name, node.op, inputs)
        assert isinstance(node.op, ops.Conv)
        x = replay.add(node.name, replace(node.op, bias=False), inputs)
        return replay.add(norms[node.name], ops.BatchNorm(), [x])

    return Model(spliced(network, splice), weights)


def _merged_convolutions(network: Network) -> list[int]:
    """Gates and classifiers had no batch norm, and nor had a network with another kind of norm."""
    nodes, readers = network.nodes, network.readers()
    if any(isinstance(node.op, ops.LayerNorm | ops.GroupNorm) for node in nodes):
        return []
    return [
        position
        for position, node in enumerate(nodes[: network.classifier])
        if isinstance(node.op, ops.Conv)
        and node.op.bias
        and min(node.shape[1:]) > 1
        and not any(isinstance(nodes[at].op, ops.BatchNorm) for at in readers[position])
    ]


@torch.no_grad()
def _moments(
    model: Model, positions: list[int], pixels: Tensor
) -> dict[int, tuple[Tensor, Tensor]]:
    """Returns the mean and the variance of each channel of these nodes."""
    module = model.module()
    per_image: dict[int, list[Tensor]] = {position: [] for position in positions}
    for batch in pixels.split(_BATCH) if positions else ():
        features = module.forward_with_features(batch / 255, positions)
        for position, maps in zip(positions, features, strict=False):
            per_image[position].append(torch.stack(torch.var_mean(maps, (2, 3), correction=0)))
    moments = {}
    for position, parts in per_image.items():
        variances, means = torch.cat(parts, 1)
        moments[position] = means.mean(0), variances.mean(0) + means.var(0, correction=0)
    return moments
