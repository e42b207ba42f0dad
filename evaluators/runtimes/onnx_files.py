"""The ONNX files that targets load: folded, in float or int8, and with few bytes spent on names."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import Tensor

from evaluators.data.pixels import Pixels
from evaluators.runtimes.folding import LAYERS, Folding, Level
from evaluators.runtimes.grids import HIGHEST, LOWEST, Grid, is_rectifier, window
from evaluators.runtimes.quantization import QuantizedModel, integer_layer, quantize
from search_spaces.backends.onnx import INPUT, OUTPUT, to_onnx
from search_spaces.graph import ops
from search_spaces.graph.network import Network, Node

# Dense layers get 7 bits, since with 8 they overflow on x86 processors without VNNI instructions.
_HIGHEST_DENSE = 63


def float_model(network: Network, weights: Mapping[str, Tensor]) -> onnx.ModelProto:
    folding = Folding(network, Level.BASIC)
    return to_onnx(folding.network, folding.weights(weights))


def int8_model(
    network: Network, weights: Mapping[str, Tensor], calibration: Pixels
) -> onnx.ModelProto:
    """Returns the model in QDQ form, which a runtime turns into integer kernels as it loads."""
    return _QdqWriter(quantize(Folding(network, Level.INT8), weights, calibration)).model


def shorten_names(model: onnx.ModelProto) -> None:
    """Numbers the tensors, and leaves names only on the layers that have weights.

    In a small network, the full names would take more bytes than the weights.
    """
    names = {name: name for name in ("", INPUT, OUTPUT)}

    def shortened(name: str) -> str:
        return names.setdefault(name, f"{len(names):x}")

    for constant in model.graph.initializer:
        constant.name = shortened(constant.name)
    for node in model.graph.node:
        node.input[:] = map(shortened, list(node.input))
        node.output[:] = map(shortened, list(node.output))
        if node.op_type in ("Conv", "Gemm"):
            node.name = node.name.rpartition("/")[0]
        else:
            node.ClearField("name")


class _QdqWriter:
    """Rewrites the float model, in which each ONNX node's name starts with that of its layer."""

    def __init__(self, quantized: QuantizedModel) -> None:
        self.quantized = quantized
        network = quantized.network
        self.model = to_onnx(network, quantized.weights)
        graph = self.model.graph
        self.constants = {constant.name: constant for constant in graph.initializer}
        self.nodes: list[onnx.NodeProto] = []
        self.replacements: dict[str, str] = {}  # for the values that readers must take instead
        steps = defaultdict(list)
        for step in graph.node:
            steps[step.name.rpartition("/")[0]].append(step)
        if not isinstance(network.nodes[1].op, ops.Bias):  # The mean is subtracted in float.
            self.replacements[INPUT] = self.rounded(INPUT, network.nodes[1], quantized.grids[0])
        for node, grid in zip(network.nodes[1:], quantized.grids[1:], strict=True):
            self.write(node, grid, steps[node.name])
        self.nodes[-1].output[0] = OUTPUT
        used = dict.fromkeys(name for node in self.nodes for name in node.input)
        constants = [self.constants[name] for name in used if name in self.constants]
        graph.CopyFrom(
            helper.make_graph(self.nodes, graph.name, graph.input, graph.output, constants)
        )

    def write(self, node: Node, grid: Grid, steps: list[onnx.NodeProto]) -> None:
        if isinstance(node.op, LAYERS):
            self.write_weights(node)
        for step in steps:
            step.input[:] = [self.replacements.get(name, name) for name in step.input]
        result = steps[-1].output[0]
        low, high = window(node.op)
        if is_rectifier(node.op) and low <= grid.low and grid.high <= high + grid.scale / 2:
            self.replacements[result] = steps[0].input[0]  # Rounding has clipped it already.
            return
        steps[-1].output[0] = f"{node.name}/result"
        self.nodes += steps
        self.replacements[result] = self.rounded(steps[-1].output[0], node, grid)

    def write_weights(self, node: Node) -> None:
        network, weights, grids, input_means = self.quantized
        op, weight, bias = node.op, f"{node.name}.weight", f"{node.name}.bias"
        is_depthwise = isinstance(op, ops.Conv) and op.groups == op.channels > 1
        is_depthwise &= network.source_shape(node)[0] == node.shape[0]
        largest = HIGHEST if is_depthwise else _HIGHEST_DENSE
        layer = integer_layer(
            weights[weight], weights[bias], grids[node.inputs[0]], input_means[node.name], largest
        )
        zeros = self.constant(f"zeros {node.shape[0]}", np.zeros(node.shape[0], np.int8))
        for name, integers, scales, *rest in (
            (weight, layer.weight, layer.scales, zeros),
            (bias, layer.bias, layer.bias_scales),
        ):
            inputs = self.constant(name, integers), self.constant(f"{name} scales", scales)
            self.replacements[name] = self.emit("DequantizeLinear", node, *inputs, *rest, axis=0)

    def rounded(self, value: str, node: Node, grid: Grid) -> str:
        """Activations are unsigned, because x86 kernels for those are quicker."""
        scale = self.constant(f"scale {grid.scale}", np.float32(grid.scale))
        zero_point = self.constant(f"zero {grid.zero_point}", np.uint8(grid.zero_point - LOWEST))
        integers = self.emit("QuantizeLinear", node, value, scale, zero_point)
        return self.emit("DequantizeLinear", node, integers, scale, zero_point)

    def emit(self, kind: str, node: Node, *inputs: str, **attributes: Any) -> str:
        name = f"{node.name}/{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, name: str, values: Any) -> str:
        self.constants[name] = numpy_helper.from_array(np.asarray(values), name)
        return name
