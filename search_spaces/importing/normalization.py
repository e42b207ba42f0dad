"""Puts the standardisation that a model expects inside its network."""

from collections.abc import Mapping, Sequence
from itertools import count

import torch
from torch import Tensor

from search_spaces.errors import InputError
from search_spaces.graph import ops
from search_spaces.graph.builder import Replay, Value, start
from search_spaces.graph.network import Network, Node
from search_spaces.graph.rewriting import replayed, spliced

PerChannel = float | Sequence[float]


def with_input_normalization(
    network: Network, weights: Mapping[str, Tensor], mean: PerChannel, std: PerChannel
) -> tuple[Network, dict[str, Tensor]]:
    """Returns a network and weights that compute `network((image - mean) / std)`.

    A model that expects pixels from 0 to 255 has a mean of 0 and a `std` of 1/255. For a grey
    input, the statistics of three colours are averaged. An imported network already starts with a
    normalisation layer, so only that layer's weights change.
    """
    channels = network.input[0]
    shift, scale = _per_channel(mean, channels), _per_channel(std, channels)
    if not scale.all():
        raise InputError(f"a standard deviation cannot be zero, as in {std}")
    if not starts_with_normalization(network):
        taken = {node.name.partition(".")[0] for node in network.nodes}
        names = (f"normalize{number or ''}" for number in count())
        name = next(name for name in names if name not in taken)
        network = replayed(network)(start(network.input).apply(name, ops.Normalize())).finish()
    mean_key, std_key = (f"{network.nodes[1].name}.{role}" for role in ("mean", "std"))
    return network, {
        **weights,
        mean_key: shift + scale * weights.get(mean_key, 0.0),
        std_key: scale * weights.get(std_key, 1.0),
    }


def starts_with_normalization(network: Network) -> bool:
    """Returns whether a normalisation layer is all that reads the image."""
    return isinstance(network.nodes[1].op, ops.Normalize) and network.readers()[0] == [1]


def with_merged_normalization(
    network: Network, weights: Mapping[str, Tensor]
) -> tuple[Network, dict[str, Tensor]]:
    """Merges a traced `(image - mean) / std` into the network's own normalisation layer.

    Tracing records it as a bias and a gain, which would count as parameters and be trained.
    """
    kinds = [type(node.op) for node in network.nodes[1:4]]
    is_chain = network.readers()[:3] == [[1], [2], [3]]
    if kinds != [ops.Normalize, ops.Bias, ops.Gain] or not is_chain:
        return network, dict(weights)
    bias, gain = traced = network.nodes[2:4]
    others = dict(weights)
    mean, std = -others.pop(f"{bias.name}.bias"), 1 / others.pop(f"{gain.name}.weight")

    def skip_traced(replay: Replay, node: Node, inputs: list[Value]) -> Value:
        return inputs[0] if node in traced else replay.add(node.name, node.op, inputs)

    merged = spliced(network, skip_traced)
    return with_input_normalization(merged, others, mean.tolist(), std.tolist())


def _per_channel(statistic: PerChannel, channels: int) -> Tensor:
    values = torch.as_tensor(statistic, dtype=torch.float32).reshape(-1, 1, 1)
    if channels == 1 or len(values) == 1:
        return values.mean().repeat(channels, 1, 1)
    if len(values) != channels:
        raise InputError(f"give one number, or one for each of {channels} channels: {statistic}")
    return values
