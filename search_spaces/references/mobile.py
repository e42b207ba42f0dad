"""MobileNets."""

from search_spaces.blocks.layers import conv_norm, pooled_classifier, round_channels
from search_spaces.blocks.mobile import Shaping, inverted_residual
from search_spaces.graph.builder import start
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Normalize
from search_spaces.spaces.space import Task

# One row a stage, each a list of (expansion, channels, blocks).
_V2 = (
    [(1, 16, 1)],
    [(6, 24, 2)],
    [(6, 32, 3)],
    [(6, 64, 4), (6, 96, 3)],
    [(6, 160, 3), (6, 320, 1)],
)


def mobilenet_v2(task: Task, width: float = 1.0, halvings: int = 5) -> Network:
    """Sandler et al., 2018. With fewer `halvings`, for small images, the first strides go."""
    strides = [1] * (5 - halvings) + [2] * halvings
    x = start(task.input).apply("normalize", Normalize())
    x = conv_norm(x, "stem", round_channels(32 * width), 3, strides[0], activation="relu6")
    for number, (rows, stride) in enumerate(zip(_V2, [1, *strides[1:]], strict=True), start=1):
        blocks = [row[:2] for row in rows for _ in range(row[2])]
        with x.scope(f"stage{number}"):
            for index, (expansion, channels) in enumerate(blocks, start=1):
                shaping = Shaping(
                    round_channels(channels * width),
                    stride=stride if index == 1 else 1,
                    expansion=expansion,
                    activation="relu6",
                )
                x = inverted_residual(x, f"block{index}", shaping)
    with x.scope("head"):
        x = conv_norm(x, "expand", round_channels(1280 * max(1.0, width)), activation="relu6")
        x = pooled_classifier(x, task.classes, dropout=0.2)
    return x.finish()
