"""What a network predicts, and what counts as good.

A new task is one subclass of `Task` and one entry in `TASKS`. This package imports neither PyTorch
nor NumPy until a method needs it, so that reading a run stays quick.
"""

from evaluators.tasks.base import Assessment, Augmentation, Findings, Loss, Metric, Movement, Task
from evaluators.tasks.classification import Classification

__all__ = [
    "CLASSIFY",
    "TASKS",
    "Assessment",
    "Augmentation",
    "Findings",
    "Loss",
    "Metric",
    "Movement",
    "Task",
]

TASKS: dict[str, Task] = {task.name: task for task in [Classification()]}
CLASSIFY = TASKS["classify"]
