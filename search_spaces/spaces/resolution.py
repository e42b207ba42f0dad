"""The input sizes that a space offers."""

from search_spaces.spaces.space import TaskShape

LADDER = (16, 20, 24, 28, 32, 48, 64, 96, 128, 160, 192, 224, 288, 384)


def resolutions(task: TaskShape, least: int = 1) -> tuple[int, ...]:
    """Usual lengths for the longer side, from a seventh of the task's own up to it."""
    longest = max(task.input[1:])
    return (*(size for size in LADDER if max(least, longest / 7) <= size < longest), longest)
