"""Builds ShuffleNet and EffNet."""

from collections.abc import Sequence

from search_spaces.blocks import shuffle
from search_spaces.blocks.heads import dense_classifier, pooled_classifier
from search_spaces.blocks.layers import conv_norm, pooling
from search_spaces.graph.network import Network
from search_spaces.references.tables import image, row, stage, stages
from search_spaces.spaces.space import TaskShape

_STEM = [row(conv_norm, 24, 3, 2, activation="relu"), pooling("max", 3, 2, 1)]
_STRIDES = [[2] + [1] * (depth - 1) for depth in (4, 8, 4)]


def shufflenet_v1(task: TaskShape) -> Network:
    """Builds ShuffleNet at width 1, with 3 groups (Zhang et al., 2018)."""
    tables = (
        [row(shuffle.shuffle_v1, width, stride, 3, width // 4) for stride in strides]
        for width, strides in zip((240, 480, 960), _STRIDES, strict=True)
    )
    x = stages(stage(image(task), "stem", _STEM), *tables)
    with x.scope("head"):
        return pooled_classifier(x, task.classes).finish()


def shufflenet_v2(task: TaskShape, widths: Sequence[int], features: int = 1024) -> Network:
    """Builds ShuffleNetV2 (Ma et al., 2018)."""
    tables = (
        [row(shuffle.shuffle_v2, width, stride) for stride in strides]
        for width, strides in zip(widths, _STRIDES, strict=True)
    )
    x = stages(stage(image(task), "stem", _STEM), *tables)
    with x.scope("head"):
        x = conv_norm(x, "expand", features, activation="relu")
        return pooled_classifier(x, task.classes).finish()


def effnet(task: TaskShape) -> Network:
    """Builds EffNet for CIFAR-10 (Freeman et al., 2018)."""
    x = stages(image(task), *([row(shuffle.effnet, width)] for width in (64, 128, 256)))
    with x.scope("head"):
        return dense_classifier(x, [], task.classes).finish()
