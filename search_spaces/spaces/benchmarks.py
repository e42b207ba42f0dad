"""Defines the spaces of NAS-Bench-Macro and NAS-Bench-201, with their tables' decision names."""

from search_spaces.blocks.heads import pooled_classifier
from search_spaces.blocks.layers import activate, conv, conv_norm, halve, norm_relu
from search_spaces.blocks.mobile import Shaping, inverted_residual
from search_spaces.graph import ops
from search_spaces.graph.builder import Value, block, start
from search_spaces.graph.network import Network
from search_spaces.spaces.resolution import resolutions
from search_spaces.spaces.space import Choose, Decisions, Space, TaskShape

_SIDE = 32  # The benchmarks' images have this size.
_MACRO_STAGES = ((0, 1), (2, 3, 4), (5, 6, 7))
_MACRO_BLOCKS = {1: (3, 3), 2: (5, 6)}  # Each option has a kernel and an expansion.
_NONE, _SKIP, _CONV1, _CONV3, _POOL = range(5)
_EDGES = ((0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3))
_CELLS = 5


def _decisions(task: TaskShape, count: int, options: tuple[int, ...]) -> Decisions:
    return {"resolution": resolutions(task, _SIDE)} | {f"x{at}": options for at in range(count)}


def _image(choose: Choose, task: TaskShape) -> Value:
    return start(task.at(choose("resolution"))).apply("normalize", ops.Normalize())


def macro_space(task: TaskShape) -> Space:
    """Returns the space of NAS-Bench-Macro (Su et al., 2021)."""
    return Space("macro", task, _decisions(task, 8, (0, 1, 2)), _macro)


def _macro(choose: Choose, task: TaskShape) -> Network:
    x = conv_norm(_image(choose, task), "stem", 32, 3, activation="relu")
    for number, layers in enumerate(_MACRO_STAGES, start=1):
        channels = 2 * x.channels
        with x.scope(f"stage{number}"):
            for index, layer in enumerate(layers, start=1):
                name = f"block{index}"
                stride = 2 if index == 1 else 1
                if choice := choose(f"x{layer}"):
                    kernel, expansion = _MACRO_BLOCKS[choice]
                    x = inverted_residual(x, name, Shaping(channels, kernel, stride, expansion))
                elif stride > 1:
                    x = conv_norm(x, name, channels, stride=stride)
    with x.scope("head"):
        x = conv_norm(x, "expand", 1280, activation="relu")
        return pooled_classifier(x, task.classes).finish()


def nb201_space(task: TaskShape) -> Space:
    """Returns the space of NAS-Bench-201 (Dong and Yang, 2020)."""
    options = (_NONE, _SKIP, _POOL, _CONV1, _CONV3)
    return Space("nb201", task, _decisions(task, len(_EDGES), options), _nb201)


def _nb201(choose: Choose, task: TaskShape) -> Network:
    edges = [choose(f"x{at}") for at in range(len(_EDGES))]
    x = conv_norm(_image(choose, task), "stem", 16, 3)
    for number in (1, 2, 3):
        with x.scope(f"stage{number}"):
            x = cell_reduction(x, "reduction") if number > 1 else x
            for index in range(1, _CELLS + 1):
                x = cell(x, f"block{index}", edges)
    with x.scope("head"):
        return pooled_classifier(norm_relu(x, "exit"), task.classes).finish()


@block
def relu_conv_norm(x: Value, channels: int, kernel: int, stride: int = 1) -> Value:
    return conv(activate(x), "conv", channels, kernel, stride).apply("norm", ops.BatchNorm())


@block
def cell_reduction(x: Value) -> Value:
    y = relu_conv_norm(x, "conv1", 2 * x.channels, 3, stride=2)
    y = relu_conv_norm(y, "conv2", y.channels, 3)
    return y.apply("residual", ops.Add(), conv(halve(x, kind="average"), "shortcut", y.channels))


@block
def cell(x: Value, edges: list[int]) -> Value:
    """Adds a cell. A `none` edge multiplies by zero, since the benchmark counts what feeds it."""
    nodes = [x]
    for target in (1, 2, 3):
        first, *others = (
            _edge(nodes[source], f"edge{source}{target}", choice)
            for (source, end), choice in zip(_EDGES, edges, strict=True)
            if end == target
        )
        nodes.append(first.apply(f"node{target}", ops.Add(), *others) if others else first)
    return nodes[-1]


def _edge(x: Value, name: str, choice: int) -> Value:
    if choice in (_CONV1, _CONV3):
        return relu_conv_norm(x, name, x.channels, 1 if choice == _CONV1 else 3)
    if choice == _POOL:
        return x.apply(name, ops.Pool("average", (3, 3), (1, 1), (1, 1)))
    return x if choice == _SKIP else x.apply(name, ops.Affine(0.0))
