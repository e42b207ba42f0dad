"""These calls are traced as the simpler calls that they stand for."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from search_spaces.importing.recording import Unsupported


def _variance(
    x: Tensor, dim: Any, unbiased: bool = True, keepdim: bool = False, correction: int | None = None
) -> Tensor:
    mean = (x - x.mean(dim, keepdim=True)).square().mean(dim, keepdim=keepdim)
    count = x.numel() // mean.numel()
    return mean * (count / (count - (unbiased if correction is None else correction)))


def _norm(
    x: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, ord: Any = 2, **_: Any
) -> Tensor:
    if p not in (2, "fro") or ord != 2:
        raise Unsupported("other than the Euclidean")
    return x.square().sum(dim, keepdim=keepdim).sqrt()


def _rms_norm(
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    mean = x.square().mean(list(range(-len(normalized_shape), 0)), keepdim=True)
    x = x * (mean + (torch.finfo().eps if eps is None else eps)).rsqrt()
    return x if weight is None else x * weight


def _normalize(x: Tensor, p: float, dim: int, eps: float, **_: Any) -> Tensor:
    return x / _norm(x, p, dim, keepdim=True).clamp(min=eps)


def _matmul(x: Tensor, other: Tensor) -> Tensor:
    if other.ndim == 2:
        return torch.nn.functional.linear(x, other.T)
    if other.shape[-1] > 1:
        raise Unsupported("of two matrices, as in attention")
    return (x * other.mT).sum(-1, keepdim=True)


def _glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = x.chunk(2, dim)
    return value * gate.sigmoid()


COMPOSITES: dict[str, Callable[..., Tensor]] = {
    "var": _variance,
    "std": lambda *args, **options: _variance(*args, **options).sqrt(),
    "norm": _norm,
    "linalg_vector_norm": _norm,
    "normalize": _normalize,
    "rms_norm": _rms_norm,
    "glu": _glu,
    **dict.fromkeys(("matmul", "mm", "bmm"), _matmul),
    "addcmul": lambda x, first, second, value=1: x + first * second * value,
    "lerp": lambda x, end, weight: x + (end - x) * weight,
    "min": lambda x, other: -torch.maximum(-x, -other),
    "minimum": lambda x, other: -torch.maximum(-x, -other),
}
