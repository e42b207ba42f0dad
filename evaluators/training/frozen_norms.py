"""Fine-tuning with the batch norms' statistics held as they came."""

from functools import partial
from math import prod

import torch
from torch import Tensor, nn

from search_spaces.backends.module import NetworkModule
from search_spaces.graph import ops


def freeze_norms(module: NetworkModule) -> None:
    """Keeps the statistics of each feature map's batch norm, and folds it into its convolution.

    A norm is then a scale and a shift, which cost nothing when they are applied to the kernel and
    not to the feature map. The state dict stays the same, and both can still learn.

    A norm of pooled features stays live: it costs next to nothing, and keeps them from dying.
    """
    nodes, readers = module.network.nodes, module.network.readers()
    for node in nodes:
        if not isinstance(node.op, ops.BatchNorm) or prod(node.shape[1:]) == 1:
            continue
        norm, source = module.get_submodule(node.name).eval(), nodes[node.inputs[0]]
        if isinstance(source.op, ops.Conv) and len(readers[node.inputs[0]]) == 1:
            conv = module.get_submodule(source.name)
            if type(conv) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d):
                # A trained scale would need the gradient of a kernel that is frozen.
                norm.requires_grad_(conv.weight.requires_grad)
                vars(conv)["forward"] = partial(_folded, conv, norm)
                vars(norm)["forward"] = nn.Identity().forward


def _folded(conv: nn.Conv2d, norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    mean, variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
    scale = norm.weight * torch.rsqrt(variance + norm.eps)
    shift = norm.bias + scale * (-mean if conv.bias is None else conv.bias - mean)
    result: Tensor = conv._conv_forward(x, conv.weight * scale[:, None, None, None], shift)
    return result
