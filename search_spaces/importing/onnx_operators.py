"""Runs ONNX's operators as PyTorch calls, which the tracer then records.

Each function takes the operator's inputs in order, and its attributes as keywords. An input that a
newer opset moved out of the attributes has the attribute's name, so one function serves both.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import ceil, prod
from typing import Any

import torch
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional as F

from search_spaces.importing.recording import Unsupported

Numbers = Tensor | Sequence[int] | None
FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


def _listed(numbers: Numbers) -> list[Any]:
    return numbers.flatten().tolist() if isinstance(numbers, Tensor) else list(numbers or ())


def _arithmetic(function: Callable[[Any, Any], Any], *terms: Tensor) -> Tensor:
    """A lone number is passed as one, since a tensor would become a weight that is trained."""

    def combined(a: Tensor, b: Tensor) -> Any:
        if b.ndim == 0 < a.ndim:
            return function(a, b.item())
        return function(a.item() if a.ndim == 0 < b.ndim else a, b)

    result: Tensor = reduce(combined, terms)
    return result


def _divide(a: Tensor, b: Tensor) -> Tensor:
    if a.is_floating_point():
        return _arithmetic(operator.truediv, a, b)
    return torch.div(a, b, rounding_mode="trunc")


def _extreme(function: Callable[[Tensor, Tensor], Tensor], bound: str, *terms: Tensor) -> Tensor:
    def combined(a: Tensor, b: Tensor) -> Tensor:
        a, b = sorted((a, b), key=lambda term: term.numel() == 1)
        return a.clamp(**{bound: b.item()}) if b.numel() == 1 < a.numel() else function(a, b)

    return reduce(combined, terms)


def _margins(
    x: Tensor, kernel: Sequence[int], strides: Sequence[int], pads: Numbers, auto_pad: str
) -> tuple[list[int], list[int]]:
    """Returns the padding before and after each axis, for a window of this extent."""
    if not auto_pad.startswith("SAME"):
        amounts = _listed(pads) or [0] * 2 * len(kernel)
        return amounts[: len(kernel)], amounts[len(kernel) :]
    totals = [
        max(0, (ceil(side / stride) - 1) * stride + extent - side)
        for side, extent, stride in zip(x.shape[2:], kernel, strides, strict=True)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _last_axis_first(before: Sequence[int], after: Sequence[int]) -> list[int]:
    return [amount for pair in zip(before[::-1], after[::-1], strict=True) for amount in pair]


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    ones = [1] * (weight.ndim - 2)
    spread, steps = _listed(dilations) or ones, _listed(strides) or ones
    extent = [step * (side - 1) + 1 for step, side in zip(spread, weight.shape[2:], strict=True)]
    before, after = _margins(x, extent, steps, pads, auto_pad)
    if before != after:
        x, before = F.pad(x, _last_axis_first(before, after)), [0] * len(ones)
    convolve = F.conv1d if len(ones) == 1 else F.conv2d
    return convolve(x, weight, bias, steps, before, spread, group)


def _pool(
    kind: str,
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    storage_order: int = 0,
    strides: Numbers = None,
) -> Tensor:
    if len(kernel_shape) != 2 or set(_listed(dilations)) - {1}:
        raise Unsupported("with dilation, or in other than two dimensions")
    steps = _listed(strides) or [1, 1]
    before, after = _margins(x, kernel_shape, steps, pads, auto_pad)
    margins = _last_axis_first(before, after)

    def pooled(x: Tensor, padding: list[int], overhangs: bool) -> Tensor:
        if kind == "max":
            return F.max_pool2d(x, kernel_shape, steps, padding, ceil_mode=overhangs)
        return F.avg_pool2d(x, kernel_shape, steps, padding, overhangs, bool(count_include_pad))

    if before == after:
        return pooled(x, before, bool(ceil_mode))
    if kind == "max" or count_include_pad:
        fill = -torch.inf if kind == "max" else 0
        return pooled(F.pad(x, margins, value=fill), [0, 0], bool(ceil_mode))
    # The average leaves the padding out, so each window is divided by its share of real pixels.
    shares = pooled(F.pad(torch.ones(1, 1, *x.shape[2:]), margins), [0, 0], bool(ceil_mode))
    return pooled(F.pad(x, margins), [0, 0], bool(ceil_mode)) / shares


def _gemm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    weight = weight if transB else weight.T
    bias = None if bias is None else beta * bias.flatten().expand(len(weight))
    return F.linear(x.T if transA else x, alpha * weight, bias)


def _batch_norm(
    x: Tensor, *tensors: Tensor, epsilon: float = 1e-5, training_mode: int = 0, **_: Any
) -> Tensor:
    weight, bias, mean, variance = tensors
    return F.batch_norm(x, mean, variance, weight, bias, bool(training_mode), eps=epsilon)


def _instance_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Tensor:
    return F.group_norm(x, x.shape[1], weight, bias, epsilon)


def _group_norm(
    x: Tensor, weight: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, **_: Any
) -> Tensor:
    weight, bias = (v.repeat_interleave(x.shape[1] // len(v)) for v in (weight, bias))
    return F.group_norm(x, num_groups, weight, bias, epsilon)


def _grouped_rows(
    x: Tensor, weight: Tensor, bias: Tensor, shape: Tensor, epsilon: float = 1e-5
) -> Tensor:
    y = _group_norm(x, weight, bias, num_groups=len(weight), epsilon=epsilon)
    return y.reshape(len(y), *_listed(shape)[1:])


def _layer_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    return F.layer_norm(x, x.shape[axis:], weight, bias, epsilon)


def _response_norm(
    x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    return F.local_response_norm(x, size, alpha, beta, bias)


def _hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    is_usual = abs(alpha - 1 / 6) < 1e-6 and beta == 0.5
    return F.hardsigmoid(x) if is_usual else (x * alpha + beta).clamp(0, 1)


def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    low, high = (end.item() if isinstance(end, Tensor) else end for end in (min, max))
    return x if low is None and high is None else x.clamp(low, high)


def _reduce(
    function: Callable[..., Tensor],
    x: Tensor,
    axes: Numbers = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    if noop_with_empty_axes and not _listed(axes):
        return x
    return function(x, dim=_listed(axes) or list(range(x.ndim)), keepdim=bool(keepdims))


def _product(x: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    for axis in sorted((axis % x.ndim for axis in dim), reverse=True):
        x = x.prod(axis, keepdim)
    return x


def _reshape(x: Tensor, shape: Numbers, allowzero: int = 0) -> Tensor:
    sizes = [size or x.shape[axis] for axis, size in enumerate(_listed(shape))]
    return x.reshape(sizes)


def _squeeze(x: Tensor, axes: Numbers = None) -> Tensor:
    return x.squeeze(_listed(axes)) if _listed(axes) else x.squeeze()


def _unsqueeze(x: Tensor, axes: Numbers) -> Tensor:
    rank = x.ndim + len(_listed(axes))
    for axis in sorted(axis % rank for axis in _listed(axes)):
        x = x.unsqueeze(axis)
    return x


def _slice(
    x: Tensor, starts: Numbers, ends: Numbers, axes: Numbers = None, steps: Numbers = None
) -> Tensor:
    count = len(_listed(starts))
    for axis, start, end, step in zip(
        _listed(axes) or range(count),
        _listed(starts),
        _listed(ends),
        _listed(steps) or [1] * count,
        strict=True,
    ):
        kept = range(x.shape[axis])[start:end:step]
        if step == 1:
            x = x.narrow(axis, kept.start, len(kept))
        else:
            x = x.index_select(axis, torch.tensor(kept, dtype=torch.int64))
    return x


def _split(x: Tensor, split: Numbers = None, *, num_outputs: int, axis: int = 0) -> Any:
    return x.split(_listed(split) or ceil(x.shape[axis] / num_outputs), axis)


def _gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis %= x.ndim
    chosen = x.index_select(axis, indices.flatten() % x.shape[axis])
    return chosen.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _pad(
    x: Tensor, pads: Numbers, value: Any = None, axes: Numbers = None, mode: str = "constant"
) -> Tensor:
    amounts, before, after = _listed(pads), [0] * x.ndim, [0] * x.ndim
    for at, axis in enumerate(_listed(axes) or range(x.ndim)):
        before[axis], after[axis] = amounts[at], amounts[at + len(amounts) // 2]
    if not any(amounts):
        return x
    if mode == "constant":
        fill = 0.0 if value is None else float(value)
        return F.pad(x, _last_axis_first(before, after), value=fill)
    return F.pad(x, _last_axis_first(before[2:], after[2:]), mode.replace("edge", "replicate"))


def _resize(
    x: Tensor,
    roi: Numbers = None,
    scales: Numbers = None,
    sizes: Numbers = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    **_: Any,
) -> Tensor:
    """Other ways of placing the samples are left to the comparison with the file's own outputs."""
    scaled = [int(side * by) for side, by in zip(x.shape[2:], _listed(scales)[-2:], strict=False)]
    size = _listed(sizes)[-2:] or scaled
    if mode == "nearest":
        return F.interpolate(x, size)
    is_aligned = coordinate_transformation_mode == "align_corners"
    return F.interpolate(x, size, mode=f"bi{mode}", align_corners=is_aligned)


def _space_to_depth(x: Tensor, blocksize: int) -> Tensor:
    # ONNX puts a patch's pixels outermost, and PyTorch puts them innermost.
    return F.channel_shuffle(F.pixel_unshuffle(x, blocksize), x.shape[1])


def _cast(x: Tensor, to: int, **_: Any) -> Tensor:
    if to in FLOAT_TYPES:
        return x.float()
    return x.bool() if to == TensorProto.BOOL else x.long()


def _filled(shape: Tensor, value: Tensor | None = None) -> Tensor:
    return (torch.zeros(()) if value is None else value.reshape(())).expand(_listed(shape))


OPERATORS: dict[str, Callable[..., Any]] = {
    "Conv": _conv,
    "Gemm": _gemm,
    "MatMul": torch.matmul,
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": _instance_norm,
    "GroupNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "LRN": _response_norm,
    "MaxPool": partial(_pool, "max"),
    "AveragePool": partial(_pool, "average"),
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "Pad": _pad,
    "Resize": _resize,
    "SpaceToDepth": _space_to_depth,
    "Relu": torch.relu,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "PRelu": lambda x, slope: F.prelu(x, slope.flatten()),
    "Elu": lambda x, alpha=1.0: F.elu(x, alpha),
    "Selu": lambda x, **_: F.selu(x),
    "Gelu": lambda x, approximate="none": F.gelu(x, approximate=approximate),
    "Swish": lambda x, alpha=1.0: F.silu(x * alpha) / alpha,
    "Mish": F.mish,
    "Softplus": F.softplus,
    "Sigmoid": torch.sigmoid,
    "Tanh": torch.tanh,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": F.hardswish,
    "Clip": _clip,
    "Softmax": lambda x, axis: x.softmax(axis),
    "LogSoftmax": lambda x, axis: x.log_softmax(axis),
    **dict.fromkeys(("Add", "Sum"), partial(_arithmetic, operator.add)),
    "Sub": partial(_arithmetic, operator.sub),
    "Mul": partial(_arithmetic, operator.mul),
    "Div": _divide,
    "Pow": lambda x, exponent: x.pow(exponent.item() if exponent.numel() == 1 else exponent),
    "Max": partial(_extreme, torch.maximum, "min"),
    "Min": partial(_extreme, torch.minimum, "max"),
    "Sqrt": torch.sqrt,
    "Exp": torch.exp,
    "Neg": torch.neg,
    "Abs": torch.abs,
    "Reciprocal": torch.reciprocal,
    "ReduceMean": partial(_reduce, torch.mean),
    "ReduceSum": partial(_reduce, torch.sum),
    "ReduceMax": partial(_reduce, torch.amax),
    "ReduceL2": partial(_reduce, torch.linalg.vector_norm),
    "Reshape": _reshape,
    "Flatten": lambda x, axis=1: x.reshape(prod(x.shape[:axis]), -1),
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda x, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, _listed(shape))),
    "Tile": lambda x, repeats: x.repeat(_listed(repeats)),
    "Cast": _cast,
    "CastLike": lambda x, other, **_: x.to(other.dtype),
    "Identity": lambda x: x,
    "Dropout": lambda x, *_, **__: x,
    # `onnx_patterns` makes these three, which are not ONNX's own.
    "Linear": F.linear,
    "Silu": F.silu,
    "GroupedRows": _grouped_rows,
    # Exporters use the rest to work out shapes.
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Size": lambda x: torch.tensor(x.numel()),
    "ConstantOfShape": _filled,
    "Range": lambda start, end, step: torch.arange(start.item(), end.item(), step.item()),
    "ReduceProd": partial(_reduce, _product),
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else a % b,
    "Floor": torch.floor,
    "Ceil": torch.ceil,
    "Equal": torch.eq,
    "Less": torch.lt,
    "Greater": torch.gt,
    "Not": torch.logical_not,
    "Where": torch.where,
}
