"""What a runtime is left to do, once it has optimised a network.

This follows how CPU runtimes execute a CNN. Equal computations are done once. Norms, activations
and sums are fused into the convolution before them. Channels are held in blocks of one SIMD
register, and some layers have to undo that.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from search_spaces.graph import ops
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Op, Shape

_FUSED_ACTIVATIONS = {"relu", "relu6", "sigmoid", "hardsigmoid", "tanh", "hardswish"}
_SHARED = {ops.Activation, ops.Pool, ops.Affine}  # computed once, if repeated on one input
_ADD = ops.Add()
# These say what may still be fused into the convolution that made a value. Each level also
# allows those before it: a norm can be followed by a sum, and a sum by an activation.
_NOTHING, _ACTIVATION, _SUM, _NORM = range(4)


class Step(NamedTuple):
    """One kernel call. Steps recur within and between networks, so their costs can be cached."""

    op: Op | str  # A string names work that is not a node: a fused layer, or a change of layout.
    source: Shape
    shape: Shape
    blocked: bool = False


class RuntimeTraits(NamedTuple):
    """The ways in which runtimes differ. A fit tries them all, and keeps what predicts best."""

    block: int  # floats in a register; 0 for a runtime that holds no blocks, and shares no results
    prunes: bool  # whether it leaves out values that are only multiplied by zero


def steps(network: Network, traits: RuntimeTraits) -> list[Step]:
    return _Execution(network, traits).steps


def steps_by_node(network: Network, traits: RuntimeTraits) -> Iterator[tuple[str, list[Step]]]:
    execution = _Execution(network, traits)
    for (position, first), (_, end) in pairwise([*execution.starts, (0, len(execution.steps))]):
        yield network.nodes[position].name, execution.steps[first:end]


class _Execution:
    def __init__(self, network: Network, traits: RuntimeTraits) -> None:
        self.nodes = network.nodes
        self.block = traits.block
        self.steps: list[Step] = []
        self.starts: list[tuple[int, int]] = []  # each node's position, and its first step
        count = len(self.nodes)
        self.blocked = [False] * count  # whether each node's value is in the blocked layout
        self.fusable = [_NOTHING] * count
        self.readers = [0] * count
        self.converted: set[int] = set()  # values that exist in both layouts
        pruned = network.unneeded if traits.prunes else frozenset()
        for position, inputs in self._distinct(pruned):
            self.starts.append((position, len(self.steps)))
            self._add(position, inputs)

    def _distinct(self, pruned: frozenset[int]) -> list[tuple[int, tuple[int, ...]]]:
        """Returns the nodes that repeat no earlier one, each with its inputs among those."""
        live = []
        shared = _SHARED if self.block else ()
        first_seen: dict[tuple[Op, tuple[int, ...]], int] = {}
        replacements: dict[int, int] = {}
        for position, (_, op, inputs, _) in enumerate(self.nodes[1:], start=1):
            kind = type(op)
            if replacements:
                inputs = tuple([replacements.get(source, source) for source in inputs])
            if kind is ops.Dropout or kind is ops.DropPath:
                replacements[position] = inputs[0]
            elif position in pruned:
                continue
            elif kind in shared and (op, inputs) in first_seen:
                replacements[position] = first_seen[op, inputs]
            else:
                if kind in shared:
                    first_seen[op, inputs] = position
                live.append((position, inputs))
                for source in inputs:
                    self.readers[source] += 1
        return live

    def _add(self, position: int, inputs: tuple[int, ...]) -> None:
        _, op, _, shape = self.nodes[position]
        block = self.block
        first = inputs[0]
        source = self.nodes[first].shape
        # `reads` and `writes` say whether the step's input and output are blocked.
        reads = self.blocked[first]
        fusable = self.fusable[first] if self.readers[first] == 1 else _NOTHING
        if type(op) is ops.BatchNorm:
            if fusable == _NORM:
                self.blocked[position] = reads
                self.fusable[position] = _NORM
                return
            writes = reads = reads and shape[0] % 4 == 0  # It runs as a depthwise convolution.
            self.fusable[position] = _SUM if writes else _NOTHING
        elif type(op) is ops.Activation:
            writes = reads
            if fusable and op.function in _FUSED_ACTIVATIONS:
                self.blocked[position] = reads
                self.steps.append(Step(f"fused {op.function}", shape, shape))
                return
        elif type(op) is ops.Conv:
            reads, writes = _layouts(op, source[0], block)
            self.fusable[position] = _NORM
        elif type(op) is ops.Add:
            self._add_sum(position, inputs)
            return
        elif len(inputs) > 1:
            shapes = [self.nodes[operand].shape for operand in inputs]
            if type(op) is ops.Concat:
                possible = all(channels % (block or 1) == 0 for channels, *_ in shapes)
            else:
                possible = type(op) in (ops.Multiply, ops.Join) and len(set(shapes)) == 1
            writes = reads = possible and all(self.blocked[operand] for operand in inputs)
        elif type(op) is ops.Pool or type(op) is ops.GlobalPool:
            writes = reads = block > 0 and shape[0] % block == 0 and (reads or type(op) is ops.Pool)
        else:
            writes = reads = False
        for operand in inputs:
            if self.blocked[operand] != reads:
                self._convert(operand)
        self.blocked[position] = writes
        self.steps.append(Step(op, source, shape, writes))

    def _add_sum(self, position: int, inputs: tuple[int, ...]) -> None:
        """A sum of several values is done two at a time."""
        shape = self.nodes[position].shape
        first, *others = inputs
        blocked = self.blocked[first]
        first_takes_sum = self._takes_sum(first)
        for number, operand in enumerate(others):
            if blocked != self.blocked[operand]:
                if self.blocked[operand] or number == 0:
                    self._convert(operand if self.blocked[operand] else first)
                else:
                    self.steps.append(Step("reorder out", shape, shape))
                blocked = False
            fused = (blocked or not self.block) and (first_takes_sum or self._takes_sum(operand))
            self.steps.append(Step("fused sum" if fused else _ADD, shape, shape, blocked))
            first_takes_sum = False
        self.blocked[position] = blocked
        self.fusable[position] = _ACTIVATION if fused else _NOTHING

    def _takes_sum(self, position: int) -> bool:
        return self.fusable[position] >= _SUM and self.readers[position] == 1

    def _convert(self, position: int) -> None:
        if position not in self.converted:
            self.converted.add(position)
            shape = self.nodes[position].shape
            self.steps.append(
                Step("reorder out" if self.blocked[position] else "reorder in", shape, shape)
            )


def _layouts(op: ops.Conv, channels: int, block: int) -> tuple[bool, bool]:
    """Returns whether the convolution reads blocked channels, and whether it writes them."""
    if not block:
        return False, False
    if op.groups == 1 and channels < block:
        return False, True
    if op.groups == 1 or op.groups == channels == op.channels:
        blocked = channels % 4 == 0
    else:
        blocked = channels // op.groups % block == op.channels // op.groups % block == 0
    return blocked, blocked
