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

_FUSED = {"relu", "relu6", "sigmoid", "hardsigmoid", "tanh", "hardswish"}
_SHARED = {ops.Activation, ops.Pool, ops.Affine}
_ADD = ops.Add()
# What may still be fused into the convolution that made a value; each includes those before.
_NOTHING, _ACTIVATION, _SUM, _NORM = range(4)


class Step(NamedTuple):
    """Steps recur within and between networks, so their costs can be cached."""

    op: Op | str  # a text names work that is no node: a fused layer, or a change of layout
    source: Shape
    shape: Shape
    blocked: bool = False


class RuntimeTraits(NamedTuple):
    """What differs among runtimes. A fit tries each, and keeps those that predict best."""

    block: int  # floats in a register; 0 for a runtime that holds no blocks, and shares no results
    prunes: bool  # it leaves out whatever is only multiplied by zero


def steps(network: Network, habits: RuntimeTraits) -> list[Step]:
    return _Execution(network, habits).steps


def steps_by_node(network: Network, habits: RuntimeTraits) -> Iterator[tuple[str, list[Step]]]:
    execution = _Execution(network, habits)
    for (position, first), (_, end) in pairwise([*execution.starts, (0, len(execution.steps))]):
        yield network.nodes[position].name, execution.steps[first:end]


class _Execution:
    def __init__(self, network: Network, habits: RuntimeTraits) -> None:
        self.nodes, self.block = network.nodes, habits.block
        self.steps: list[Step] = []
        self.starts: list[tuple[int, int]] = []  # each node's position, and its first step
        count = len(self.nodes)
        self.blocked, self.fusable, self.readers = [False] * count, [_NOTHING] * count, [0] * count
        self.converted: set[int] = set()
        pruned = network.unneeded if habits.prunes else frozenset()
        for position, inputs in self._distinct(pruned):
            self.starts.append((position, len(self.steps)))
            self._add(position, inputs)

    def _distinct(self, pruned: frozenset[int]) -> list[tuple[int, tuple[int, ...]]]:
        """The nodes that repeat no earlier one, each with its inputs among those."""
        live, readers, shared = [], self.readers, _SHARED if self.block else ()
        seen: dict[tuple[Op, tuple[int, ...]], int] = {}
        same: dict[int, int] = {}
        for position, (_, op, inputs, _) in enumerate(self.nodes[1:], start=1):
            kind = type(op)
            if same:
                inputs = tuple([same.get(at, at) for at in inputs])
            if kind is ops.Dropout or kind is ops.DropPath:
                same[position] = inputs[0]
            elif position in pruned:
                continue
            elif kind in shared and (twin := seen.setdefault((op, inputs), position)) != position:
                same[position] = twin
            else:
                live.append((position, inputs))
                for at in inputs:
                    readers[at] += 1
        return live

    def _add(self, position: int, inputs: tuple[int, ...]) -> None:
        _, op, _, shape = self.nodes[position]
        first, block = inputs[0], self.block
        source, reads = self.nodes[first].shape, self.blocked[first]
        fusable = self.fusable[first] if self.readers[first] == 1 else _NOTHING
        if type(op) is ops.BatchNorm:
            if fusable == _NORM:
                self.blocked[position], self.fusable[position] = reads, _NORM
                return
            writes = reads = reads and shape[0] % 4 == 0  # as a depthwise convolution
            self.fusable[position] = _SUM * writes
        elif type(op) is ops.Activation:
            writes = reads
            if fusable and op.function in _FUSED:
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
            shapes = [self.nodes[at].shape for at in inputs]
            fits = all(one[0] % (block or 1) == 0 for one in shapes)
            possible = (
                fits
                if type(op) is ops.Concat
                else type(op) in (ops.Multiply, ops.Join) and len(set(shapes)) == 1
            )
            writes = reads = possible and all(self.blocked[at] for at in inputs)
        elif type(op) is ops.Pool or type(op) is ops.GlobalPool:
            writes = reads = block > 0 and shape[0] % block == 0 and (reads or type(op) is ops.Pool)
        else:
            writes = reads = False
        for at in inputs:
            if self.blocked[at] != reads:
                self._convert(at)
        self.blocked[position] = writes
        self.steps.append(Step(op, source, shape, writes))

    def _add_sum(self, position: int, inputs: tuple[int, ...]) -> None:
        """Two at a time."""
        shape, (first, *others) = self.nodes[position].shape, inputs
        blocked, is_open = self.blocked[first], self._takes_sum(first)
        for number, at in enumerate(others):
            if blocked != self.blocked[at]:
                if self.blocked[at] or number == 0:
                    self._convert(at if self.blocked[at] else first)
                else:
                    self.steps.append(Step("reorder out", shape, shape))
                blocked = False
            fused = (blocked or not self.block) and (is_open or self._takes_sum(at))
            self.steps.append(Step("fused sum" if fused else _ADD, shape, shape, blocked))
            is_open = False
        self.blocked[position], self.fusable[position] = blocked, _ACTIVATION * fused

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
    """Whether the convolution reads blocked channels, and whether it writes them."""
    if not block:
        return False, False
    if op.groups == 1 and channels < block:
        return False, True
    if op.groups == 1 or op.groups == channels == op.channels:
        blocked = channels % 4 == 0
    else:
        blocked = channels // op.groups % block == op.channels // op.groups % block == 0
    return blocked, blocked
