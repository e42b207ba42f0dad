"""A network and its weights as an ONNX model, written straight from the graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from search_spaces.graph import ops
from search_spaces.graph.network import Network, Node

OPSET = 18
IR_VERSION = 10  # the onnx package's default is newer than runtimes accept
INPUT, OUTPUT = "input", "logits"


def to_onnx(network: Network, weights: Mapping[str, ArrayLike]) -> onnx.ModelProto:
    """`weights` is the module's state dict. The batch size is free."""
    graph = _Graph(weights)
    names = [INPUT]
    for node in network.nodes[1:]:
        names.append(graph.convert(node, [names[source] for source in node.inputs]))
    graph.nodes[-1].output[0] = OUTPUT
    return helper.make_model(
        helper.make_graph(
            graph.nodes,
            "network",
            [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["batch", *network.input])],
            [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["batch", network.classes])],
            graph.constants,
        ),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="nas",
    )


class _Graph:
    def __init__(self, weights: Mapping[str, ArrayLike]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def convert(self, node: Node, inputs: list[str]) -> str:
        """Appends the node's ONNX form and returns the name of its result."""

        def emit(kind: str, *sources: str, **attributes: Any) -> str:
            name = f"{node.name}/{kind}"
            self.nodes.append(helper.make_node(kind, sources, [name], name, **attributes))
            return name

        def constant(role: str, value: ArrayLike) -> str:
            name = f"{node.name}.{role}"
            self.constants.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
            return name

        def stored(*roles: str) -> list[str]:
            return [constant(role, self.weights[f"{node.name}.{role}"]) for role in roles]

        x = inputs[0]
        match node.op:
            case ops.Normalize():
                return emit("Div", emit("Sub", x, *stored("mean")), *stored("std"))
            case ops.Conv(_, kernel, stride, padding, groups, bias):
                return emit(
                    "Conv",
                    x,
                    *(stored("weight", "bias") if bias else stored("weight")),
                    kernel_shape=kernel,
                    strides=stride,
                    pads=padding * 2,
                    group=groups,
                )
            case ops.BatchNorm(eps):
                tensors = stored("weight", "bias", "running_mean", "running_var")
                return emit("BatchNormalization", x, *tensors, epsilon=eps)
            case ops.Activation("relu"):
                return emit("Relu", x)
            case ops.Activation("relu6"):
                return emit("Clip", x, constant("min", 0), constant("max", 6))
            case ops.Activation("hardswish"):
                return emit("HardSwish", x)
            case ops.Activation("silu"):
                return emit("Mul", x, emit("Sigmoid", x))
            case ops.Activation("sigmoid"):
                return emit("Sigmoid", x)
            case ops.Activation("hardsigmoid"):
                return emit("HardSigmoid", x, alpha=1 / 6, beta=0.5)
            case ops.GlobalPool():
                return emit("GlobalAveragePool", x)
            case ops.Flatten():
                return emit("Flatten", x)
            case ops.Dropout():
                return emit("Identity", x)
            case ops.Linear(_, bias):
                tensors = stored("weight", "bias") if bias else stored("weight")
                return emit("Gemm", x, *tensors, transB=1)
            case ops.Add():
                return emit("Add", *inputs)
            case ops.Multiply():
                return emit("Mul", *inputs)
        raise TypeError(f"{node.op} has no ONNX form")
