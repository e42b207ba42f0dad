"""Running a trained network on held-out images."""

from collections.abc import Mapping

import torch
from torch import Tensor

from evaluators.data.pixels import Pixels
from evaluators.training.placement import as_input, place
from evaluators.training.recovery import run_with_recovery
from search_spaces.backends.module import NetworkModule
from search_spaces.graph.costs import costs
from search_spaces.graph.network import Network

# A batch's activations may take so many bytes. A larger batch falls out of a CPU's cache. Both were
# chosen by hand, and affect only speed.
_CPU_BATCH_BYTES = 24_000_000
_GPU_BATCH_BYTES = 400_000_000


def trained_module(network: Network, weights: Mapping[str, Tensor]) -> NetworkModule:
    with torch.random.fork_rng(devices=[]):
        module = NetworkModule(network)
    module.load_state_dict(weights)
    return module.eval()


def inference_batch(network: Network, device: torch.device) -> int:
    room = _CPU_BATCH_BYTES if device.type == "cpu" else _GPU_BATCH_BYTES
    return min(256, max(4, room // costs(network).peak_memory_bytes))


@torch.no_grad()
def outputs_of(module: NetworkModule, pixels: Pixels, device: torch.device) -> Tensor:
    """Returns the network's raw outputs for these images, on the CPU.

    If the device cannot run the network on even one image at a time, raises `TrainingError`.
    """

    def attempt(batch_size: int) -> Tensor:
        place(module.eval(), device)
        batches = pixels.split(batch_size)
        return torch.cat([module(as_input(batch, device)).cpu() for batch in batches])

    return run_with_recovery(attempt, inference_batch(module.network, device), 1, device)
