"""Mixed precision: 16-bit activations on a CUDA device, with weights and losses in 32 bits."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

_BF16_CAPABILITY = 8  # older GPUs only emulate it
_FP16_LOSS_SCALE = 256.0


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
        """The outputs are in 32 bits."""
        is_mixed = self.dtype != torch.float32
        # A CUDA graph cannot hold cached casts.
        with torch.autocast(self.device, self.dtype if is_mixed else None, is_mixed, False):
            return [output.float() for output in forward(*inputs)]

    def backward(self, loss: Tensor) -> None:
        torch.autograd.backward(loss * _FP16_LOSS_SCALE if self.dtype == torch.float16 else loss)

    def unscale(self, weights: Iterable[Tensor]) -> None:
        """A fixed scale, with overflows zeroed: adapting it would wait for the device each step."""
        if self.dtype == torch.float16:
            for weight in weights:
                if weight.grad is not None:
                    weight.grad.div_(_FP16_LOSS_SCALE).nan_to_num_(0, 0, 0)
