"""Maps each primitive to PyTorch. The training module and the exported source both read this."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from search_spaces.backends import custom_layers as custom
from search_spaces.graph import ops
from search_spaces.graph.network import Network, Node

_WIDEST_REGISTER = 16  # An AVX-512 register holds this many floats.

_ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "hardswish": nn.Hardswish,
    "silu": nn.SiLU,
    "gelu": nn.GELU,
    "mish": nn.Mish,
    "selu": nn.SELU,
    "softplus": nn.Softplus,
    "sigmoid": nn.Sigmoid,
    "hardsigmoid": nn.Hardsigmoid,
    "tanh": nn.Tanh,
    "exp": custom.Exp,
}


class Layer(NamedTuple):
    """Describes a call to a class of `torch.nn` or of `custom_layers`."""

    kind: type[nn.Module]
    arguments: dict[str, Any]


class Operator(NamedTuple):
    template: str  # This is source text, with {} for each input.
    function: Callable[..., Tensor]


def torch_form(network: Network, node: Node) -> Layer | Operator:
    if isinstance(node.op, ops.Elementwise | ops.Concat):
        return _operator(node.op, ["{}"] * len(node.inputs))
    kind, arguments = _layer(node.op, network.source_shape(node))
    return Layer(kind, arguments)


def is_thin_and_strided(op: ops.Op, source: ops.Shape) -> bool:
    """Returns whether oneDNN overflows when it trains this layer in channels-last order."""
    if not isinstance(op, ops.Conv) or op.kernel != (1, 1) or op.padding != (0, 0):
        return False
    return op.stride != (1, 1) and source[0] // op.groups < _WIDEST_REGISTER


def _operator(op: ops.Op, slots: list[str]) -> Operator:
    match op:
        case ops.Add():
            return Operator(" + ".join(slots), _add)
        case ops.Subtract():
            return Operator("{} - {}", operator.sub)
        case ops.Multiply():
            return Operator("{} * {}", operator.mul)
        case ops.Divide():
            return Operator("{} / {}", operator.truediv)
        case ops.Maximum():
            return Operator("torch.maximum({}, {})", torch.maximum)
    return Operator(f"torch.cat([{', '.join(slots)}], 1)", _concat)


def _add(*terms: Tensor) -> Tensor:
    return functools.reduce(operator.add, terms)


def _concat(*parts: Tensor) -> Tensor:
    return torch.cat(parts, 1)


def _layer(op: ops.Op, source: ops.Shape) -> tuple[type[nn.Module], dict[str, Any]]:
    channels = source[0]
    is_flat = len(source) == 1
    match op:
        case ops.Conv():
            sizes = {"in_channels": channels, "out_channels": op.channels, **_window(op)}
            rest = {"dilation": _square(op.dilation), "groups": op.groups, "bias": op.bias}
            return nn.Conv2d, sizes | rest
        case ops.ChannelConv(kernel, bias):
            return custom.ChannelConv, {"kernel_size": kernel, "bias": bias}
        case ops.Linear(features, bias):
            return nn.Linear, {"in_features": channels, "out_features": features, "bias": bias}

        case ops.Normalize():
            return custom.Normalize, {"channels": channels}
        case ops.BatchNorm(eps):
            arguments = {"num_features": channels, "eps": eps}
            return nn.BatchNorm1d if is_flat else nn.BatchNorm2d, arguments
        case ops.LayerNorm(eps):
            arguments = {"normalized_shape": channels, "eps": eps}
            return nn.LayerNorm if is_flat else custom.LayerNorm2d, arguments
        case ops.GroupNorm(groups, eps):
            return nn.GroupNorm, {"num_groups": groups, "num_channels": channels, "eps": eps}
        case ops.ResponseNorm(size, alpha, beta, k):
            return custom.ResponseNorm, {"size": size, "alpha": alpha, "beta": beta, "k": k}
        case ops.Mask():
            return custom.Mask, {"size": source[1:]}
        case ops.Gain():
            return custom.Gain, {"channels": op.params(source)}
        case ops.Bias():
            return custom.Bias, {"channels": op.params(source)}
        case ops.PReLU():
            return nn.PReLU, {"num_parameters": op.params(source)}

        case ops.Activation("gelu_tanh"):
            return nn.GELU, {"approximate": "tanh"}
        case ops.Activation(function):
            return _ACTIVATIONS[function], {}
        case ops.LeakyReLU(slope):
            return nn.LeakyReLU, {"negative_slope": slope}
        case ops.ELU(alpha):
            return nn.ELU, {"alpha": alpha}
        case ops.Affine(factor, offset):
            return custom.Affine, {"factor": factor, "offset": offset}
        case ops.Power(exponent):
            return custom.Power, {"exponent": exponent}
        case ops.Clamp(low, high):
            return nn.Hardtanh, {"min_val": low, "max_val": high}
        case ops.Dropout(rate, whole_channels):
            return nn.Dropout2d if whole_channels else nn.Dropout, {"p": rate}
        case ops.DropPath(rate):
            return custom.DropPath, {"rate": rate}
        case ops.Join(drop):
            return custom.Join, {"drop": drop}

        case ops.Pool("max"):
            return nn.MaxPool2d, {**_window(op), "ceil_mode": op.ceil}
        case ops.Pool():
            # Without padding the flag has no effect, so it keeps PyTorch's default.
            counted = op.counts_padding or op.padding == (0, 0)
            return nn.AvgPool2d, {**_window(op), "ceil_mode": op.ceil, "count_include_pad": counted}
        case ops.GlobalPool(kind):
            return nn.AdaptiveMaxPool2d if kind == "max" else nn.AdaptiveAvgPool2d, {
                "output_size": 1
            }
        case ops.AdaptivePool((height, width)):
            return custom.AdaptivePool, {"height": height, "width": width}
        case ops.Resize(size, True, aligned):
            return nn.Upsample, {"size": size, "mode": "bilinear", "align_corners": aligned}
        case ops.Resize(size):
            return nn.Upsample, {"size": size}
        case ops.Pad(rows, columns, "constant", value):
            return nn.ConstantPad2d, {"padding": columns + rows, "value": value}
        case ops.Pad(rows, columns, mode):
            mirrored = mode == "reflect"
            return nn.ReflectionPad2d if mirrored else nn.ReplicationPad2d, {
                "padding": columns + rows
            }
        case ops.SpaceToDepth(size):
            return nn.PixelUnshuffle, {"downscale_factor": size}
        case ops.Flatten():
            return nn.Flatten, {}
        case ops.Unflatten():
            return nn.Unflatten, {"dim": 1, "unflattened_size": (-1, 1, 1)}

        case ops.Slice(start, stop):
            return custom.Slice, {"start": start, "stop": stop}
        case ops.Shuffle(groups):
            return custom.Shuffle, {"groups": groups}
        case ops.Widen(total):
            return custom.Widen, {"channels": total}
        case ops.ChannelPool(kind, groups):
            return custom.ChannelPool, {"kind": kind, "groups": groups}
        case ops.Softmax(0, log):
            return nn.LogSoftmax if log else nn.Softmax, {"dim": 1}
        case ops.Softmax(branches, log):
            return custom.BranchSoftmax, {"branches": branches, "log": log}
    raise TypeError(f"{op} has no PyTorch form")


def _window(op: ops.Conv | ops.Pool) -> dict[str, Any]:
    sizes = {"kernel_size": op.kernel, "stride": op.stride, "padding": op.padding}
    return {name: _square(size) for name, size in sizes.items()}


def _square(pair: ops.Pair) -> int | ops.Pair:
    return pair[0] if pair[0] == pair[1] else pair
