"""Calibration statistics: each layer's inputs and gradients on some training images.

The gradients are those of a random direction of the logits, drawn so that the expected square of
an effect is twice the Kullback-Leibler divergence that it causes. They need no labels.
"""

from collections.abc import Collection, Iterable
from functools import cache
from math import prod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evaluators.data.pixels import Pixels, resize, spread
from evaluators.hardware.device import total_memory
from evaluators.model import Model
from search_spaces.graph import ops
from search_spaces.graph.costs import BYTES_PER_NUMBER
from search_spaces.graph.network import Network

# All of these were chosen by hand. The first group bounds memory and time.
MAX_IMAGES = 320
MIN_IMAGES = 8
_MEMORY_SHARE = 0.15
_MAX_BYTES = 2_000_000_000
_COPIES = 2.5  # The ends of removable layers are kept too, and so is a chunk's whole graph.
_CHUNK = 32
_MAX_ROWS = 12_000
_EFFECT_IMAGES = 128
_EFFECT_NUMBERS = 16_000_000

_TEMPERATURE = 2.0  # A model is surer of its training images than it will be of others.


def sample_size(network: Network) -> int:
    """Returns how many calibration images there is memory for."""
    numbers = sum(
        prod(network.source_shape(node)) + prod(node.shape)
        for node in network.nodes
        if isinstance(node.op, ops.Conv | ops.Linear)
    )
    room = min(_MAX_BYTES, _MEMORY_SHARE * total_memory(torch.device("cpu")))
    return max(MIN_IMAGES, min(MAX_IMAGES, int(room / (_COPIES * BYTES_PER_NUMBER * numbers))))


def sample_of(pixels: Pixels, count: int, shape: ops.Shape) -> Tensor:
    return resize(spread(pixels, count), shape[1:]) / 255


class CalibrationStats:
    """Holds the input and the output's gradient of each convolution and linear layer.

    For the nodes at the positions `also`, it holds the output and its gradient.
    """

    def __init__(self, model: Model, images: Tensor, also: Collection[int] = ()) -> None:
        self.model = model
        self.images = images
        self.module = model.module().channels_last()
        self.nodes = nodes = model.network.nodes
        self.positions = {node.name: position for position, node in enumerate(nodes)}
        self.kernels = [
            at for at, node in enumerate(nodes) if isinstance(node.op, ops.Conv | ops.Linear)
        ]
        value_positions = sorted({*(nodes[at].inputs[0] for at in self.kernels), *also})
        gradient_positions = sorted({*self.kernels, *also})
        self.values = self._buffers(value_positions)
        self.gradients = self._buffers(gradient_positions)
        self.module.requires_grad_(False)
        generator = torch.Generator().manual_seed(0)
        size = max(2, min(_CHUNK, len(images) // 8))
        for start in range(0, len(images), size):
            chunk = slice(start, start + size)
            with torch.enable_grad():
                *maps, logits = self.module.forward_with_features(
                    images[chunk].requires_grad_(), value_positions + gradient_positions
                )
            direction = _direction(logits.detach(), generator)
            gradients = torch.autograd.grad(logits, maps[len(value_positions) :], direction)
            stores = [*self.values.values(), *self.gradients.values()]
            for store, tensor in zip(
                stores, [*maps[: len(value_positions)], *gradients], strict=True
            ):
                store[chunk] = tensor.detach()
        self.input_covariance = cache(lambda position: covariance(self.input(position)))

    def _buffers(self, positions: Iterable[int]) -> dict[int, Tensor]:
        shapes = {at: self.nodes[at].shape for at in positions}
        return {
            at: torch.empty(len(self.images), *shape[1:], shape[0]).movedim(-1, 1)
            for at, shape in shapes.items()
        }

    def layer(self, position: int) -> nn.Module:
        return self.module.get_submodule(self.nodes[position].name)

    def weight(self, position: int) -> Tensor:
        return self.model.weights[f"{self.nodes[position].name}.weight"]

    def input(self, position: int) -> Tensor:
        return self.values[self.nodes[position].inputs[0]]

    def effects(self, position: int, changes: Tensor) -> Tensor:
        """Returns, by image, the effect of each of these changes to a dense layer's weights.

        The mean shift is left out, because a bias can mend it. The effects come from each image's
        gradient of the weights, which serves every change.
        """
        layer = self.layer(position)
        x = self.input(position)[:_EFFECT_IMAGES]

        def patches(x: Tensor) -> Tensor:
            if not isinstance(layer, nn.Conv2d):
                return x[..., None]
            return F.unfold(x, layer.kernel_size, layer.dilation, layer.padding, layer.stride)  # type: ignore[arg-type]

        typical = patches(x.mean(0, keepdim=True))
        mean = typical.mean(2, keepdim=True)
        size = max(typical.numel(), changes[0].numel())
        count = max(1, _EFFECT_NUMBERS // size)
        gradients = pixels_of(self.gradients[position])[: len(x)]
        slopes = (
            (patches(inputs) - mean).matmul(gradient).flatten(1)
            for inputs, gradient in zip(x.split(count), gradients.split(count), strict=True)
        )
        by_input = changes.flatten(2).mT.flatten(1)
        return torch.cat([slope @ by_input.T for slope in slopes])

    def input_gradient(self, position: int) -> Tensor:
        """Returns the part of the gradient of this layer's input that comes through the layer."""
        layer = self.layer(position)
        gradient = self.gradients[position]
        if not isinstance(layer, nn.Conv2d):
            return gradient @ self.weight(position)
        x = self.input(position)
        window = (layer.stride, layer.padding, layer.dilation, False, (0, 0), layer.groups)
        wanted = (True, False, False)
        input_gradient: Tensor = torch.ops.aten.convolution_backward(
            gradient, x, layer.weight, None, *window, wanted
        )[0]
        return input_gradient


def _direction(logits: Tensor, generator: torch.Generator) -> Tensor:
    probabilities = (logits / _TEMPERATURE).softmax(1)
    noise = probabilities.sqrt() * (2 * torch.randint(2, logits.shape, generator=generator) - 1)
    return noise - probabilities * noise.sum(1, keepdim=True)


def pixels_of(maps: Tensor) -> Tensor:
    """Returns the maps as images × pixels × channels, which is a view if they are channels-last."""
    return maps.movedim(1, -1).reshape(len(maps), -1, maps.shape[1])


def some_rows(maps: Tensor) -> Tensor:
    """Returns enough pixels from all over the maps for a covariance, with a row for each."""
    rows = pixels_of(maps).flatten(0, 1)
    if len(rows) <= _MAX_ROWS:
        return rows
    generator = torch.Generator().manual_seed(0)
    return rows[torch.randint(len(rows), (_MAX_ROWS,), generator=generator)]


def covariance(maps: Tensor) -> Tensor:
    rows = some_rows(maps)
    rows = rows - rows.mean(0)
    return rows.T @ rows / len(rows)


def sensitivity(effects: Tensor) -> Tensor:
    """Estimates the divergence of changes, from each image's sum of gradient times change."""
    return effects.square().mean(0) / 2
