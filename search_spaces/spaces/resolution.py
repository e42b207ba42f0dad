"""Fitting input sizes and downsampling to the data."""

from math import ceil, log2

from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import Task

_LADDER = (16, 20, 24, 28, 32, 48, 64, 96, 128, 160, 192, 224, 288, 384)


def resolutions(task: Task) -> tuple[int, ...]:
    """Usual lengths for the longer side, from a seventh of the task's own up to it."""
    longest = max(task.input[1:])
    return (*(size for size in _LADDER if longest / 7 <= size < longest), longest)


def halvings(shape: Shape) -> int:
    """How many stride-2 layers leave a last feature map of 4 to 7 pixels: from 1 to 5."""
    return min(5, max(1, ceil(log2(max(shape[1:]) / 7 + 1e-9))))
