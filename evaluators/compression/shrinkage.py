"""Sparsity training: after each step, whole channels are pulled towards zero.

These are proximal steps. A penalty in the loss would be rescaled by Adam and Muon.
"""

import torch
from torch import Tensor

from evaluators.compression import names
from search_spaces.backends.module import NetworkModule
from search_spaces.graph import ops
from search_spaces.surgery.layers import is_dense

# A step at the full rate takes this share of the layer's mean size. It was chosen by hand.
_PULL = 0.003


@torch.no_grad()
def shrink_scales(module: NetworkModule, progress: float, rate: float) -> None:
    """Applies an L1 penalty to the batch norms' scales (network slimming, Liu et al., 2017)."""
    for node in module.network.nodes:
        if isinstance(node.op, ops.BatchNorm):
            scales = module.get_parameter(f"{node.name}.weight")
            if not scales.requires_grad:  # Nothing would pull the useful ones back.
                continue
            mean = scales.abs().mean()
            scales.mul_(_shrunk(scales.abs(), rate))
            scales.mul_(mean / (scales.abs().mean() + 1e-12))  # Otherwise all would fade alike.


@torch.no_grad()
def shrink_groups(module: NetworkModule, progress: float, rate: float) -> None:
    """Applies the group lasso (Wen et al., 2016) to each filter and to each input channel."""
    for position, node in enumerate(module.network.nodes):
        if is_dense(node.op) and position != module.network.classifier:
            weight = module.get_parameter(f"{node.name}.weight")
            if not weight.requires_grad:
                continue
            for axis in (0, 1):
                others = [at for at in range(weight.ndim) if at != axis]
                weight.mul_(_shrunk(torch.linalg.vector_norm(weight, 2, others, True), rate))


def _shrunk(sizes: Tensor, rate: float) -> Tensor:
    return (1 - _PULL * rate * sizes.mean() / (sizes + 1e-12)).relu()


SHRINKAGE = {names.BN_SCALE: shrink_scales, names.GROUP_LASSO: shrink_groups}
