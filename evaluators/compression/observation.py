"""What a model's layers see on some training images, and how much its answers hang on each.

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
from evaluators.training.model import Model
from search_spaces.graph import ops
from search_spaces.graph.costs import BYTES_PER_NUMBER
from search_spaces.graph.network import Network

MAX_IMAGES, MIN_IMAGES = 320, 8
_MEMORY_SHARE, _MAX_BYTES = 0.15, 2_000_000_000
_COPIES = 2.5  # the ends of removable layers are kept too, and a chunk's whole graph
_CHUNK = 32
_TEMPERATURE = 2.0  # a model is surer of its training images than it will be of others
_MAX_ROWS = 12_000
_EFFECT_IMAGES, _EFFECT_NUMBERS = 128, 16_000_000


def sample_size(network: Network) -> int:
    """As many images as there is memory to observe."""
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
    """Holds the input and output gradient of each layer with a kernel, and both of `also`."""

    def __init__(self, model: Model, images: Tensor, also: Collection[int] = ()) -> None:
        self.model, self.images, self.module = model, images, model.module().channels_last()
        self.nodes = nodes = model.network.nodes
        self.positions = {node.name: position for position, node in enumerate(nodes)}
        self.kernels = [
            at for at, node in enumerate(nodes) if isinstance(node.op, ops.Conv | ops.Linear)
        ]
        seen = sorted({*(nodes[at].inputs[0] for at in self.kernels), *also})
        felt = sorted({*self.kernels, *also})
        self.values, self.gradients = self._room(seen), self._room(felt)
        self.module.requires_grad_(False)
        generator = torch.Generator().manual_seed(0)
        size = max(2, min(_CHUNK, len(images) // 8))
        for start in range(0, len(images), size):
            chunk = slice(start, start + size)
            with torch.enable_grad():
                *maps, logits = self.module.forward_with_features(
                    images[chunk].requires_grad_(), seen + felt
                )
            direction = _direction(logits.detach(), generator)
            gradients = torch.autograd.grad(logits, maps[len(seen) :], direction)
            stores = [*self.values.values(), *self.gradients.values()]
            for store, found in zip(stores, [*maps[: len(seen)], *gradients], strict=True):
                store[chunk] = found.detach()
        self.input_covariance = cache(lambda position: covariance(self.input(position)))

    def _room(self, positions: Iterable[int]) -> dict[int, Tensor]:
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
        """Images × changes of a dense layer's weights, less the mean shift that a bias mends.

        They come from each image's gradient of the weights, which serves every change.
        """
        layer, x = self.layer(position), self.input(position)[:_EFFECT_IMAGES]

        def patches(x: Tensor) -> Tensor:
            if not isinstance(layer, nn.Conv2d):
                return x[..., None]
            return F.unfold(x, layer.kernel_size, layer.dilation, layer.padding, layer.stride)  # type: ignore[arg-type]

        typical = patches(x.mean(0, keepdim=True))
        mean, size = typical.mean(2, keepdim=True), max(typical.numel(), changes[0].numel())
        count, felt = max(1, _EFFECT_NUMBERS // size), pixels_of(self.gradients[position])
        slopes = (
            (patches(seen) - mean).matmul(gradient).flatten(1)
            for seen, gradient in zip(x.split(count), felt[: len(x)].split(count), strict=True)
        )
        by_input = changes.flatten(2).mT.flatten(1)
        return torch.cat([slope @ by_input.T for slope in slopes])

    def input_gradient(self, position: int) -> Tensor:
        """The part that comes through this layer."""
        layer, gradient = self.layer(position), self.gradients[position]
        if not isinstance(layer, nn.Conv2d):
            return gradient @ self.weight(position)
        x, weight = self.input(position), layer.weight
        window = (layer.stride, layer.padding, layer.dilation, False, (0, 0), layer.groups)
        wanted = (True, False, False)
        found: Tensor = torch.ops.aten.convolution_backward(
            gradient, x, weight, None, *window, wanted
        )[0]
        return found


def _direction(logits: Tensor, generator: torch.Generator) -> Tensor:
    chances = (logits / _TEMPERATURE).softmax(1)
    noise = chances.sqrt() * (2 * torch.randint(2, logits.shape, generator=generator) - 1)
    return noise - chances * noise.sum(1, keepdim=True)


def pixels_of(maps: Tensor) -> Tensor:
    """Images × pixels × channels: a view of a channels-last map."""
    return maps.movedim(1, -1).reshape(len(maps), -1, maps.shape[1])


def some_rows(maps: Tensor) -> Tensor:
    """Pixels from all over the maps, by channel: enough for a covariance."""
    rows = pixels_of(maps).flatten(0, 1)
    if len(rows) <= _MAX_ROWS:
        return rows
    generator = torch.Generator().manual_seed(0)
    return rows[torch.randint(len(rows), (_MAX_ROWS,), generator=generator)]


def covariance(maps: Tensor) -> Tensor:
    rows = some_rows(maps)
    rows = rows - rows.mean(0)
    return rows.T @ rows / len(rows)


def damage(effects: Tensor) -> Tensor:
    """The divergence that changes cause, from each image's sum of gradient times change."""
    return effects.square().mean(0) / 2
