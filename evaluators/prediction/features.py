"""What a network sees in an image, at every depth.

The last layers alone would not do: training fits them to the labels, right or wrong, and makes them
ignore whatever the classes do not need.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from evaluators.data.pixels import Pixels
from evaluators.training.inference import inference_batch
from evaluators.training.placement import as_input, place
from search_spaces.backends.module import NetworkModule
from search_spaces.graph import ops
from search_spaces.graph.network import Network

_ACTIVATIONS = (ops.Activation, ops.LeakyReLU, ops.ELU, ops.PReLU)
_MAX_LAYERS = 24  # It was chosen by hand, and bounds the features of a deep network.
_LAST_SHARE = 0.1  # of the layers are left out; on flowers, they hid some wrong labels
_DEVIATION_FLOOR = 0.01  # of the mean deviation, so that a nearly dead channel is not amplified


@torch.no_grad()
def features_of(module: NetworkModule, pixels: Pixels, device: torch.device) -> Tensor:
    """Returns a row for each image: the channels' means of several layers, each of unit length."""
    positions, rows = _positions(module.network), []
    place(module.eval(), device)
    for batch in pixels.split(inference_batch(module.network, device)):
        *maps, _ = module.forward_with_features(as_input(batch, device), positions)
        means = [each.mean((2, 3)) if each.ndim == 4 else each for each in maps]
        rows.append(torch.cat([normalize(mean) for mean in means], 1).cpu())
    return torch.cat(rows)


def deviations(features: Tensor) -> Tensor:
    """Returns what to divide each feature by, so that all count alike."""
    spread = features.std(0, correction=0)
    return spread + _DEVIATION_FLOOR * spread.mean() + torch.finfo().eps


def _positions(network: Network) -> list[int]:
    maps = [
        position
        for position, node in enumerate(network.nodes)
        if isinstance(node.op, _ACTIVATIONS) and max(node.shape[1:], default=1) > 1
    ]
    del maps[len(maps) - int(_LAST_SHARE * len(maps)) :]
    return maps[:: -1 - len(maps) // _MAX_LAYERS] or [network.nodes[-1].inputs[0]]
