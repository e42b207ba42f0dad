"""Builds MobileNets and EfficientNets."""

from collections.abc import Iterable, Sequence
from math import ceil

from search_spaces.blocks.heads import dense_classifier, pooled_classifier
from search_spaces.blocks.layers import conv_norm, round_channels
from search_spaces.blocks.mobile import Shaping, depthwise_pointwise, inverted_residual
from search_spaces.graph import ops
from search_spaces.graph.builder import Value
from search_spaces.graph.network import Network
from search_spaces.graph.rewriting import with_norm_eps
from search_spaces.references.tables import image, row, stages
from search_spaces.spaces.space import TaskShape

_V1 = ((64, 1), (128, 2), (256, 2), (512, 6), (1024, 2))  # Each row holds channels and blocks.

# Each row holds the expansion, channels, blocks, stride and kernel.
_V2 = (
    *((1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 32, 3, 2, 3), (6, 64, 4, 2, 3)),
    *((6, 96, 3, 1, 3), (6, 160, 3, 2, 3), (6, 320, 1, 1, 3)),
)
_B0 = (
    *((1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3)),
    *((6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)),
)

# Each row holds the kernel, hidden channels, channels, whether it has squeeze-excite, and stride.
V3_LARGE = (
    *((3, 16, 16, 0, 1), (3, 64, 24, 0, 2), (3, 72, 24, 0, 1), (5, 72, 40, 1, 2)),
    *((5, 120, 40, 1, 1), (5, 120, 40, 1, 1), (3, 240, 80, 0, 2), (3, 200, 80, 0, 1)),
    *((3, 184, 80, 0, 1), (3, 184, 80, 0, 1), (3, 480, 112, 1, 1), (3, 672, 112, 1, 1)),
    *((5, 672, 160, 1, 2), (5, 960, 160, 1, 1), (5, 960, 160, 1, 1)),
)
V3_SMALL = (
    *((3, 16, 16, 1, 2), (3, 72, 24, 0, 2), (3, 88, 24, 0, 1), (5, 96, 40, 1, 2)),
    *((5, 240, 40, 1, 1), (5, 240, 40, 1, 1), (5, 120, 48, 1, 1), (5, 144, 48, 1, 1)),
    *((5, 288, 96, 1, 2), (5, 576, 96, 1, 1), (5, 576, 96, 1, 1)),
)


def _inverted(x: Value, shapings: Iterable[Shaping]) -> Value:
    """Adds inverted residual blocks, and begins a new stage at each stride."""
    tables: list[list[Shaping]] = []
    for shaping in shapings:
        if shaping.stride > 1 or not tables:
            tables.append([])
        tables[-1].append(shaping)
    return stages(x, *([row(inverted_residual, shaping) for shaping in table] for table in tables))


def _finish(x: Value, task: TaskShape, features: int, activation: str, dropout: float) -> Network:
    with x.scope("head"):
        x = conv_norm(x, "expand", features, activation=activation)
        return pooled_classifier(x, task.classes, dropout).finish()


def mobilenet_v1(task: TaskShape) -> Network:
    """Builds MobileNetV1 (Howard et al., 2017)."""
    tables = (
        [row(depthwise_pointwise, width, 2 if at and not index else 1) for index in range(depth)]
        for at, (width, depth) in enumerate(_V1)
    )
    x = stages(conv_norm(image(task), "stem", 32, 3, 2, activation="relu6"), *tables)
    with x.scope("head"):
        return pooled_classifier(x, task.classes).finish()


def mobilenet_v2(task: TaskShape, width: float = 1.0) -> Network:
    """Builds MobileNetV2 (Sandler et al., 2018)."""
    shapings = (
        Shaping(
            round_channels(channels * width), kernel, 1 if at else stride, expansion, 0, "relu6"
        )
        for expansion, channels, blocks, stride, kernel in _V2
        for at in range(blocks)
    )
    x = conv_norm(image(task), "stem", round_channels(32 * width), 3, 2, activation="relu6")
    features = round_channels(1280 * max(1.0, width))
    return _finish(_inverted(x, shapings), task, features, "relu6", 0.2)


def mobilenet_v3(
    task: TaskShape, table: Sequence[tuple[int, ...]], first_hardswish: int, features: int
) -> Network:
    """Builds MobileNetV3 (Howard et al., 2019)."""
    shapings = [Shaping(16)]
    for number, (kernel, hidden, channels, se, stride) in enumerate(table, start=1):
        expansion = hidden / shapings[-1].channels
        squeezed = round_channels(hidden // 4) if se else 0
        activation = "relu" if number < first_hardswish else "hardswish"
        shapings.append(Shaping(channels, kernel, stride, expansion, squeezed, activation))
    x = _inverted(conv_norm(image(task), "stem", 16, 3, 2, activation="hardswish"), shapings[1:])
    with x.scope("head"):
        x = conv_norm(x, "expand", 6 * x.channels, activation="hardswish")
        x = dense_classifier(
            x.apply("pool", ops.GlobalPool()), [features], task.classes, 0.2, "hardswish"
        )
    return with_norm_eps(x.finish(), 1e-3)


def efficientnet(
    task: TaskShape, width: float, depth: float, dropout: float, eps: float
) -> Network:
    """Builds EfficientNet (Tan and Le, 2019)."""
    rows = [
        (round_channels(channels * width), kernel, 1 if at else stride, expansion)
        for expansion, channels, blocks, stride, kernel in _B0
        for at in range(ceil(blocks * depth))
    ]
    x = conv_norm(image(task), "stem", round_channels(32 * width), 3, 2, activation="silu")
    incoming = [x.channels, *(channels for channels, *_ in rows)]
    shapings = (
        Shaping(*sizes, incoming[at] // 4, "silu", ("silu", "sigmoid"), 0.2 * at / len(rows))
        for at, sizes in enumerate(rows)
    )
    network = _finish(_inverted(x, shapings), task, 4 * incoming[-1], "silu", dropout)
    return with_norm_eps(network, eps)
