"""Adam, for all that Muon does not train."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

BETAS, EPSILON = (0.85, 0.98), 1e-8


class Adam:
    """PyTorch's fused step. Its `Optimizer` would spend a second importing the compiler."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        # The fused step pairs elements by address, so moments have their weight's layout.
        self._rows = [
            (one, torch.zeros_like(one), torch.zeros_like(one), one.new_zeros(()))
            for one in weights
        ]

    @property
    def state(self) -> list[Tensor]:
        return [value for _, *own in self._rows for value in own]

    @torch.no_grad()
    def step(self, rate: float | Tensor) -> None:
        if rows := [(row[0].grad, *row) for row in self._rows if row[0].grad is not None]:
            gradients, weights, means, squares, steps = map(list, zip(*rows, strict=True))
            adam(
                weights,
                gradients,
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=BETAS[0],
                beta2=BETAS[1],
                lr=rate,
                weight_decay=0,
                eps=EPSILON,
                maximize=False,
            )
