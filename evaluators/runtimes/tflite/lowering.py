"""Turning a folded network into TFLite's operators, for one image in NHWC order.

A vector is held as a 1×1 map, so a linear layer is a convolution. That has a scale for each channel
in every version of the runtimes, which a fully connected layer has only in recent ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, prod
from typing import Any, NamedTuple

from evaluators.runtimes.grids import Grid, grid_owners, is_rectifier
from evaluators.runtimes.tflite.program import (
    Activation,
    Biases,
    Filter,
    GridSource,
    Indices,
    Operand,
    Operator,
    Program,
    Tensor,
)
from search_spaces.graph import ops
from search_spaces.graph.network import Network, Node
from search_spaces.graph.ops import Pair, Shape
from search_spaces.graph.ops.pointwise import UNBOUNDED

# These numbers come from the schema's enumerations.
_SAME, _VALID = 0, 1
_FUSED_ACTIVATIONS = {"relu": 1, "relu6": 3}
_REFLECT = 0

# TFLite's quantisation specification sets the grids of these results.
_FIXED_GRIDS = {
    "LOGISTIC": Grid(1 / 256, -128),
    "SOFTMAX": Grid(1 / 256, -128),
    "TANH": Grid(1 / 128, 0),
    "LOG_SOFTMAX": Grid(16 / 256, 127),
}
_BINARY = {ops.Add: "ADD", ops.Subtract: "SUB", ops.Multiply: "MUL", ops.Divide: "DIV"}
_UNARY = {"hardswish": "HARD_SWISH", "sigmoid": "LOGISTIC", "tanh": "TANH", "exp": "EXP"}
_FUSING_OPS = (ops.Conv, ops.Linear, ops.Add, ops.Subtract, ops.Multiply)
_MAX_PARTS = 10  # TFLite Micro concatenates no more at once.
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805  # Klambauer et al., 2017


class UnsupportedLayerError(Exception):
    def __init__(self, node: Node) -> None:
        kind = node.op.function if isinstance(node.op, ops.Activation) else type(node.op).__name__
        super().__init__(f"the {kind} layer {node.name}")


def lower(network: Network, is_int8: bool, avoids_copies: bool) -> Program:
    """The network must be thoroughly folded.

    TFLite pads a strided layer differently from PyTorch, so some need a padded copy of their input.
    LiteRT merges that step into the convolution, and TFLite Micro does not. With `avoids_copies`, a
    depthwise kernel grows by a row and column of zeros instead, since its input is a large tensor.
    """
    return _Lowering(network, Program(is_int8), avoids_copies).program


class _Axis(NamedTuple):
    """How a window moves along the height or the width."""

    side: int
    outputs: int
    reach: int  # This is the kernel's size, with any dilation.
    stride: int
    before: int  # padding

    @property
    def after(self) -> int:
        return max(0, (self.outputs - 1) * self.stride + self.reach - self.side - self.before)

    @property
    def is_same(self) -> bool:
        total = max(0, (self.outputs - 1) * self.stride + self.reach - self.side)
        return self.outputs == ceil(self.side / self.stride) and self.before == total // 2

    def cells(self, margin: int) -> list[int]:
        """Counts the cells of each window that lie on the map, or within `margin` of it."""
        starts = (index * self.stride - self.before for index in range(self.outputs))
        return [min(at + self.reach, self.side + margin) - max(at, -margin) for at in starts]


def _nhwc(shape: Shape) -> Shape:
    return (1, *shape[1:], shape[0]) if len(shape) == 3 else (1, 1, 1, *shape)


class _Lowering:
    # These describe the node that is being lowered.
    node: Node
    grid: int

    def __init__(self, network: Network, program: Program, avoids_copies: bool) -> None:
        self.program, self.avoids_copies = program, avoids_copies
        self.tensors = program.tensors
        self.shared_indices: dict[Indices, int] = {}
        nodes, readers, owners = network.nodes, network.readers(), grid_owners(network)
        values = [self.add(Activation(_nhwc(network.input), 0))]
        merged_pads: dict[int, ops.Pad] = {}  # by the position of the convolution that reads each
        for position, node in enumerate(nodes[1:], start=1):
            self.node, self.grid = node, owners[position]
            op, inputs = node.op, [values[source] for source in node.inputs]
            first = node.inputs[0]
            reader = readers[position][0] if len(readers[position]) == 1 else 0
            if _is_zero_padding(op) and isinstance(nodes[reader].op, ops.Conv):
                assert isinstance(op, ops.Pad)
                merged_pads[reader] = op
                values.append(inputs[0])
            elif isinstance(op, ops.Conv):
                values.append(self.convolution(op, inputs[0], merged_pads.get(position)))
            elif is_rectifier(op) and len(readers[first]) == 1 and self.fuse(nodes[first]):
                values.append(inputs[0])
            else:
                values.append(self.convert(op, inputs))
        if len(nodes[-1].shape) == 1:
            self.reshape(values[-1], 1, network.classes)

    def add(self, tensor: Tensor) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def shape(self, x: int) -> Shape:
        return self.tensors[x].shape

    def grid_of(self, x: int) -> GridSource:
        tensor = self.tensors[x]
        assert isinstance(tensor, Activation)
        return tensor.grid

    def emit(
        self, name: str, inputs: Sequence[int], shape: Shape, grid: GridSource, **options: Any
    ) -> int:
        grid = _FIXED_GRIDS.get(name, grid)
        if grid is None and self.program.is_int8:
            raise UnsupportedLayerError(self.node)
        output = self.add(Activation(shape, grid))
        self.program.operators.append(Operator(name, tuple(inputs), output, options, self.node))
        return output

    def compute(self, name: str, *inputs: int, grid: GridSource = None, **options: Any) -> int:
        """Emits an elementwise operator. Without a `grid`, it cannot run in int8."""
        shapes = [self.shape(x) for x in inputs]
        shape = tuple(map(max, *shapes)) if len(shapes) > 1 else shapes[0]
        return self.emit(name, inputs, shape, grid, **options)

    def move(self, name: str, x: int, shape: Shape, *constants: int, **options: Any) -> int:
        """Emits an operator whose result has the grid of its input."""
        return self.emit(name, (x, *constants), shape, self.grid_of(x), **options)

    def indices(self, *values: int, shape: Shape | None = None) -> int:
        tensor = Indices(shape or (len(values),), values)
        if tensor not in self.shared_indices:
            self.shared_indices[tensor] = self.add(tensor)
        return self.shared_indices[tensor]

    def number(self, value: float, grid: GridSource = None) -> int:
        return self.add(Operand((1, 1, 1, 1), lambda _: value, grid))

    def stored(self, role: str, *shape: int) -> int:
        key = f"{self.node.name}.{role}"
        return self.add(Operand(shape, lambda weights: weights[key]))

    def reshape(self, x: int, *shape: int) -> int:
        return self.move("RESHAPE", x, shape, self.indices(*shape))

    def transpose(self, x: int, *order: int) -> int:
        shape = tuple(self.shape(x)[axis] for axis in order)
        return self.move("TRANSPOSE", x, shape, self.indices(*order))

    def crop(self, x: int, axis: int, start: int, stop: int) -> int:
        begin, shape = [0] * 4, list(self.shape(x))
        begin[axis], shape[axis] = start, stop - start
        return self.move("SLICE", x, tuple(shape), self.indices(*begin), self.indices(*shape))

    def mean(self, x: int, *axes: int, grid: GridSource = None) -> int:
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape(x)))
        return self.emit("MEAN", (x, self.indices(*axes)), shape, grid, keepDims=True)

    def on_node_grid(self, x: int) -> int:
        """A value that has a fixed grid must be rescaled before it joins others."""
        if not self.program.is_int8 or self.grid_of(x) == self.grid:
            return x
        return self.compute("QUANTIZE", x, grid=self.grid)

    def pad(self, x: int, *amounts: Pair, value: float = 0, reflects: bool = False) -> int:
        """The amounts are for the height, the width and the channels."""
        amounts = ((0, 0), *amounts, (0, 0))[:4]
        shape = tuple(size + sum(pair) for size, pair in zip(self.shape(x), amounts, strict=True))
        if shape == self.shape(x):
            return x
        table = self.indices(*(amount for pair in amounts for amount in pair), shape=(4, 2))
        if reflects:
            return self.move("MIRROR_PAD", x, shape, table, mode=_REFLECT)
        if value:
            return self.move("PADV2", x, shape, table, self.number(value, self.grid_of(x)))
        return self.move("PAD", x, shape, table)

    def fuse(self, source: Node) -> bool:
        """Makes this rectifier a part of the last operator, if that is `source` and takes one."""
        assert isinstance(self.node.op, ops.Activation)
        if not (self.program.operators and isinstance(source.op, _FUSING_OPS)):
            return False
        last = self.program.operators[-1]
        if last.node is not source:
            return False
        fused = {"fusedActivationFunction": _FUSED_ACTIVATIONS[self.node.op.function]}
        self.program.operators[-1] = last._replace(options={**last.options, **fused})
        return True

    def convert(self, op: ops.Op, inputs: list[int]) -> int:
        x = inputs[0]
        match op:
            case ops.Activation(function):
                return self.activation(function, x)
            case ops.Linear():
                return self.convolution(ops.Conv(op.features), x)
            case ops.Maximum():
                return self.compute("MAXIMUM", *map(self.on_node_grid, inputs), grid=self.grid)
            case ops.Divide():
                return self.compute("DIV", *inputs)
            case ops.Elementwise():
                return self.compute(_BINARY[type(op)], *inputs, grid=self.grid)
            case ops.Concat():
                return self.concatenate([*map(self.on_node_grid, inputs)], axis=3)
        for family in (self.spatial, self.channels, self.pointwise, self.norm):
            if (result := family(op, x)) is not None:
                return result
        raise UnsupportedLayerError(self.node)

    def concatenate(self, parts: list[int], axis: int) -> int:
        if len(parts) > _MAX_PARTS:
            first = self.concatenate(parts[:_MAX_PARTS], axis)
            return self.concatenate([first, *parts[_MAX_PARTS:]], axis)
        shape = list(self.shape(parts[0]))
        shape[axis] = sum(self.shape(part)[axis] for part in parts)
        return self.emit("CONCATENATION", parts, tuple(shape), self.grid_of(parts[0]), axis=axis)

    def convolution(
        self, op: ops.Conv, x: int, pad: ops.Pad | None = None, shape: Shape | None = None
    ) -> int:
        source, shape = self.shape(x), shape or _nhwc(self.node.shape)
        is_depthwise = op.groups == source[3] > 1
        extra = (pad.rows[0], pad.columns[0]) if pad else (0, 0)
        axes = []
        for i in (0, 1):
            reach, before = op.dilation[i] * (op.kernel[i] - 1) + 1, op.padding[i] + extra[i]
            axes.append(_Axis(source[1 + i], shape[1 + i], reach, op.stride[i], before))
        kernel = op.kernel
        if self.avoids_copies and is_depthwise and op.dilation == (1, 1):
            grown = [axis if axis.is_same else axis._replace(reach=axis.reach + 1) for axis in axes]
            if all(axis.is_same for axis in grown):
                axes, kernel = grown, (grown[0].reach, grown[1].reach)
        x, options = self.windowed(x, axes)
        options |= {"dilationHFactor": op.dilation[0], "dilationWFactor": op.dilation[1]}
        name, filter_shape = "CONV_2D", (op.channels, *kernel, source[3] // op.groups)
        if is_depthwise:
            name, filter_shape = "DEPTHWISE_CONV_2D", (1, *kernel, op.channels)
            options["depthMultiplier"] = op.channels // op.groups
        weights = self.add(Filter(filter_shape, self.node.name, op.kernel, is_depthwise))
        biases = self.add(Biases((op.channels,)))
        return self.emit(name, (x, weights, biases), shape, self.grid, **options)

    def windowed(
        self, x: int, axes: list[_Axis], value: float = 0, may_be_same: bool = True
    ) -> tuple[int, dict[str, Any]]:
        """Returns the input, padded with `value` if the operator cannot pad it, and its options."""
        options = {"strideH": axes[0].stride, "strideW": axes[1].stride}
        if may_be_same and all(axis.is_same for axis in axes):
            return x, options | {"padding": _SAME}
        padded = self.pad(x, *((axis.before, axis.after) for axis in axes), value=value)
        return padded, options | {"padding": _VALID}

    def pool(self, op: ops.Pool, x: int, shape: Shape) -> int:
        geometry = self.shape(x)[1:3], shape[1:3], op.kernel, op.stride, op.padding
        axes = [_Axis(*sizes) for sizes in zip(*geometry, strict=True)]
        window = {"filterHeight": op.kernel[0], "filterWidth": op.kernel[1]}
        if op.kind == "max":
            x, options = self.windowed(x, axes, value=-UNBOUNDED)
            return self.move("MAX_POOL_2D", x, shape, **options, **window)
        # TFLite leaves its own padding out of an average.
        counts_padding = op.counts_padding and op.padding != (0, 0)
        x, options = self.windowed(x, axes, may_be_same=not counts_padding)
        x = self.move("AVERAGE_POOL_2D", x, shape, **options, **window)
        rows, columns = (axis.cells(axis.before if counts_padding else 0) for axis in axes)
        if options["padding"] == _SAME or (min(rows), min(columns)) == op.kernel:
            return x
        factors = [[prod(op.kernel) / (row * column) for column in columns] for row in rows]
        correction = self.add(Operand((*shape[:3], 1), lambda _: factors))
        return self.compute("MUL", x, correction, grid=self.grid)

    def average_to(self, x: int, axis: int, count: int) -> int:
        """Does adaptive pooling along one axis."""
        side = self.shape(x)[axis]
        if side == count:
            return x
        if side % count:
            bounds = [(i * side // count, ceil((i + 1) * side / count)) for i in range(count)]
            windows = [self.average_to(self.crop(x, axis, *pair), axis, 1) for pair in bounds]
            return self.concatenate(windows, axis)
        kernel = (side // count, 1) if axis == 1 else (1, side // count)
        shape = tuple(count if at == axis else size for at, size in enumerate(self.shape(x)))
        return self.pool(ops.Pool("average", kernel, kernel), x, shape)

    def spatial(self, op: ops.Op, x: int) -> int | None:
        _, height, width, _ = self.shape(x)
        shape = _nhwc(self.node.shape)
        match op:
            case ops.Pool():
                return self.pool(op, x, shape)
            case ops.GlobalPool("max"):
                return self.pool(ops.Pool("max", (height, width), (height, width)), x, shape)
            case ops.GlobalPool():
                return self.mean(x, 1, 2, grid=self.grid)
            case ops.AdaptivePool(size):
                return self.average_to(self.average_to(x, 1, size[0]), 2, size[1])
            case ops.Resize(size, False):
                return self.move("RESIZE_NEAREST_NEIGHBOR", x, shape, self.indices(*size))
            case ops.Resize(size, True, aligned):
                options = {"alignCorners": aligned, "halfPixelCenters": not aligned}
                return self.move("RESIZE_BILINEAR", x, shape, self.indices(*size), **options)
            case ops.Pad(rows, columns, "constant" | "reflect" as mode, value):
                x = self.on_node_grid(x)
                for axis, (before, after) in enumerate((rows, columns), start=1):
                    if min(before, after) < 0:
                        x = self.crop(x, axis, max(0, -before), self.shape(x)[axis] + min(0, after))
                amounts = ((max(0, before), max(0, after)) for before, after in (rows, columns))
                return self.pad(x, *amounts, value=value, reflects=mode == "reflect")
            case ops.SpaceToDepth(size):
                # TFLite puts a patch's pixels outermost, and PyTorch puts them innermost.
                return self.shuffle(self.move("SPACE_TO_DEPTH", x, shape, blockSize=size), size**2)
            case ops.Flatten() if height * width > 1:
                return self.reshape(self.transpose(x, 0, 3, 1, 2), *shape)
            case ops.Flatten() | ops.Unflatten():
                return x
        return None

    def in_groups(self, x: int, groups: int) -> int:
        _, height, width, channels = self.shape(x)
        return self.reshape(x, 1, height * width, groups, channels // groups)

    def shuffle(self, x: int, groups: int) -> int:
        return self.reshape(self.transpose(self.in_groups(x, groups), 0, 1, 3, 2), *self.shape(x))

    def channels(self, op: ops.Op, x: int) -> int | None:
        shape = _nhwc(self.node.shape)
        match op:
            case ops.Slice(start, stop):
                return self.crop(x, 3, start, stop)
            case ops.Shuffle(groups):
                return self.shuffle(x, groups)
            case ops.Widen(channels):
                return self.pad(x, (0, 0), (0, 0), (0, channels - self.shape(x)[3]))
            case ops.ChannelConv(kernel):
                row = self.reshape(x, 1, 1, shape[3], 1)
                along = ops.Conv(1, (1, kernel), padding=(0, kernel // 2))
                return self.reshape(self.convolution(along, row, shape=self.shape(row)), *shape)
            case ops.ChannelPool("max", groups):
                y = self.in_groups(x, groups)
                y = self.move("REDUCE_MAX", y, self.shape(y)[:3], self.indices(3))
                return self.reshape(y, *shape)
            case ops.ChannelPool(_, groups):
                return self.reshape(self.mean(self.in_groups(x, groups), 3, grid=self.grid), *shape)
            case ops.Softmax(0, log):
                return self.softmax(x, log)
            case ops.Softmax(branches, log):
                y = self.softmax(self.transpose(self.in_groups(x, branches), 0, 1, 3, 2), log)
                return self.reshape(self.transpose(y, 0, 1, 3, 2), *shape)
        return None

    def softmax(self, x: int, log: bool) -> int:
        return self.compute("LOG_SOFTMAX", x) if log else self.compute("SOFTMAX", x, beta=1.0)

    def activation(self, function: str, x: int) -> int:
        compute, number, grid = self.compute, self.number, self.grid
        match function:
            case "relu" | "relu6":
                return self.move(function.upper(), x, self.shape(x))
            case "silu":
                return compute("MUL", x, compute("LOGISTIC", x), grid=grid)
            case "hardsigmoid":
                relu6 = {"fusedActivationFunction": _FUSED_ACTIVATIONS["relu6"]}
                shifted = compute("ADD", x, number(3), grid=Grid.spanning(0, 6), **relu6)
                return compute("MUL", shifted, number(1 / 6), grid=grid)
            case "gelu" | "gelu_tanh":
                return compute("GELU", x, grid=grid, approximate=function == "gelu_tanh")
            case "selu":
                below_zero = compute("LEAKY_RELU", compute("ELU", x), alpha=_SELU_ALPHA)
                return compute("MUL", below_zero, number(_SELU_SCALE))
            case "softplus":  # In this form, the exponential cannot overflow.
                tail = compute("EXP", compute("NEG", compute("ABS", x)))
                return compute("ADD", compute("RELU", x), compute("LOG", self.plus(tail, 1)))
            case "mish":
                return compute("MUL", x, compute("TANH", self.activation("softplus", x)))
        return compute(_UNARY[function], x, grid=grid)

    def plus(self, x: int, value: float) -> int:
        return self.compute("ADD", x, self.number(value))

    def pointwise(self, op: ops.Op, x: int) -> int | None:
        compute, grid = self.compute, self.grid
        _, height, width, channels = self.shape(x)
        match op:
            case ops.Bias():
                return compute("ADD", x, self.stored("bias", 1, 1, 1, channels), grid=grid)
            case ops.Mask():
                return compute("MUL", x, self.stored("mask", 1, height, width, 1), grid=grid)
            case ops.PReLU():
                key = f"{self.node.name}.weight"
                slopes = Operand((1, 1, channels), lambda weights: weights[key].expand(channels))
                return self.emit("PRELU", (x, self.add(slopes)), self.shape(x), grid)
            case ops.LeakyReLU(slope):
                return compute("LEAKY_RELU", x, grid=grid, alpha=float(slope))
            case ops.ELU(1):
                return compute("ELU", x, grid=grid)
            case ops.ELU(alpha):
                return compute("LEAKY_RELU", compute("ELU", x), alpha=float(alpha))
            case ops.Power(exponent):
                return compute("POW", x, self.number(exponent))
            case ops.Clamp(low, high):
                x = compute("MAXIMUM", self.on_node_grid(x), self.number(low, grid), grid=grid)
                return compute("MINIMUM", x, self.number(high, grid), grid=grid)
        return None

    def norm(self, op: ops.Op, x: int) -> int | None:
        shape = self.shape(x)
        match op:
            case ops.LayerNorm(eps):
                x = self.standardized(x, eps, 3)
            case ops.GroupNorm(groups, eps):
                x = self.reshape(self.standardized(self.in_groups(x, groups), eps, 1, 3), *shape)
            case ops.ResponseNorm(size, alpha, beta, k) if size % 2:
                options: dict[str, Any] = {"radius": size // 2, "alpha": alpha / size}
                return self.compute("LOCAL_RESPONSE_NORMALIZATION", x, beta=beta, bias=k, **options)
            case _:
                return None
        x = self.compute("MUL", x, self.stored("weight", 1, 1, 1, shape[3]))
        return self.compute("ADD", x, self.stored("bias", 1, 1, 1, shape[3]))

    def standardized(self, x: int, eps: float, *axes: int) -> int:
        x = self.compute("SUB", x, self.mean(x, *axes))
        variance = self.mean(self.compute("MUL", x, x), *axes)
        return self.compute("MUL", x, self.compute("RSQRT", self.plus(variance, eps)))


def _is_zero_padding(op: ops.Op) -> bool:
    if not isinstance(op, ops.Pad):
        return False
    return (op.mode, op.value) == ("constant", 0) and min(*op.rows, *op.columns) >= 0
