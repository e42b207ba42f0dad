"""The tensors and operators of a .tflite file, without its weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from evaluators.runtimes.grids import Grid
from search_spaces.graph.network import Node
from search_spaces.graph.ops import Shape

if TYPE_CHECKING:
    import torch

    Weights = Mapping[str, torch.Tensor]

# In int8, this is a fixed grid, or the position of the node whose calibrated grid is used. It is
# None for a value inside a layer, whose range is not known.
GridSource = Grid | int | None


class Activation(NamedTuple):
    shape: Shape
    grid: GridSource


class Indices(NamedTuple):
    """A constant of int32, such as a permutation."""

    shape: Shape
    values: tuple[int, ...]


class Operand(NamedTuple):
    """A constant of real numbers. Without a `grid`, it gets one that spans its values."""

    shape: Shape
    values: Callable[[Weights], Any]
    grid: GridSource = None


class Filter(NamedTuple):
    """A convolution's weights. They may have a last row and column of zeros beyond the layer's."""

    shape: Shape  # This is 1×H×W×O if it is depthwise, or else O×H×W×I.
    layer: str
    kernel: tuple[int, int]  # the layer's own
    is_depthwise: bool


class Biases(NamedTuple):
    shape: Shape


Tensor = Activation | Indices | Operand | Filter | Biases


class Operator(NamedTuple):
    name: str  # as in the schema's BuiltinOperator
    inputs: tuple[int, ...]  # A convolution has its input, its Filter and its Biases.
    output: int
    options: Mapping[str, Any]  # by the names in the schema's object API
    node: Node  # It is the layer that needs this operator.


@dataclass
class Program:
    """The first tensor is the input, and the last operator's result is the output."""

    is_int8: bool
    tensors: list[Tensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)

    @property
    def bytes_per_number(self) -> int:
        return 1 if self.is_int8 else 4

    def operator_names(self) -> list[str]:
        return sorted({operator.name for operator in self.operators})
