"""How large a program's file is, and how large an arena TFLite Micro needs for it."""

from math import prod

from evaluators.runtimes.tflite.operators import OPERATORS
from evaluators.runtimes.tflite.program import Activation, Biases, Indices, Operand, Program

_ALIGNMENT = 16  # of the file's buffers, and of the arena's

# These bytes of the flatbuffer's own tables were measured on written files, and rounded up.
_FILE_BYTES = 360
_OPERATOR_CODE_BYTES = 32
_OPERATOR_BYTES, _OPTIONS_BYTES = 40, 18
_TENSOR_BYTES, _BUFFER_BYTES, _QUANTIZATION_BYTES = 16, 16, 18

# These were measured on TFLite Micro's reference kernels on x86-64, with its recording allocator.
_INTERPRETER_BYTES = 800
_EVAL_TENSOR_BYTES = 24
# While it starts, the interpreter borrows the activations' space, which may be too small for that.
_PLANNING_TENSOR_BYTES, _PLANNING_BUFFER_BYTES, _PLANNING_SCRATCH_BYTES = 32, 40, 248
_PREPARING_BYTES, _PREPARING_CHANNEL_BYTES = 800, 12


def file_bytes(program: Program) -> int:
    """Returns at least the file's size without metadata, and about a hundredth more."""
    size = _FILE_BYTES + _OPERATOR_CODE_BYTES * len(program.operator_names())
    for operator in program.operators:
        size += _OPERATOR_BYTES + 4 * len(operator.inputs)
        size += _OPTIONS_BYTES if OPERATORS[operator.name].options else 0
    # The file holds each distinct vector once.
    size += sum(4 + 4 * len(shape) for shape in {tensor.shape for tensor in program.tensors})
    channel_counts, grids, operands = set(), set(), 0
    for tensor in program.tensors:
        size += _TENSOR_BYTES
        if isinstance(tensor, Activation):
            grids.add(tensor.grid)
        else:
            width = 4 if isinstance(tensor, Indices | Biases) else program.bytes_per_number
            size += _BUFFER_BYTES + _aligned(4 + width * prod(tensor.shape))
            operands += isinstance(tensor, Operand)
        if program.is_int8 and not isinstance(tensor, Indices):
            size += _QUANTIZATION_BYTES
        if program.is_int8 and isinstance(tensor, Biases):
            size += 2 * (4 + 4 * tensor.shape[0])  # the filters' scales and the biases' scales
            channel_counts.add(tensor.shape[0])
    if program.is_int8:  # Every grid has a scale and a zero point, and every filter a zero point.
        size += 20 * (len(grids) + operands) + sum(8 + 8 * count for count in channel_counts)
    return size


def arena_bytes(program: Program) -> int:
    """Returns the bytes for the activations, and for what the interpreter and its kernels keep."""
    kept = _INTERPRETER_BYTES + _EVAL_TENSOR_BYTES * len(program.tensors)
    widest = 0
    for operator in program.operators:
        kept += OPERATORS[operator.name].micro_bytes
        if isinstance(program.tensors[operator.inputs[-1]], Biases):
            channels = program.tensors[operator.output].shape[3]
            widest = max(widest, channels)
            # Even in float, a convolution keeps an int32 multiplier and shift for each channel.
            kept += 2 * _aligned(4 * channels)
    planning = _PLANNING_TENSOR_BYTES * len(program.tensors)
    planning += _PLANNING_BUFFER_BYTES * (1 + len(program.operators))
    planning += _PLANNING_SCRATCH_BYTES * sum(each.name == "MEAN" for each in program.operators)
    preparing = _PREPARING_BYTES + _PREPARING_CHANNEL_BYTES * widest * program.is_int8
    return _aligned(kept + max(_planned_bytes(program), planning, preparing))


def _planned_bytes(program: Program) -> int:
    """Follows TFLite Micro's planner: the largest buffer goes first, into the lowest gap."""
    lifetimes = {0: [0, 0]}
    buffers = []  # Each is a size, an order among equals, and its first and last step.
    for step, operator in enumerate(program.operators, start=1):
        lifetimes[operator.output] = [step, step]
        for index in operator.inputs:
            if index in lifetimes:
                lifetimes[index][1] = step
        if operator.name == "MEAN" and program.is_int8:  # It sums into a buffer of int32.
            sums = 4 * prod(program.tensors[operator.output].shape)
            buffers.append((_aligned(sums), len(program.tensors) + step, step, step))
    for index, (first, last) in lifetimes.items():
        size = program.bytes_per_number * prod(program.tensors[index].shape)
        buffers.append((_aligned(size), index, first, last))
    in_use: list[list[tuple[int, int]]] = [[] for _ in range(len(program.operators) + 1)]
    peak = 0
    for size, _, first, last in sorted(buffers, reverse=True):
        offset = 0
        for start, end in sorted({span for spans in in_use[first : last + 1] for span in spans}):
            if start - offset >= size:
                break
            offset = max(offset, end)
        for spans in in_use[first : last + 1]:
            spans.append((offset, offset + size))
        peak = max(peak, offset + size)
    return peak


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
