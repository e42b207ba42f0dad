"""Records calls of `torch.nn.functional` as nodes.

Each function here takes its arguments as PyTorch's does.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from search_spaces.graph import ops
from search_spaces.graph.builder import Value
from search_spaces.graph.ops.pointwise import ACTIVATIONS, UNBOUNDED
from search_spaces.importing.layouts import (
    View,
    as_flat,
    as_map,
    as_rows,
    from_rows,
    select_channels,
    to_map,
)
from search_spaces.importing.recording import Recording, Unsupported

Sizes = int | Sequence[int]


def _pair(size: Sizes) -> ops.Pair:
    down, across, *_ = [size] * 2 if isinstance(size, int) else [*size] * 2
    return int(down), int(across)


def _channels_first(graph: Recording, x: View) -> Value:
    return as_flat(graph, x) if len(x.shape) == 2 else as_map(graph, x)


def conv2d(
    graph: Recording,
    x: View,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> View:
    value = as_map(graph, x)
    kernel = _pair(weight.shape[2:])
    spread = _pair(dilation)
    if isinstance(padding, str):
        down, across = (
            step * (side - 1) if padding == "same" else 0
            for step, side in zip(spread, kernel, strict=True)
        )
        if down % 2 or across % 2:
            value = graph.add(value, ops.Pad((0, down % 2), (0, across % 2)))
        padding = (down // 2, across // 2)
    op = ops.Conv(
        len(weight), kernel, _pair(stride), _pair(padding), groups, bias is not None, spread
    )
    return View(graph.add(value, op, weight=weight, bias=bias))


def conv1d(
    graph: Recording,
    x: View,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> View:
    kernel = weight.shape[2]
    sizes = (*weight.shape[:2], x.area, _pair(stride)[0], _pair(dilation)[0])
    same = padding == "same" if isinstance(padding, str) else 2 * _pair(padding)[0] + 1 == kernel
    if set(sizes) != {1} or not same:
        raise Unsupported("except as one filter along pooled channels")
    value, pixels = as_rows(graph, x)
    op = ops.ChannelConv(kernel, bias is not None)
    return from_rows(graph, graph.add(to_map(graph, value), op, weight=weight, bias=bias), pixels)


def linear(graph: Recording, x: View, weight: Tensor, bias: Tensor | None = None) -> View:
    positions = x.positions
    if positions.numel() > x.shape[-1]:  # There is a row for each pixel.
        value, pixels = as_rows(graph, x)
        conv = ops.Conv(len(weight), bias=bias is not None)
        value = graph.add(value, conv, weight=weight[:, :, None, None], bias=bias)
        return from_rows(graph, value, pixels)
    # The weights' columns are put in the order of the features, which costs nothing later.
    in_order, order = positions.flatten().sort()
    value = as_flat(graph, View(x.value, in_order))
    op = ops.Linear(len(weight), bias is not None)
    value = graph.add(value, op, weight=weight[:, order], bias=bias)
    return from_rows(graph, value, torch.zeros_like(positions[..., :1]))


def batch_norm(
    graph: Recording,
    x: View,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> View:
    if training:
        raise Unsupported("without stored statistics")
    statistics = {"running_mean": running_mean, "running_var": running_var}
    value = _channels_first(graph, x)
    return View(graph.add(value, ops.BatchNorm(eps), weight=weight, bias=bias, **statistics))


def layer_norm(
    graph: Recording,
    x: View,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> View:
    if len(normalized_shape) != 1:
        raise Unsupported("over more than the channels")
    value, pixels = as_rows(graph, x)
    return from_rows(graph, graph.add(value, ops.LayerNorm(eps), weight=weight, bias=bias), pixels)


def group_norm(
    graph: Recording,
    x: View,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> View:
    op = ops.GroupNorm(num_groups, eps)
    return View(graph.add(as_map(graph, x), op, weight=weight, bias=bias))


def instance_norm(
    graph: Recording, x: View, use_input_stats: bool, eps: float, **tensors: Any
) -> View:
    if not use_input_stats:
        return batch_norm(graph, x, eps=eps, **tensors)
    return group_norm(graph, x, x.shape[1], tensors["weight"], tensors["bias"], eps)


def local_response_norm(
    graph: Recording, x: View, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> View:
    return View(graph.add(as_map(graph, x), ops.ResponseNorm(size, alpha, beta, k)))


def prelu(graph: Recording, x: View, weight: Tensor) -> View:
    return View(graph.add(_channels_first(graph, x), ops.PReLU(len(weight) == 1), weight=weight))


def _pool(graph: Recording, x: View, op: ops.Pool) -> View:
    value = as_map(graph, x)
    is_global = op.kernel == value.shape[1:] and op.padding == (0, 0)
    return View(graph.add(value, ops.GlobalPool(op.kind) if is_global else op))


def max_pool2d(
    graph: Recording,
    x: View,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> View:
    if _pair(dilation) != (1, 1):
        raise Unsupported("with dilation")
    sizes = _pair(kernel_size), _pair(stride or kernel_size), _pair(padding)
    return _pool(graph, x, ops.Pool("max", *sizes, bool(ceil_mode)))


def avg_pool2d(
    graph: Recording,
    x: View,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> View:
    if divisor_override:
        raise Unsupported("with its own divisor")
    sizes = _pair(kernel_size), _pair(stride or kernel_size), _pair(padding)
    counts_padding = bool(count_include_pad) and sizes[2] != (0, 0)
    return _pool(graph, x, ops.Pool("average", *sizes, bool(ceil_mode), counts_padding))


def adaptive_pool(kind: str, graph: Recording, x: View, *_: Any, **__: Any) -> View:
    value = as_map(graph, x)
    size = _pair(graph.result_shape[2:])
    if size == (1, 1):
        return View(graph.add(value, ops.GlobalPool(kind)))
    if kind == "average":
        return View(graph.add(value, ops.AdaptivePool(size)))
    if value.shape[1] % size[0] or value.shape[2] % size[1]:
        raise Unsupported("with windows of different sizes")
    return max_pool2d(graph, View(value), (value.shape[1] // size[0], value.shape[2] // size[1]))


def interpolate(
    graph: Recording, x: View, mode: str, align_corners: bool | None, antialias: bool, **_: Any
) -> View:
    if mode not in ("nearest", "bilinear") or antialias:
        raise Unsupported("except as plain nearest or bilinear")
    op = ops.Resize(_pair(graph.result_shape[2:]), mode == "bilinear", bool(align_corners))
    return View(graph.add(as_map(graph, x), op))


def pad(
    graph: Recording,
    x: View,
    pad: Sequence[int],
    mode: str = "constant",
    value: float | None = None,
) -> View:
    left, right, top, bottom, before, after, *batch = [*map(int, pad), *[0] * 6]
    if mode == "circular" or any(batch) or min(before, after) < 0 or (value and (before or after)):
        raise Unsupported("of this kind")
    y = as_map(graph, x)
    if any((left, right, top, bottom)):
        fill = max(-UNBOUNDED, min(value or 0.0, UNBOUNDED))
        y = graph.add(y, ops.Pad((top, bottom), (left, right), mode, fill))
    if before or after:
        order = list(range(y.channels + before + after))
        order = order[len(order) - before :] + order[: len(order) - before]
        y = select_channels(graph, graph.add(y, ops.Widen(len(order))), order)
    return View(y)


def pointwise(graph: Recording, x: View, op: ops.Op) -> View:
    return View(graph.add(x.value, op), x.moved)


def _dropout(
    whole_channels: bool, graph: Recording, x: View, p: float, training: bool = False, **_: Any
) -> View:
    if training and p:
        raise Unsupported("that is active in eval mode; give it training=self.training")
    op = ops.Dropout(p, whole_channels and len(x.value.shape) == 3)
    return pointwise(graph, x, op) if p else x


def _clamp(low: float | None, high: float | None) -> ops.Op:
    if not all(end is None or isinstance(end, int | float) for end in (low, high)):
        raise Unsupported("between tensors")
    low = -UNBOUNDED if low is None else max(low, -UNBOUNDED)
    high = UNBOUNDED if high is None else min(high, UNBOUNDED)
    if low == 0 and high in (6, UNBOUNDED):
        return ops.Activation("relu6" if high == 6 else "relu")
    return ops.Clamp(low, high)


def _softplus(beta: float = 1, threshold: float = 20) -> ops.Op:
    if beta != 1:
        raise Unsupported("with a beta")
    return ops.Activation("softplus")


def _power(exponent: float) -> ops.Op:
    if not isinstance(exponent, int | float):
        raise Unsupported("with a tensor as exponent")
    return ops.Power(exponent)


def _constant(op: ops.Op) -> Callable[..., ops.Op]:
    return lambda *_, **__: op


_POINTWISE: dict[str, Callable[..., ops.Op]] = {
    **{name: _constant(ops.Activation(name)) for name in ACTIVATIONS},
    "gelu": lambda approximate="none": ops.Activation(
        "gelu_tanh" if approximate == "tanh" else "gelu"
    ),
    "softplus": _softplus,
    "leaky_relu": lambda negative_slope=0.01, inplace=False: ops.LeakyReLU(negative_slope),
    "elu": lambda alpha=1.0, inplace=False: ops.ELU(alpha),
    "hardtanh": lambda min_val=-1.0, max_val=1.0, inplace=False: _clamp(min_val, max_val),
    **dict.fromkeys(("clamp", "clip", "clamp_min"), lambda min=None, max=None: _clamp(min, max)),
    "clamp_max": lambda max: _clamp(None, max),
    "pow": _power,
    "square": _constant(ops.Power(2)),
    "sqrt": _constant(ops.Power(0.5)),
    "rsqrt": _constant(ops.Power(-0.5)),
    "reciprocal": _constant(ops.Power(-1)),
    "neg": _constant(ops.Affine(-1)),
    "abs": _constant(ops.LeakyReLU(-1)),
    "zeros_like": _constant(ops.Affine(0)),
    "ones_like": _constant(ops.Affine(0, 1)),
}


def _applying(make: Callable[..., ops.Op]) -> Callable[..., View]:
    return lambda graph, x, *args, **options: pointwise(graph, x, make(*args, **options))


_BY_OWN_NAME: tuple[Callable[..., View], ...] = (
    *(conv2d, conv1d, linear, prelu, max_pool2d, avg_pool2d, interpolate, pad),
    *(batch_norm, layer_norm, group_norm, instance_norm, local_response_norm),
)
# In these calls, only the first argument may come from the image.
LAYERS: dict[str, Callable[..., View]] = {
    **{function.__name__: function for function in _BY_OWN_NAME},
    **{name: _applying(make) for name, make in _POINTWISE.items()},
    "adaptive_avg_pool2d": partial(adaptive_pool, "average"),
    "adaptive_max_pool2d": partial(adaptive_pool, "max"),
    "dropout": partial(_dropout, False),
    "dropout2d": partial(_dropout, True),
}
