"""Adam, for the weights that Muon does not train."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

BETAS = (0.85, 0.98)  # These were chosen by hand. They forget sooner than the usual ones.
EPSILON = 1e-8  # This is PyTorch's default.


class _Slot(NamedTuple):
    """A weight and the state that Adam keeps for it."""

    weight: Tensor
    mean: Tensor
    mean_square: Tensor
    steps: Tensor


class Adam:
    """Calls PyTorch's fused step directly, as its `Optimizer` spends a second on imports."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        # The fused step pairs elements by address, so moments have their weight's layout.
        self._slots = [
            _Slot(weight, torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(()))
            for weight in weights
        ]

    @property
    def state(self) -> list[Tensor]:
        return [
            value for slot in self._slots for value in (slot.mean, slot.mean_square, slot.steps)
        ]

    @torch.no_grad()
    def step(self, rate: float | Tensor) -> None:
        slots = [slot for slot in self._slots if slot.weight.grad is not None]
        if not slots:
            return
        weights, means, mean_squares, steps = map(list, zip(*slots, strict=True))
        adam(
            params=weights,
            grads=[weight.grad for weight in weights],
            exp_avgs=means,
            exp_avg_sqs=mean_squares,
            max_exp_avg_sqs=[],
            state_steps=steps,
            fused=True,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=rate,
            weight_decay=0,
            eps=EPSILON,
            maximize=False,
        )
