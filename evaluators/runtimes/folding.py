"""Simplifying a network for inference, by folding its fixed scales and shifts into its layers.

The graph is folded without its weights, so that a search can price a file before it trains.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import lru_cache
from typing import TYPE_CHECKING

from evaluators.runtimes.grids import window
from search_spaces.graph import ops
from search_spaces.graph.network import Network, Node

if TYPE_CHECKING:
    from torch import Tensor

LAYERS = (ops.Conv, ops.Linear)

_TRAINING_ONLY = {ops.Dropout, ops.DropPath}
_SCALINGS = {ops.BatchNorm, ops.Normalize, ops.Gain, ops.Bias, ops.Affine}
# With these as (a, b, f), the activation of x is (x / a) * f(x + b).
_GATED: dict[ops.Op, tuple[float, float, str]] = {
    ops.Activation("hardswish"): (6, 3, "relu6"),
    ops.Activation("silu"): (1, 0, "sigmoid"),
}


class Level(IntEnum):
    """Each level includes the one before it."""

    # What only training needs is dropped, and a scaling goes into the layer before it.
    BASIC = 0
    # Every layer has a bias, any other scaling becomes a depthwise convolution, the input's
    # normalisation goes into the first convolution, and every sum has two terms.
    THOROUGH = 1
    # Hardswish and SiLU become products with a gate, so that equalisation can pass through them.
    INT8 = 2


@dataclass
class _Parts:
    """The original nodes that make up one folded layer."""

    layer: Node | None  # None stands for a depthwise 1×1 convolution that changes nothing.
    after: list[Node] = field(default_factory=list)
    normalization: Node | None = None  # of the layer's input


class Folding:
    """Holds the folded network, and can fold the original's weights for it."""

    def __init__(self, original: Network, level: Level) -> None:
        self._original, self._thorough = original, level >= Level.THOROUGH
        # Each of these values can be clipped from below at no loss, which its readers do not show.
        self.floors: dict[int, float] = {}
        self._nodes = [original.nodes[0]]
        self._parts: dict[int, _Parts] = {}
        self._centring: list[Node] = []
        self._normalizations: dict[int, Node] = {}  # by the original position of their reader
        self._readers = original.readers()
        places = [0]  # where each original value is in the folded network
        is_shared = [len(readers) > 1 for readers in self._readers]
        for position, node in enumerate(original.nodes[1:], start=1):
            inputs = tuple([places[source] for source in node.inputs])
            kind = type(node.op)
            follows_layer = inputs[0] in self._parts and not is_shared[node.inputs[0]]
            if kind in _TRAINING_ONLY:
                is_shared[position] |= is_shared[node.inputs[0]]
                places.append(inputs[0])
            elif kind in _SCALINGS and follows_layer:
                self._absorb(inputs[0], node)
                places.append(inputs[0])
            elif level == Level.INT8 and follows_layer and node.op in _GATED:
                places.append(self._add_gated(node, inputs[0]))
            else:
                places.append(self._add(position, node, inputs))
        self.network = Network(tuple(self._nodes), {})

    def weights(self, original: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Returns the folded network's weights, given the original's."""
        kept = {node.name for node in self._nodes} - {node.name for node in self._centring}
        folded = {key: value for key, value in original.items() if key.rpartition(".")[0] in kept}
        for node in self._centring:
            folded[f"{node.name}.bias"] = -original[f"{node.name}.mean"].flatten()
        for place, parts in self._parts.items():
            name, op, _, shape = self._nodes[place]
            assert isinstance(op, LAYERS)
            weight, bias = _folded_layer(parts, shape[0], original)
            folded[f"{name}.weight"] = weight
            if op.bias:
                folded[f"{name}.bias"] = bias
        return folded

    def _append(self, name: str, op: ops.Op, inputs: tuple[int, ...], shape: ops.Shape) -> int:
        self._nodes.append(Node(name, op, inputs, shape))
        return len(self._nodes) - 1

    def _absorb(self, place: int, scaling: Node) -> None:
        name, op, inputs, shape = self._nodes[place]
        self._nodes[place] = Node(name, _with_bias(op), inputs, shape)
        self._parts[place].after.append(scaling)

    def _add(self, position: int, node: Node, inputs: tuple[int, ...]) -> int:
        name, op, _, shape = node
        kind = type(op)
        if kind in LAYERS:
            place = self._append(name, _with_bias(op) if self._thorough else op, inputs, shape)
            self._parts[place] = _Parts(node, [], self._normalizations.get(position))
            return place
        if self._thorough and kind in _SCALINGS:
            return self._add_scaling(position, node, inputs[0])
        if self._thorough and kind in (ops.Add, ops.Join):
            return self._add_sum(node, inputs)
        return self._append(name, op, inputs, shape)

    def _add_scaling(self, position: int, node: Node, source: int) -> int:
        readers = self._readers[position]
        reader = self._original.nodes[readers[0]].op if len(readers) == 1 else None
        if type(node.op) is ops.Normalize and isinstance(reader, ops.Conv) and reader.groups == 1:
            self._normalizations[readers[0]] = node
            if reader.padding == (0, 0):
                return source
            # Zero padding stands for the mean colour, so the mean has to be subtracted before it.
            self._centring.append(node)
            return self._append(node.name, ops.Bias(), (source,), node.shape)
        return self._add_depthwise(node, source)

    def _add_depthwise(self, scaling: Node, source: int) -> int:
        name, _, _, shape = scaling
        channels, is_flat = shape[0], len(shape) == 1
        map_shape = (channels, 1, 1) if is_flat else shape
        if is_flat:
            source = self._append(f"{name}_map", ops.Unflatten(), (source,), map_shape)
        depthwise = ops.Conv(channels, groups=channels, bias=True)
        place = self._append(f"{name}_conv", depthwise, (source,), map_shape)
        self._parts[place] = _Parts(None, [scaling])
        return self._append(f"{name}_flat", ops.Flatten(), (place,), shape) if is_flat else place

    def _add_gated(self, node: Node, source: int) -> int:
        """Writes the activation as its input times a gate, which has a convolution of its own."""
        name, op, _, shape = node
        factor, offset, function = _GATED[op]
        self._absorb(source, node._replace(op=ops.Affine(1 / factor)))
        self.floors[source] = window(op)[0] / factor
        gate = self._add_depthwise(node._replace(op=ops.Affine(factor, offset)), source)
        gate = self._append(f"{name}_gate", ops.Activation(function), (gate,), shape)
        return self._append(name, ops.Multiply(), (source, gate), shape)

    def _add_sum(self, node: Node, inputs: tuple[int, ...]) -> int:
        total, add = inputs[0], ops.Add()
        for number, term in enumerate(inputs[1:], start=1):
            shape = tuple(map(max, self._nodes[total].shape, self._nodes[term].shape))
            name = node.name if number == len(inputs) - 1 else f"{node.name}_{number}"
            total = self._append(name, add, (total, term), shape)
        if type(node.op) is ops.Join:
            return self._add_depthwise(node._replace(op=ops.Affine(1 / len(inputs))), total)
        return total


@lru_cache(maxsize=1 << 14)
def _with_bias(op: ops.Conv | ops.Linear) -> ops.Op:
    return replace(op, bias=True)


def _folded_layer(
    parts: _Parts, channels: int, weights: Mapping[str, Tensor]
) -> tuple[Tensor, Tensor]:
    import torch

    weight, bias = torch.ones(channels, 1, 1, 1), torch.zeros(channels)
    if parts.layer:
        weight = weights[f"{parts.layer.name}.weight"]
        bias = weights.get(f"{parts.layer.name}.bias", bias)
    if parts.normalization:
        assert parts.layer and isinstance(parts.layer.op, ops.Conv)
        weight = weight / weights[f"{parts.normalization.name}.std"]
        if parts.layer.op.padding == (0, 0):
            bias = bias - (weight * weights[f"{parts.normalization.name}.mean"]).sum((1, 2, 3))
    for node in parts.after:
        scale, shift = _scale_and_shift(node, weights)
        weight = weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
        bias = bias * scale + shift
    return weight, bias


def _scale_and_shift(node: Node, weights: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    import torch

    def stored(role: str) -> Tensor:
        return weights[f"{node.name}.{role}"].flatten()

    match node.op:
        case ops.BatchNorm(eps):
            scale = stored("weight") / (stored("running_var") + eps).sqrt()
            return scale, stored("bias") - scale * stored("running_mean")
        case ops.Normalize():
            return 1 / stored("std"), -stored("mean") / stored("std")
        case ops.Gain():
            return stored("weight"), torch.zeros(1)
        case ops.Affine(factor, offset):
            return torch.tensor([float(factor)]), torch.tensor([float(offset)])
    return torch.ones(1), stored("bias")
