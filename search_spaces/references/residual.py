"""Builds ResNets and their relatives."""

from collections.abc import Callable, Sequence

from search_spaces.blocks import residual
from search_spaces.blocks.heads import pooled_classifier
from search_spaces.blocks.layers import conv, conv_norm, norm_relu, pooling
from search_spaces.blocks.regnet import RegNet, regnet_stages
from search_spaces.blocks.residual import Residual
from search_spaces.graph import ops
from search_spaces.graph.builder import Value
from search_spaces.graph.network import Network
from search_spaces.references.tables import Row, image, row, stage, stages
from search_spaces.spaces.space import TaskShape

_POOL = pooling("max", 3, 2, 1)
_STEM = [row(conv_norm, 64, 7, 2, activation="relu"), _POOL]


def _network(
    task: TaskShape,
    stem: Sequence[Row],
    first_width: int,
    depths: Sequence[int],
    make: Callable[[Residual], Row],
) -> Network:
    """Builds a network in which each stage after the first halves the map and doubles the width."""
    tables = (
        [make(Residual(first_width << at, 2 if at and not index else 1)) for index in range(depth)]
        for at, depth in enumerate(depths)
    )
    return _finish(stages(stage(image(task), "stem", stem), *tables), task)


def _finish(x: Value, task: TaskShape) -> Network:
    with x.scope("head"):
        x = x if isinstance(x.op, ops.Activation) else norm_relu(x, "exit")
        return pooled_classifier(x, task.classes).finish()


def basic_resnet(task: TaskShape, depths: Sequence[int]) -> Network:
    """Builds a ResNet of basic blocks (He et al., 2016)."""
    return _network(task, _STEM, 64, depths, lambda shape: row(residual.basic, shape))


def resnet(
    task: TaskShape, depths: Sequence[int], groups: int = 1, group_width: int = 64, se: bool = False
) -> Network:
    """Builds a ResNet of bottlenecks.

    With `groups` it is ResNeXt (Xie et al., 2017), and with `se` it is SE-ResNet (Hu et al., 2018).
    """

    def make(shape: Residual) -> Row:
        hidden = shape.channels * groups * group_width // 256
        squeezed = shape.channels // 16 if se else 0
        return row(residual.bottleneck, shape._replace(se=squeezed), hidden, groups)

    return _network(task, _STEM, 256, depths, make)


def resnetv2_50(task: TaskShape) -> Network:
    """Builds the pre-activation ResNet-50 (He et al., 2016b)."""

    def make(shape: Residual) -> Row:
        return row(residual.preactivation_bottleneck, shape, shape.channels // 4)

    return _network(task, [row(conv, 64, 7, 2), _POOL], 256, (3, 4, 6, 3), make)


def senet154(task: TaskShape) -> Network:
    """Builds SENet-154 (Hu et al., 2018)."""
    layers = ((64, 2), (64, 1), (128, 1))
    stem = [row(conv_norm, width, 3, stride, activation="relu") for width, stride in layers]

    def make(shape: Residual) -> Row:
        return row(residual.senet_bottleneck, shape._replace(se=shape.channels // 16), 64)

    return _network(task, [*stem, _POOL], 256, (3, 8, 36, 3), make)


def sknet50(task: TaskShape) -> Network:
    """Builds SKNet-50 (Li et al., 2019)."""

    def make(shape: Residual) -> Row:
        hidden = shape.channels // 2
        return row(residual.selective_bottleneck, shape, hidden, 32, max(32, hidden // 16))

    return _network(task, _STEM, 256, (3, 4, 6, 3), make)


def cifar_resnet(task: TaskShape, layers: int) -> Network:
    """Builds a ResNet for CIFAR-10, whose shortcuts have no weights (He et al., 2016)."""
    stem = [row(conv_norm, 16, 3, activation="relu")]
    depths = [(layers - 2) // 6] * 3
    return _network(task, stem, 16, depths, lambda shape: row(residual.basic, shape, padded=True))


def wrn(task: TaskShape, layers: int, widening: int) -> Network:
    """Builds a Wide ResNet (Zagoruyko and Komodakis, 2016)."""
    stem = [row(conv, 16, 3)]
    depths = [(layers - 4) // 6] * 3
    return _network(task, stem, 16 * widening, depths, lambda s: row(residual.preactivation, s))


def pyramidnet110(task: TaskShape) -> Network:
    """Builds PyramidNet-110, which widens by 48 channels in all (Han et al., 2017)."""
    rows = [
        row(
            residual.pyramidal, Residual(round(16 + 48 * (at + 1) / 54), 2 if at in (18, 36) else 1)
        )
        for at in range(54)
    ]
    x = conv_norm(image(task), "stem", 16, 3)
    return _finish(stages(x, rows[:18], rows[18:36], rows[36:]), task)


def regnet(task: TaskShape, rule: RegNet) -> Network:
    x = conv_norm(image(task), "stem", 32, 3, 2, activation="relu")
    return _finish(regnet_stages(x, rule, [2] * 4), task)
