"""Runs any module in float32 on the CPU, without changing or copying it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_OTHER_FLOATS = (torch.float16, torch.bfloat16, torch.float64)
_CONVERSIONS = {"half", "bfloat16", "double", "cuda"}
# Hooks for Grad-CAM and the like make these calls, which fail where there is no gradient.
_GRADIENT_CALLS = {"register_hook", "retain_grad"}


class PlainInference(TorchFunctionMode):
    """Converts the arguments of each call, so that casts inside `forward` are covered too."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func.__name__ in _GRADIENT_CALLS:
            return None
        if func.__name__ in _CONVERSIONS:
            return _plain(args[0]).float()
        options = {key: _plain(value) for key, value in (kwargs or {}).items()}
        with torch.autocast("cpu", enabled=False):
            return func(*map(_plain, args), **options)


def _plain(argument: Any) -> Any:
    if type(argument) in (list, tuple):
        return type(argument)(map(_plain, argument))
    if isinstance(argument, torch.dtype) and argument in _OTHER_FLOATS:
        return torch.float32
    if isinstance(argument, Tensor) and argument.dtype in _OTHER_FLOATS:
        return argument.float().cpu()
    if isinstance(argument, Tensor) and argument.device.type != "cpu":
        return argument.cpu()
    return argument
