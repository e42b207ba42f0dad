"""Muon (Jordan et al., 2024), for kernels and hidden linear layers."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

# The momentum and the number of iterations were chosen by hand. The polynomial is Jordan's.
MOMENTUM = 0.6
_ITERATIONS = 3
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_TINY = 1e-20


class Muon:
    """Turns each kernel by a set angle, towards its orthogonalised momentum.

    Each is held at the norm it starts with, which a batch norm would cancel anyway. The learning
    rate is then an angle, which means the same in every network and needs no weight decay.
    """

    def __init__(self, kernels: Mapping[str, Tensor], depthwise: set[str]) -> None:
        self.kernels = kernels
        self.depthwise = depthwise
        self.norms = {name: float(kernel.detach().norm()) for name, kernel in kernels.items()}
        self.momentum = {name: torch.zeros_like(kernel) for name, kernel in kernels.items()}

    @torch.no_grad()
    def step(self, angle: float | Tensor) -> None:
        for name, kernel in self.kernels.items():
            if kernel.grad is None:  # It is frozen, or its path was dropped.
                continue
            momentum = self.momentum[name].lerp_(kernel.grad, 1 - MOMENTUM)
            nesterov = _matrix(kernel.grad.lerp_(momentum, MOMENTUM))
            if name in self.depthwise:  # Each filter is a layer of its own.
                update = F.normalize(nesterov, dim=1, eps=_TINY)
            else:
                update = orthogonalize(nesterov)
            rows, columns = update.shape
            # With many inputs per output, successive updates agree less, so longer steps pay.
            # The exponent was chosen by hand.
            length = angle * max(1, columns / rows) ** (1 / 3) * self.norms[name]
            update *= length / (update.norm() + _TINY)
            kernel.sub_(update.view(kernel.movedim(1, -1).shape).movedim(-1, 1))
            kernel.mul_(self.norms[name] / (kernel.norm() + _TINY))


def orthogonalize(matrix: Tensor) -> Tensor:
    """Pushes the singular values towards 1.

    Newton-Schulz runs on the small Gram matrix, and the wide one is multiplied just twice.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T.contiguous()
    a, b, c = _NEWTON_SCHULZ
    gram = matrix @ matrix.T
    scale = gram.norm() + _TINY
    gram /= scale
    product: Tensor | None = None
    for iteration in range(_ITERATIONS):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        product = factor if product is None else factor @ product
        if iteration < _ITERATIONS - 1:
            gram = factor @ gram @ factor
    assert product is not None
    return torch.mm(product / scale.sqrt(), matrix)


def _matrix(kernel: Tensor) -> Tensor:
    """Returns one row for each filter. That is a view if the kernel is channels-last."""
    return kernel.movedim(1, -1).reshape(len(kernel), -1)
