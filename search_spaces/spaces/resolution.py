"""Lists the input sizes that a space offers."""

from search_spaces.spaces.space import TaskShape

# These are usual input sizes, chosen by hand.
LADDER = (16, 20, 24, 28, 32, 48, 64, 96, 128, 160, 192, 224, 288, 384)


def resolutions(task: TaskShape, least: int = 1) -> tuple[int, ...]:
    """Returns the task's own size, and the usual sizes down to a seventh of it (chosen by hand)."""
    longest = max(task.input[1:])
    return (*(size for size in LADDER if max(least, longest / 7) <= size < longest), longest)
