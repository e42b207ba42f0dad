"""Builds DenseNet and SqueezeNet."""

from collections.abc import Sequence

from search_spaces.blocks.dense import dense_layer, fire, transition
from search_spaces.blocks.heads import conv_classifier, pooled_classifier
from search_spaces.blocks.layers import conv_bias, conv_norm, norm_relu, pooling
from search_spaces.graph.network import Network
from search_spaces.references.tables import Row, image, row, stage, stages
from search_spaces.spaces.space import TaskShape


def densenet(task: TaskShape, depths: Sequence[int], growth: int = 32) -> Network:
    """Builds DenseNet (Huang et al., 2017)."""
    stem = [row(conv_norm, 2 * growth, 7, 2, activation="relu"), pooling("max", 3, 2, 1)]
    x = stage(image(task), "stem", stem)
    for number, depth in enumerate(depths, start=1):
        entry = [row(transition, x.channels // 2)] if number > 1 else []
        x = stage(x, f"stage{number}", entry + [row(dense_layer, growth)] * depth)
    with x.scope("head"):
        return pooled_classifier(norm_relu(x, "exit"), task.classes).finish()


def squeezenet(task: TaskShape, stem: tuple[int, int], *widths: Sequence[int]) -> Network:
    """Builds SqueezeNet (Iandola et al., 2016).

    `stem` holds its channels and kernel, and `widths` the channels of each stage's fire modules.
    """
    x = conv_bias(image(task), "stem", *stem, 2, activation="relu", padding=0)
    pool: Row = pooling("max", 3, 2, ceil=True)
    tables = ([pool, *(row(fire, w // 8, w, conv_bias) for w in fires)] for fires in widths)
    x = stages(x, *tables)
    with x.scope("head"):
        return conv_classifier(x, task.classes, dropout=0.5).finish()
