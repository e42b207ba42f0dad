"""Reads an ONNX file as a PyTorch module, which is then imported like any other."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from search_spaces.errors import InputError
from search_spaces.importing.onnx_operators import FLOAT_TYPES, OPERATORS
from search_spaces.importing.onnx_patterns import Step, joined
from search_spaces.importing.recording import Unsupported
from search_spaces.importing.tracing import UnsupportedModel

_CHANNELS = (1, 3)
_NEW_SOFTMAX_OPSET = 13  # Its default axis became the last one.


def read_onnx(path: Path) -> onnx.ModelProto:
    """Reads the file, with any weights that it keeps in files beside it."""
    if not path.is_file():
        raise InputError(f"there is no ONNX file at {path}")
    try:
        model = onnx.load(path, format="protobuf")
    except Exception as error:  # The library has no common class of errors.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{path} is not a whole ONNX model ({reason})") from None
    return model


class OnnxModule(nn.Module):
    """Takes a batch of N×C×H×W images, and returns the file's outputs by name."""

    def __init__(self, model: onnx.ModelProto, output: str | None = None) -> None:
        super().__init__()
        graph = model.graph
        self._constants = {tensor.name: _tensor(tensor) for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in self._constants]
        if len(inputs) != 1 or len(sizes := _sizes(inputs[0])) != 4:
            shapes = ", ".join(f"{value.name} {_sizes(value)}" for value in inputs) or "nothing"
            raise InputError(f"an ONNX model must take one batch of images; this takes {shapes}")
        self.input_name: str = inputs[0].name
        self.input_type: int = inputs[0].type.tensor_type.elem_type
        self.is_channels_last = sizes[1] not in _CHANNELS and sizes[3] in _CHANNELS
        self.batch = sizes[0] or 1
        # A size that the file leaves open is None.
        self.image = (sizes[3], *sizes[1:3]) if self.is_channels_last else tuple(sizes[1:])
        self.outputs = _float_outputs(graph, output)

        opset = next((entry.version for entry in model.opset_import if not entry.domain), 0)
        steps = []
        for step in (_step(node, opset) for node in graph.node):
            if step.operator == "Constant":
                (value,) = step.attributes.values()
                self._constants[step.outputs[0]] = torch.as_tensor(value)
            elif step.operator == "Identity" and step.inputs[0] in self._constants:
                self._constants[step.outputs[0]] = self._constants[step.inputs[0]]
            else:
                steps.append(step)
        self._steps = _needed(joined(steps, self._constants), list(self.outputs))
        _check_operators(self._steps)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Runs each image alone, since many files fix the size of the batch."""
        if len(images) == 1:
            return self._run(images)
        results = [self._run(image[None]) for image in images]
        return {
            name: torch.cat([result[name].reshape(1, -1) for result in results])
            for name in self.outputs
        }

    def _run(self, image: Tensor) -> dict[str, Tensor]:
        values = dict(self._constants)
        values[self.input_name] = image.permute(0, 2, 3, 1) if self.is_channels_last else image
        for operator, inputs, outputs, attributes in self._steps:
            arguments: list[Any] = [values[name] if name else None for name in inputs]
            if operator in ("Reshape", "Expand") and inputs[0] not in self._constants:
                arguments[1] = self._for_one_image(arguments[0], arguments[1])
            try:
                result = OPERATORS[operator](*arguments, **attributes)
            except (Unsupported, UnsupportedModel, TypeError) as error:
                reason = str(error).removesuffix(", in forward")
                raise UnsupportedModel(
                    f"cannot import the ONNX node that makes {outputs[0]} ({operator}): {reason}"
                ) from None
            parts = result if isinstance(result, tuple) else [result]
            values.update(zip(outputs, parts, strict=False))
        return {name: values[name] for name in self.outputs}

    def _for_one_image(self, x: Tensor, shape: Tensor) -> Tensor:
        """A file with a fixed batch has that batch's size in its shapes."""
        if x.is_floating_point() and shape.numel() and shape[0] > 0 == shape[0] % self.batch:
            return torch.cat([shape[:1] // self.batch, shape[1:]])
        return shape


def _sizes(value: onnx.ValueInfoProto) -> list[int | None]:
    return [max(axis.dim_value, 0) or None for axis in value.type.tensor_type.shape.dim]


def _float_outputs(graph: onnx.GraphProto, wanted: str | None) -> dict[str, list[int | None]]:
    """Returns the sizes of each output that could be the logits, as a predicted index cannot."""
    outputs = {
        value.name: _sizes(value)
        for value in graph.output
        if value.type.tensor_type.elem_type in FLOAT_TYPES
    }
    if not outputs or wanted not in (None, *outputs):
        names = ", ".join(outputs) or "none"
        raise InputError(f"the model has no output of {wanted or 'logits'}; it has: {names}")
    return {wanted: outputs[wanted]} if wanted else outputs


def _tensor(stored: TensorProto) -> Tensor:
    dtype = np.float32 if stored.data_type in FLOAT_TYPES else np.int64
    tensor = torch.from_numpy(numpy_helper.to_array(stored).astype(dtype))
    return tensor.bool() if stored.data_type == TensorProto.BOOL else tensor


def _step(node: onnx.NodeProto, opset: int) -> Step:
    attributes: dict[str, Any] = {}
    if node.op_type == "Split":
        attributes["num_outputs"] = len(node.output)
    if node.op_type in ("Softmax", "LogSoftmax"):
        attributes["axis"] = -1 if opset >= _NEW_SOFTMAX_OPSET else 1
    for attribute in node.attribute:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, TensorProto):
            value = _tensor(value)
        attributes[attribute.name] = value.decode() if isinstance(value, bytes) else value
    is_standard = node.domain in ("", "ai.onnx")
    operator = node.op_type if is_standard else f"{node.domain}.{node.op_type}"
    return Step(operator, list(node.input), list(node.output), attributes)


def _needed(steps: list[Step], outputs: list[str]) -> list[Step]:
    wanted, kept = set(outputs), []
    for step in reversed(steps):
        if wanted.intersection(step.outputs):
            kept.append(step)
            wanted.update(filter(None, step.inputs))
    return kept[::-1]


def _check_operators(steps: list[Step]) -> None:
    unknown = sorted({step.operator for step in steps} - OPERATORS.keys())
    if any("uantize" in operator for operator in unknown):
        raise InputError("cannot import a quantised ONNX model; give the float one")
    if unknown:
        raise InputError(f"cannot import these ONNX operators: {', '.join(unknown)}")
