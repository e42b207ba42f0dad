"""Running a trained network on held-out images."""

from collections.abc import Mapping

import torch
from torch import Tensor

from search_spaces.backends.module import NetworkModule
from search_spaces.graph.costs import costs
from search_spaces.graph.network import Network

_BATCH_BYTES = 24_000_000  # of activations: larger batches fall out of the CPU's cache


def as_input(pixels: Tensor, device: torch.device) -> Tensor:
    return pixels.to(device) / 255


def trained_module(network: Network, weights: Mapping[str, Tensor]) -> NetworkModule:
    with torch.random.fork_rng(devices=[]):
        module = NetworkModule(network)
    module.load_state_dict(weights)
    return module.eval()


@torch.no_grad()
def predict(module: NetworkModule, pixels: Tensor, device: torch.device) -> Tensor:
    """The most likely class of each image."""
    module.eval().channels_last().to(device)
    size = min(256, max(4, _BATCH_BYTES // costs(module.network).peak_memory_bytes))
    batches = pixels.split(size if device.type == "cpu" else 256)
    return torch.cat([module(as_input(batch, device)).argmax(1) for batch in batches]).cpu()


def accuracy(module: NetworkModule, pixels: Tensor, labels: Tensor, device: torch.device) -> float:
    return int((predict(module, pixels, device) == labels).sum()) / len(labels)
