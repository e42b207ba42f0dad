"""Each primitive in PyTorch's words. The live module and the exported source both read this."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from search_spaces.graph import ops
from search_spaces.graph.network import Network, Node

_ACTIVATIONS = {
    "relu": "ReLU",
    "relu6": "ReLU6",
    "hardswish": "Hardswish",
    "silu": "SiLU",
    "sigmoid": "Sigmoid",
    "hardsigmoid": "Hardsigmoid",
}


class Layer(NamedTuple):
    """A call to a class of `torch.nn`, or to our own `Normalize`."""

    class_name: str
    arguments: dict[str, Any]


class Operator(NamedTuple):
    symbol: str
    function: Callable[..., Any]


def torch_form(network: Network, node: Node) -> Layer | Operator:
    channels = network.source_shape(node)[0]
    match node.op:
        case ops.Normalize():
            return Layer("Normalize", {"channels": channels})
        case ops.Conv() as conv:
            return Layer(
                "Conv2d",
                {
                    "in_channels": channels,
                    "out_channels": conv.channels,
                    "kernel_size": _square(conv.kernel),
                    "stride": _square(conv.stride),
                    "padding": _square(conv.padding),
                    "groups": conv.groups,
                    "bias": conv.bias,
                },
            )
        case ops.BatchNorm(eps):
            return Layer("BatchNorm2d", {"num_features": channels, "eps": eps})
        case ops.Activation(function):
            return Layer(_ACTIVATIONS[function], {})
        case ops.GlobalPool():
            return Layer("AdaptiveAvgPool2d", {"output_size": 1})
        case ops.Flatten():
            return Layer("Flatten", {})
        case ops.Dropout(rate):
            return Layer("Dropout", {"p": rate})
        case ops.Linear(features, bias):
            return Layer(
                "Linear", {"in_features": channels, "out_features": features, "bias": bias}
            )
        case ops.Add():
            return Operator("+", operator.add)
        case ops.Multiply():
            return Operator("*", operator.mul)
    raise TypeError(f"{node.op} has no PyTorch form")


def _square(pair: tuple[int, int]) -> int | tuple[int, int]:
    return pair[0] if pair[0] == pair[1] else pair
