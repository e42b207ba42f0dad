"""The values that an int8 tensor can hold, and which tensors of a network must hold the same."""

from math import inf
from typing import NamedTuple

from search_spaces.graph import ops
from search_spaces.graph.network import Network

LOWEST, HIGHEST = -128, 127

# Runtimes only copy, compare or average the integers in these, and so cannot change their scale.
_SCALE_KEEPERS = {
    *(ops.Pool, ops.AdaptivePool, ops.Resize, ops.Pad, ops.SpaceToDepth, ops.Flatten),
    *(ops.Unflatten, ops.Slice, ops.Shuffle, ops.Widen, ops.Concat, ops.Maximum, ops.Clamp),
}
# Each function is constant outside its window, or within 0.003 of constant.
_WINDOWS = {
    "relu": (0, inf),
    "relu6": (0, 6),
    "hardswish": (-3, inf),
    "hardsigmoid": (-3, 3),
    "silu": (-8, inf),
    "mish": (-8, inf),
    "gelu": (-3.2, inf),
    "gelu_tanh": (-3.2, inf),
    "sigmoid": (-8, 8),
    "tanh": (-3.3, 3.3),
}
_MIN_SPAN = 1e-3  # Runtimes refuse a layer whose scales are many powers of two apart.


class Grid(NamedTuple):
    """An integer `q` stands for `scale * (q - zero_point)`."""

    scale: float
    zero_point: int

    @classmethod
    def spanning(cls, low: float, high: float) -> "Grid":
        """Zero is always on the grid, because padding needs it."""
        low, high = min(low, 0), max(high, 0)
        scale = (high - low if high - low > _MIN_SPAN else 1) / (HIGHEST - LOWEST)
        return cls(scale, LOWEST + round(-low / scale))

    @property
    def low(self) -> float:
        return self.scale * (LOWEST - self.zero_point)

    @property
    def high(self) -> float:
        return self.scale * (HIGHEST - self.zero_point)


def window(op: ops.Op) -> tuple[float, float]:
    """Returns the range to which the operation's input can be clipped without changing it."""
    if isinstance(op, ops.Clamp):
        return op.low, op.high
    return _WINDOWS.get(op.function, (-inf, inf)) if isinstance(op, ops.Activation) else (-inf, inf)


def is_rectifier(op: ops.Op) -> bool:
    return isinstance(op, ops.Activation) and op.function in ("relu", "relu6")


def keeps_scale(op: ops.Op) -> bool:
    if isinstance(op, ops.GlobalPool | ops.ChannelPool):
        return op.kind == "max"
    return type(op) in _SCALE_KEEPERS or is_rectifier(op)


def grid_owners(network: Network) -> list[int]:
    """Returns, for each node, the position of the first node that has to share its grid."""
    ties = [
        (position, source)
        for position, node in enumerate(network.nodes)
        if keeps_scale(node.op)
        for source in node.inputs
    ]
    return first_in_group(len(network.nodes), ties)


def first_in_group(count: int, ties: list[tuple[int, int]]) -> list[int]:
    """Returns, for each number below `count`, the lowest that a chain of ties joins it to."""
    parents = list(range(count))

    def root(number: int) -> int:
        while parents[number] != number:
            number = parents[number]
        return number

    for pair in ties:
        first, second = sorted(map(root, pair))
        parents[second] = first
    return [root(number) for number in range(count)]
