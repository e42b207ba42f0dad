"""NWOT (Mellor et al., 2021): how well an untrained network's activations tell images apart."""

import torch
from torch import Tensor

from search_spaces.backends.module import NetworkModule
from search_spaces.graph.network import Network
from search_spaces.graph.ops import ELU, Activation, LeakyReLU, PReLU, Shape

BATCH = 16


def noise_images(shape: Shape) -> Tensor:
    """For scoring without data; the paper finds that noise ranks networks as images do."""
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (BATCH, *shape), dtype=torch.uint8, generator=generator)


@torch.no_grad()
def nwot(network: Network, pixels: Tensor, seed: int = 0) -> float:
    """The log-determinant of the matrix that counts the units on which two images agree."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        module = NetworkModule(network).channels_last().use_batch_statistics()
    agreement = torch.zeros(len(pixels), len(pixels), dtype=torch.float64)

    def count(layer: torch.nn.Module, inputs: tuple[Tensor]) -> None:
        units = inputs[0].movedim(1, -1).flatten(1)  # a view, in channels-last order
        signs = (units > 0).float().sub_(0.5)
        agreement.add_(2 * (signs @ signs.T) + signs.shape[1] / 2)

    for node in network.nodes:
        if isinstance(node.op, Activation | ELU | LeakyReLU | PReLU):
            module.get_submodule(node.name).register_forward_pre_hook(count)
    module((pixels / 127.5 - 1).contiguous(memory_format=torch.channels_last))
    # The identity keeps the score finite when two images are the same.
    return float(torch.logdet(agreement + torch.eye(len(pixels))))
