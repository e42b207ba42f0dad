"""Mixed precision: 16-bit activations on a CUDA device, with weights and losses in 32 bits."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

_BF16_CAPABILITY = 8  # Older GPUs only emulate bfloat16.
_FP16_LOSS_SCALE = 256.0  # This keeps small gradients from vanishing. It was chosen by hand.


class Precision(NamedTuple):
    device: str
    dtype: torch.dtype

    @classmethod
    def of(cls, device: torch.device) -> "Precision":
        if device.type != "cuda":
            return cls("cpu", torch.float32)
        has_bf16 = torch.cuda.get_device_capability(device)[0] >= _BF16_CAPABILITY
        return cls(device.type, torch.bfloat16 if has_bf16 else torch.float16)

    def run(self, forward: Callable[..., list[Tensor]], *inputs: Any) -> list[Tensor]:
        """Calls `forward` in this precision, and returns its outputs in 32 bits."""
        is_mixed = self.dtype != torch.float32
        # A CUDA graph cannot hold cached casts.
        dtype = self.dtype if is_mixed else None
        with torch.autocast(self.device, dtype, enabled=is_mixed, cache_enabled=False):
            return [output.float() for output in forward(*inputs)]

    def backward(self, loss: Tensor) -> None:
        torch.autograd.backward(loss * _FP16_LOSS_SCALE if self.dtype == torch.float16 else loss)

    def unscale(self, weights: Iterable[Tensor]) -> None:
        """Undoes the loss scale, and zeroes overflows. Adapting the scale would stall each step."""
        if self.dtype == torch.float16:
            for weight in weights:
                if weight.grad is not None:
                    weight.grad.div_(_FP16_LOSS_SCALE).nan_to_num_(0, 0, 0)
