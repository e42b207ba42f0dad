"""Moving modules and images to a device, in a form that it computes correctly and fast."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from search_spaces.backends.module import NetworkModule
from search_spaces.graph import ops

APPLE_GPU = "mps"


def place(module: NetworkModule, device: torch.device) -> NetworkModule:
    """Moves the module to the device, in place, and returns it.

    Channels-last order is the fastest, but on Apple's GPUs it gives batch norms wrong gradients
    before PyTorch 2.14 (pytorch#175189). Those GPUs also refuse adaptive pooling between sizes that
    do not divide (pytorch#143864).
    """
    if device.type != APPLE_GPU:
        return module.channels_last().to(device)
    for node in module.network.nodes:
        if isinstance(node.op, ops.AdaptivePool):
            source_size = module.network.source_shape(node)[1:]
            module.set_submodule(node.name, _MatrixPool(source_size, node.shape[1:]))
    for parameter in module.parameters():
        parameter.data = parameter.data.contiguous()
    return module.to(device)


def as_input(pixels: Tensor, device: torch.device) -> Tensor:
    """Turns bytes into the numbers from 0 to 1 that a placed module takes."""
    images = pixels.to(device) / 255
    return images.contiguous() if device.type == APPLE_GPU else images


def release_caches(device: torch.device) -> None:
    """Apple's GPUs keep a compiled graph for every shape, and a search meets thousands."""
    if device.type == APPLE_GPU:
        torch.mps.empty_cache()


class _MatrixPool(nn.Module):
    """Adaptive average pooling as two matrix products, which work for any sizes."""

    rows: Tensor
    columns: Tensor

    def __init__(self, source_size: tuple[int, ...], size: tuple[int, ...]) -> None:
        super().__init__()
        for name, before, after in zip(("rows", "columns"), source_size, size, strict=True):
            averaging = F.adaptive_avg_pool1d(torch.eye(before), after)
            self.register_buffer(name, averaging, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.rows.T @ x @ self.columns
