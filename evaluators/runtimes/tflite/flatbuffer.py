"""Writing a program and its weights as a .tflite file, with the schema that LiteRT ships."""

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
import torch
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from evaluators.runtimes.grids import HIGHEST, LOWEST, Grid
from evaluators.runtimes.quantization import QuantizedModel, integer_layer
from evaluators.runtimes.tflite.operators import OPERATORS
from evaluators.runtimes.tflite.program import (
    Activation,
    Filter,
    GridSource,
    Indices,
    Operand,
    Operator,
    Program,
)

_METADATA_NAME = "nas"
_METADATA_BUFFER = 1  # Buffer 0 is empty, and stands for any tensor without data.
_SCHEMA_VERSION = 3
_ALIGNMENT = 16  # The schema asks this of every buffer.
_GROUPED_VERSION = 6  # of CONV_2D
_DILATED_VERSION = 2  # of DEPTHWISE_CONV_2D
_HALF_PIXEL_VERSION = 3  # of RESIZE_BILINEAR
_LAST_SHORT_CODE = 127  # Old runtimes read an operator's code from a field of one byte.
_TYPES = {"float32": "FLOAT32", "int32": "INT32", "int8": "INT8"}


def float_file(program: Program, weights: Mapping[str, torch.Tensor]) -> bytes:
    return _Writer(program, weights, None).file()


def int8_file(program: Program, model: QuantizedModel) -> bytes:
    return _Writer(program, model.weights, model).file()


def with_metadata(file: bytes, content: bytes) -> bytes:
    """The file ends with the length of its empty metadata, so no offset in it has to change."""
    return file[:-4] + len(content).to_bytes(4, "little") + content


def tensor_bytes(file: bytes) -> int:
    """Returns the bytes that all of a file's tensors would take as float32."""
    graph = schema.Model.GetRootAs(file).Subgraphs(0)
    shapes = (graph.Tensors(index).ShapeAsNumpy() for index in range(graph.TensorsLength()))
    return sum(4 * int(shape.prod()) for shape in shapes)


class _Writer:
    """It calls the builder itself, since the schema's object API cannot share equal vectors."""

    def __init__(
        self, program: Program, weights: Mapping[str, torch.Tensor], model: QuantizedModel | None
    ) -> None:
        self.program, self.weights, self.model = program, weights, model
        self.builder = flatbuffers.Builder(1 << 16)
        self.vectors: dict[tuple[str, bytes], int] = {}
        self.tensors: dict[int, int] = {}
        # The builder works from the end of the file towards its start, so the metadata is last.
        self.no_metadata = self.builder.CreateByteVector(b"")
        self.contents: list[bytes] = []  # of the constants' buffers

    def file(self) -> bytes:
        program, table = self.program, self.table
        last = program.operators[-1].output
        for operator in program.operators:
            if any(isinstance(program.tensors[index], Filter) for index in operator.inputs):
                self.write_layer(operator)
        for index, tensor in enumerate(program.tensors):
            if isinstance(tensor, Activation):
                self.write_activation(index, tensor, {0: "input", last: "logits"}.get(index))
            elif isinstance(tensor, Indices):
                self.write_constant(index, np.array(tensor.values, np.int32))
            elif isinstance(tensor, Operand):
                self.write_operand(index, tensor)
        names = program.operator_names()
        graph = table(
            "SubGraph",
            Tensors=self.tables([self.tensors[index] for index in range(len(program.tensors))]),
            Inputs=self.vector([0]),
            Outputs=self.vector([last]),
            Operators=self.tables([self.operator(each, names) for each in program.operators]),
        )
        metadata = table(
            "Metadata", Name=self.builder.CreateString(_METADATA_NAME), Buffer=_METADATA_BUFFER
        )
        model = table(
            "Model",
            Version=_SCHEMA_VERSION,
            OperatorCodes=self.tables([self.operator_code(name) for name in names]),
            Subgraphs=self.tables([graph]),
            Buffers=self.tables(self.buffers()),
            Metadata=self.tables([metadata]),
        )
        self.builder.Finish(model, file_identifier=b"TFL3")
        return bytes(self.builder.Output())

    def buffers(self) -> list[int]:
        """The contents lie next to each other, so that their padding can be predicted."""
        vectors = [None, self.no_metadata]
        for content in self.contents:
            self.builder.Prep(_ALIGNMENT, len(content))
            vectors.append(self.builder.CreateByteVector(content))
        return [self.table("Buffer", Data=vector) for vector in vectors]

    def table(self, kind: str, **fields: Any) -> int:
        getattr(schema, f"{kind}Start")(self.builder)
        for name, value in fields.items():
            if value is not None:
                getattr(schema, f"{kind}Add{name}")(self.builder, value)
        return int(getattr(schema, f"{kind}End")(self.builder))

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())

    def vector(self, values: Any, dtype: str = "int32") -> int:
        array = np.asarray(values, dtype)
        key = dtype, array.tobytes()
        if key not in self.vectors:
            self.vectors[key] = self.builder.CreateNumpyVector(array)
        return self.vectors[key]

    def quantization(self, scales: Any, zero_point: int = 0, axis: int = 0) -> int:
        return self.table(
            "QuantizationParameters",
            Scale=self.vector(scales, "float32"),
            ZeroPoint=self.vector([zero_point] * len(scales), "int64"),
            QuantizedDimension=axis,
        )

    def grid(self, source: GridSource) -> Grid:
        assert self.model and source is not None
        return source if isinstance(source, Grid) else self.model.grids[source]

    def write_tensor(self, index: int, dtype: str, **fields: Any) -> None:
        shape = self.vector(self.program.tensors[index].shape)
        kind = getattr(schema.TensorType, _TYPES[dtype])
        self.tensors[index] = self.table("Tensor", Shape=shape, Type=kind, **fields)

    def write_activation(self, index: int, tensor: Activation, name: str | None) -> None:
        label = name and self.builder.CreateString(name)
        if self.model:
            scale, zero_point = self.grid(tensor.grid)
            quantization = self.quantization([scale], zero_point)
            self.write_tensor(index, "int8", Name=label, Quantization=quantization)
        else:
            self.write_tensor(index, "float32", Name=label)

    def write_constant(
        self, index: int, values: NDArray[Any], quantization: int | None = None
    ) -> None:
        self.contents.append(values.tobytes())
        buffer = _METADATA_BUFFER + len(self.contents)
        self.write_tensor(index, values.dtype.name, Buffer=buffer, Quantization=quantization)

    def write_operand(self, index: int, tensor: Operand) -> None:
        values = np.asarray(tensor.values(self.weights), np.float32)
        if not self.model:
            self.write_constant(index, values)
            return
        spanning = Grid.spanning(float(values.min()), float(values.max()))
        scale, zero_point = spanning if tensor.grid is None else self.grid(tensor.grid)
        integers = np.clip(np.round(values.astype(float) / scale) + zero_point, LOWEST, HIGHEST)
        self.write_constant(index, integers.astype(np.int8), self.quantization([scale], zero_point))

    def write_layer(self, operator: Operator) -> None:
        source, filter_index, bias_index = operator.inputs
        tensor, activation = self.program.tensors[filter_index], self.program.tensors[source]
        assert isinstance(tensor, Filter) and isinstance(activation, Activation)
        weight = self.weights[f"{tensor.layer}.weight"]
        bias = self.weights.get(f"{tensor.layer}.bias", torch.zeros(len(weight)))
        if not self.model:
            self.write_constant(filter_index, _arranged(weight.numpy(), tensor))
            self.write_constant(bias_index, bias.numpy())
            return
        input_mean = self.model.input_means.get(tensor.layer)
        layer = integer_layer(weight, bias, self.grid(activation.grid), input_mean, HIGHEST)
        by_channel = self.quantization(layer.scales, axis=3 if tensor.is_depthwise else 0)
        self.write_constant(filter_index, _arranged(layer.weight, tensor), by_channel)
        self.write_constant(bias_index, layer.bias, self.quantization(layer.bias_scales))

    def operator(self, operator: Operator, names: list[str]) -> int:
        kind, options = OPERATORS[operator.name].options, {}
        if kind:
            options = {
                "BuiltinOptionsType": getattr(schema.BuiltinOptions, f"{kind}Options"),
                "BuiltinOptions": getattr(schema, f"{kind}OptionsT")(**operator.options).Pack(
                    self.builder
                ),
            }
        return self.table(
            "Operator",
            OpcodeIndex=names.index(operator.name),
            Inputs=self.vector(operator.inputs),
            Outputs=self.vector([operator.output]),
            **options,
        )

    def operator_code(self, name: str) -> int:
        code = getattr(schema.BuiltinOperator, name)
        uses = (operator for operator in self.program.operators if operator.name == name)
        return self.table(
            "OperatorCode",
            DeprecatedBuiltinCode=min(code, _LAST_SHORT_CODE),
            BuiltinCode=code,
            Version=max(map(self.version, uses)),
        )

    def version(self, operator: Operator) -> int:
        """Returns the oldest version of the operator that can do this work."""
        version = OPERATORS[operator.name].int8_version if self.model else 1
        source, *others = (self.program.tensors[index].shape for index in operator.inputs)
        if operator.name == "CONV_2D" and others[0][3] != source[3]:
            return _GROUPED_VERSION
        if operator.name == "DEPTHWISE_CONV_2D":
            dilation = operator.options["dilationHFactor"] * operator.options["dilationWFactor"]
            return max(version, _DILATED_VERSION if dilation > 1 else 1)
        return _HALF_PIXEL_VERSION if operator.options.get("halfPixelCenters") else version


def _arranged(weight: NDArray[Any], tensor: Filter) -> NDArray[Any]:
    """Puts PyTorch's O×I×H×W weights into TFLite's order, and grows their kernel if need be."""
    weight = weight.reshape(len(weight), -1, *tensor.kernel)
    weight = weight.transpose((1, 2, 3, 0) if tensor.is_depthwise else (0, 2, 3, 1))
    grown = np.zeros(tensor.shape, weight.dtype)
    grown[:, : tensor.kernel[0], : tensor.kernel[1]] = weight
    return grown
