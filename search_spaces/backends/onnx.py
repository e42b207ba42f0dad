"""Writes a network and its weights as an ONNX model, straight from the graph."""

from collections.abc import Mapping
from math import ceil, pi, sqrt
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from search_spaces.graph import ops
from search_spaces.graph.network import Network, Node

OPSET = 18
IR_VERSION = 8  # This is the oldest that has opset 18, so that old runtimes load the file.
INPUT, OUTPUT = "input", "logits"

_SAME_NAME = {
    "relu": "Relu",
    "hardswish": "HardSwish",
    "mish": "Mish",
    "selu": "Selu",
    "softplus": "Softplus",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "exp": "Exp",
}
_REDUCTIONS = {"max": "Max", "average": "Mean"}
_BINARY = {
    ops.Add: "Add",
    ops.Subtract: "Sub",
    ops.Multiply: "Mul",
    ops.Divide: "Div",
    ops.Maximum: "Max",
}

Source = str | float  # It is a value's name, or a constant.


def to_onnx(network: Network, weights: Mapping[str, ArrayLike]) -> onnx.ModelProto:
    """Returns a model that takes any batch size. `weights` is the module's state dict."""
    writer = _Writer(network, weights)
    names = [INPUT]
    for node in network.nodes[1:]:
        names.append(writer.convert(node, [names[source] for source in node.inputs]))
    writer.nodes[-1].output[0] = OUTPUT
    return helper.make_model(
        helper.make_graph(
            writer.nodes,
            "network",
            [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["batch", *network.input])],
            [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["batch", network.classes])],
            writer.constants,
        ),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="nas",
    )


# Before 1.32, ONNX Runtime merges a padding of zeros into the max pool that follows it. The pool
# then ignores those zeros, which is wrong wherever its input is negative.
_NEARLY_ZERO = 1e-30


class _Writer:
    node: Node  # This is the node that is being converted.

    def __init__(self, network: Network, weights: Mapping[str, ArrayLike]) -> None:
        self.network, self.weights = network, weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def _feeds_max_pool(self) -> bool:
        nodes = self.network.nodes
        return any(
            isinstance(node.op, ops.Pool)
            and node.op.kind == "max"
            and nodes[node.inputs[0]] is self.node
            for node in nodes
        )

    def emit(self, kind: str, *sources: Source, **attributes: Any) -> str:
        name = f"{self.node.name}/{kind}{len(self.nodes)}"
        inputs = [
            source if isinstance(source, str) else self.constant(source) for source in sources
        ]
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, value: ArrayLike, dtype: type = np.float32, role: str = "") -> str:
        name = f"{self.node.name}.{role or len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def sizes(self, *numbers: int) -> str:
        return self.constant(numbers, np.int64)

    def stored(self, *roles: str) -> list[str]:
        return [
            self.constant(self.weights[f"{self.node.name}.{role}"], role=role) for role in roles
        ]

    def per_channel(self, role: str) -> str:
        values = np.asarray(self.weights[f"{self.node.name}.{role}"])
        return self.constant(values.reshape(-1, *[1] * (len(self.node.shape) - 1)), role=role)

    def reshape(self, x: str, *shape: int) -> str:
        return self.emit("Reshape", x, self.sizes(0, *shape))

    def convert(self, node: Node, inputs: list[str]) -> str:
        """Appends the node's ONNX form and returns the name of its result."""
        self.node = node
        op = node.op
        x = inputs[0]
        source = self.network.source_shape(node)
        if isinstance(op, ops.Elementwise):
            for other in inputs[1:]:  # Runtimes fuse an Add into a convolution, but not a Sum.
                x = self.emit(_BINARY[type(op)], x, other)
            return x
        if isinstance(op, ops.Concat):
            return self.emit("Concat", *inputs, axis=1)
        if isinstance(op, ops.Join):
            return self.emit("Div", self.emit("Sum", *inputs), len(inputs))
        for family in (self._weighted, self._pointwise, self._spatial, self._channels):
            if result := family(op, x, source):
                return result
        raise TypeError(f"{op} has no ONNX form")

    def _weighted(self, op: ops.Op, x: str, source: ops.Shape) -> str | None:
        emit, stored = self.emit, self.stored
        roles = ["weight", "bias"] if getattr(op, "bias", True) else ["weight"]
        match op:
            case ops.Conv():
                window = {"kernel_shape": op.kernel, "strides": op.stride, "pads": op.padding * 2}
                return emit(
                    "Conv", x, *stored(*roles), dilations=op.dilation, group=op.groups, **window
                )
            case ops.ChannelConv(kernel):
                y = emit("Conv", self.reshape(x, 1, -1), *stored(*roles), pads=[kernel // 2] * 2)
                return self.reshape(y, *source)
            case ops.Linear():
                return emit("Gemm", x, *stored(*roles), transB=1)
            case ops.Normalize():
                return emit("Div", emit("Sub", x, *stored("mean")), *stored("std"))
            case ops.BatchNorm(eps):
                tensors = stored(*roles, "running_mean", "running_var")
                return emit("BatchNormalization", x, *tensors, epsilon=float(eps))
            case ops.LayerNorm(eps) if len(source) == 1:
                return emit("LayerNormalization", x, *stored(*roles), epsilon=float(eps))
            case ops.LayerNorm(eps):
                y = emit("Transpose", x, perm=[0, 2, 3, 1])
                y = emit("LayerNormalization", y, *stored(*roles), epsilon=float(eps))
                return emit("Transpose", y, perm=[0, 3, 1, 2])
            case ops.GroupNorm(groups, eps):
                plain = self.constant(np.ones(groups)), self.constant(np.zeros(groups))
                y = self.reshape(x, groups, -1)
                y = self.reshape(
                    emit("InstanceNormalization", y, *plain, epsilon=float(eps)), *source
                )
                return emit(
                    "Add", emit("Mul", y, self.per_channel("weight")), self.per_channel("bias")
                )
            case ops.Mask():
                return emit("Mul", x, *stored("mask"))
            case ops.Gain():
                return emit("Mul", x, self.per_channel("weight"))
            case ops.Bias():
                return emit("Add", x, self.per_channel("bias"))
            case ops.PReLU():
                return emit("PRelu", x, self.per_channel("weight"))
        return None

    def _pointwise(self, op: ops.Op, x: str, source: ops.Shape) -> str | None:
        emit = self.emit
        match op:
            case ops.Activation("relu6"):
                return emit("Clip", x, 0, 6)
            case ops.Activation("silu"):
                return emit("Mul", x, emit("Sigmoid", x))
            case ops.Activation("hardsigmoid"):
                return emit("HardSigmoid", x, alpha=1 / 6, beta=0.5)
            case ops.Activation("gelu"):  # Runtimes fuse these steps only in this order.
                gate = emit("Add", emit("Erf", emit("Div", x, sqrt(2))), 1)
                return emit("Mul", emit("Mul", x, gate), 0.5)
            case ops.Activation("gelu_tanh"):
                cubic = emit("Add", x, emit("Mul", emit("Pow", x, 3), 0.044715))
                gate = emit("Add", emit("Tanh", emit("Mul", cubic, sqrt(2 / pi))), 1)
                return emit("Mul", emit("Mul", x, gate), 0.5)
            case ops.Activation(function):
                return emit(_SAME_NAME[function], x)
            case ops.LeakyReLU(slope):
                return emit("LeakyRelu", x, alpha=float(slope))
            case ops.ELU(alpha):
                return emit("Elu", x, alpha=float(alpha))
            case ops.Affine(factor, offset):
                return (
                    emit("Add", emit("Mul", x, factor), offset)
                    if offset
                    else emit("Mul", x, factor)
                )
            case ops.Power(exponent):
                return emit("Pow", x, exponent)
            case ops.Clamp(low, high):
                return emit("Clip", x, low, high)
            case ops.Dropout() | ops.DropPath():
                return emit("Identity", x)
        return None

    def _spatial(self, op: ops.Op, x: str, source: ops.Shape) -> str | None:
        emit = self.emit
        match op:
            case ops.Pool():
                return self._pool(op, x, source)
            case ops.GlobalPool(kind):
                return emit("GlobalMaxPool" if kind == "max" else "GlobalAveragePool", x)
            case ops.AdaptivePool((height, width)) if not (source[1] % height or source[2] % width):
                window = (source[1] // height, source[2] // width)
                return emit("AveragePool", x, kernel_shape=window, strides=window)
            case ops.AdaptivePool((height, width)):
                y = emit("MatMul", x, self.constant(_averaging(source[2], width).T))
                return emit("MatMul", self.constant(_averaging(source[1], height)), y)
            case ops.Resize(size, bilinear, aligned):
                smooth = "align_corners" if aligned else "half_pixel"
                # All four sizes are given, since ONNX Runtime's int8 optimiser mishandles `axes`.
                sizes = emit("Concat", emit("Shape", x, end=2), self.sizes(*size), axis=0)
                return emit(
                    "Resize",
                    *(x, "", "", sizes),
                    mode="linear" if bilinear else "nearest",
                    coordinate_transformation_mode=smooth if bilinear else "asymmetric",
                    nearest_mode="floor",
                )
            case ops.Pad((top, bottom), (left, right), mode, value):
                pads = self.sizes(0, 0, top, left, 0, 0, bottom, right)
                if value == 0 and self._feeds_max_pool():
                    value = _NEARLY_ZERO
                return emit("Pad", x, pads, value, mode=mode.replace("replicate", "edge"))
            case ops.SpaceToDepth(size):
                # ONNX puts a patch's pixels outermost, and PyTorch puts them innermost.
                return self._shuffle(emit("SpaceToDepth", x, blocksize=size), size * size)
            case ops.Flatten():
                return emit("Flatten", x)
            case ops.Unflatten():
                return self.reshape(x, *self.node.shape)
        return None

    def _pool(self, op: ops.Pool, x: str, source: ops.Shape) -> str:
        """Turns an overhang into padding, since runtimes disagree with PyTorch on `ceil_mode`."""
        axes = list(
            zip(source[1:], self.node.shape[1:], op.kernel, op.stride, op.padding, strict=True)
        )
        overhang = [max(0, (n - 1) * step + k - side - 2 * pad) for side, n, k, step, pad in axes]
        pads = [*op.padding, *(a + b for a, b in zip(op.padding, overhang, strict=True))]
        window = {"kernel_shape": op.kernel, "strides": op.stride, "pads": pads}
        if op.kind == "max":
            return self.emit("MaxPool", x, **window)
        counted = op.counts_padding and op.padding != (0, 0)
        y = self.emit("AveragePool", x, count_include_pad=int(counted), **window)
        if not (counted and any(overhang)):
            return y
        # The padding counts and the overhang does not, so the last windows are scaled up.
        down, across = (
            [1] * (n - 1) + [k / (k - extra)]
            for (_, n, k, *_), extra in zip(axes, overhang, strict=True)
        )
        return self.emit("Mul", y, self.constant(np.outer(down, across)))

    def _channels(self, op: ops.Op, x: str, source: ops.Shape) -> str | None:
        emit = self.emit
        match op:
            case ops.Slice(start, stop):
                return emit("Slice", x, self.sizes(start), self.sizes(stop), self.sizes(1))
            case ops.Shuffle(groups):
                return self._shuffle(x, groups)
            case ops.Widen(channels):
                return emit("Pad", x, self.sizes(0, 0, 0, 0, 0, channels - source[0], 0, 0))
            case ops.ChannelPool(kind, groups):
                y = self.reshape(x, groups, -1, *source[1:])
                return emit(f"Reduce{_REDUCTIONS[kind]}", y, self.sizes(2), keepdims=0)
            case ops.Softmax(branches, log):
                y = self.reshape(x, branches or source[0], -1)
                return self.reshape(emit("LogSoftmax" if log else "Softmax", y, axis=1), *source)
            case ops.ResponseNorm(size, alpha, beta, k) if size % 2:
                return emit(
                    "LRN", x, size=size, alpha=float(alpha), beta=float(beta), bias=float(k)
                )
            case ops.ResponseNorm(size, alpha, beta, k):  # ONNX Runtime's LRN needs an odd size.
                squares = self.reshape(emit("Mul", x, x), 1, source[0], -1)
                window = {"kernel_shape": (size, 1), "pads": (size // 2, 0, size // 2 - 1, 0)}
                mean = self.reshape(
                    emit("AveragePool", squares, count_include_pad=1, **window), *source
                )
                return emit("Div", x, emit("Pow", emit("Add", emit("Mul", mean, alpha), k), beta))
        return None

    def _shuffle(self, x: str, groups: int) -> str:
        shape = self.node.shape
        y = self.reshape(x, groups, shape[0] // groups, *shape[1:])
        return self.reshape(self.emit("Transpose", y, perm=[0, 2, 1, 3, 4]), *shape)


def _averaging(side: int, count: int) -> NDArray[np.float64]:
    """Returns a matrix in which each row averages one of adaptive pooling's windows."""
    matrix = np.zeros((count, side))
    for index, row in enumerate(matrix):
        window = row[index * side // count : ceil((index + 1) * side / count)]
        window[:] = 1 / len(window)
    return matrix
