"""These helpers let a network be written as a table of stages."""

from collections.abc import Callable, Sequence
from typing import Any

from search_spaces.graph import ops
from search_spaces.graph.builder import Value, start
from search_spaces.spaces.space import TaskShape

Row = Callable[[Value, str], Value] | ops.Op

_ROLES = {ops.Pool: "pool", ops.ResponseNorm: "norm", ops.Dropout: "dropout"}


def image(task: TaskShape) -> Value:
    return start(task.input).apply("normalize", ops.Normalize())


def row(block: Callable[..., Value], *arguments: Any, **options: Any) -> Row:
    return lambda x, name: block(x, name, *arguments, **options)


def stage(x: Value, name: str, rows: Sequence[Row]) -> Value:
    number = 0
    with x.scope(name):
        for step in rows:
            if isinstance(step, ops.Op):
                x = x.apply(f"{_ROLES[type(step)]}{number or ''}", step)
            else:
                output = step(x, f"block{number + 1}")
                if output is not x:  # An auxiliary classifier leaves the main path as it was.
                    number += 1
                x = output
    return x


def stages(x: Value, *tables: Sequence[Row]) -> Value:
    for number, rows in enumerate(tables, start=1):
        x = stage(x, f"stage{number}", rows)
    return x
