"""Builds GoogLeNet and its descendants."""

from search_spaces.blocks import inception as blocks
from search_spaces.blocks.heads import pooled_classifier
from search_spaces.blocks.inception import Branch, Fork, Unit, crossed
from search_spaces.blocks.layers import conv_norm, pooling
from search_spaces.graph import ops
from search_spaces.graph.builder import Value
from search_spaces.graph.network import Network
from search_spaces.graph.rewriting import with_norm_eps
from search_spaces.references.tables import Row, image, row, stage, stages
from search_spaces.spaces.space import TaskShape

_POOL, _CEIL_POOL = pooling("max", 3, 2), pooling("max", 3, 2, ceil=True)
_AVERAGE = blocks.AVERAGE_POOL
_INNER_AVERAGE = ops.Pool("average", (3, 3), (1, 1), (1, 1))  # TensorFlow ignores padding.


def _conv(channels: int, kernel: int = 1, stride: int = 1, padding: int | None = None) -> Row:
    return row(conv_norm, channels, kernel, stride, activation="relu", padding=padding)


def _mixed(*branches: Branch) -> Row:
    return row(blocks.inception, *branches)


def _auxiliary(classes: int, hidden: int = 1024, side: int = 4) -> Row:
    def attach(x: Value, name: str) -> Value:
        blocks.auxiliary_classifier(x, classes, hidden=hidden, side=side)
        return x

    return attach


def _finish(x: Value, task: TaskShape, dropout: float = 0.2, eps: float = 1e-3) -> Network:
    with x.scope("head"):
        return with_norm_eps(pooled_classifier(x, task.classes, dropout).finish(), eps)


_STEM_2014 = [_conv(64, 7, 2), _CEIL_POOL, _conv(64), _conv(192, 3)]
_ENTRY = [_conv(32, 3, 2, padding=0), _conv(32, 3, padding=0), _conv(64, 3)]
_STEM_2015 = [*_ENTRY, _POOL, _conv(80), _conv(192, 3, padding=0), _POOL]


def googlenet(task: TaskShape) -> Network:
    """Builds GoogLeNet (Szegedy et al., 2015) as in torchvision: with batch norm, 3×3 for 5×5."""

    def mixed(*widths: int) -> Row:
        return _mixed(*blocks.classic(widths, kernel=3))

    x = stages(
        stage(image(task), "stem", _STEM_2014),
        [_CEIL_POOL, mixed(64, 96, 128, 16, 32, 32), mixed(128, 128, 192, 32, 96, 64)],
        [
            *(_CEIL_POOL, mixed(192, 96, 208, 16, 48, 64), _auxiliary(task.classes)),
            *(mixed(160, 112, 224, 24, 64, 64), mixed(128, 128, 256, 24, 64, 64)),
            *(mixed(112, 144, 288, 32, 64, 64), _auxiliary(task.classes)),
            mixed(256, 160, 320, 32, 128, 128),
        ],
        [
            pooling("max", 2, 2, ceil=True),
            *(mixed(256, 160, 320, 32, 128, 128), mixed(384, 192, 384, 48, 128, 128)),
        ],
    )
    return _finish(x, task)


def inception_v2(task: TaskShape) -> Network:
    """Builds BN-Inception (Ioffe and Szegedy, 2015)."""

    def mixed(*widths: int, pool: ops.Pool = _AVERAGE) -> Row:
        return _mixed(*blocks.stacked(widths, pool))

    def halved(*widths: int) -> Row:
        return row(blocks.reduction, *blocks.stacked([0, *widths, 0])[1:3], padding=1)

    x = stages(
        stage(image(task), "stem", _STEM_2014),
        [_CEIL_POOL, mixed(64, 64, 64, 64, 96, 32), mixed(64, 64, 96, 64, 96, 64)],
        [
            halved(128, 160, 64, 96),
            *(mixed(224, 64, 96, 96, 128, 128), mixed(192, 96, 128, 96, 128, 128)),
            *(mixed(160, 128, 160, 128, 160, 128), mixed(96, 128, 192, 160, 192, 128)),
        ],
        [
            halved(128, 192, 192, 256),
            mixed(352, 192, 320, 160, 224, 128),
            mixed(352, 192, 320, 192, 224, 128, pool=blocks.MAX_POOL),
        ],
    )
    return _finish(x, task, dropout=0, eps=1e-5)


def _grid35(point: int, pool: ops.Pool, projection: int) -> Row:
    twice = [Unit(64), Unit(96, 3), Unit(96, 3)]
    return _mixed([Unit(point)], [Unit(48), Unit(64, 5)], twice, [pool, Unit(projection)])


def _to_grid17(*widths: int) -> Row:
    first, second, third = widths
    return row(blocks.reduction, [Unit(384, 3)], [Unit(first), Unit(second, 3), Unit(third, 3)])


def inception_v3(task: TaskShape) -> Network:
    """Builds Inception-v3 (Szegedy et al., 2016)."""
    grid8 = _mixed(
        [Unit(320)],
        [Unit(384), Fork(384)],
        [Unit(448), Unit(384, 3), Fork(384)],
        [_AVERAGE, Unit(192)],
    )
    long = [Unit(192), *crossed(192, 192, 7), Unit(192, 3)]
    x = stages(
        stage(image(task), "stem", _STEM_2015),
        [_grid35(64, _AVERAGE, projection) for projection in (32, 64, 64)],
        [
            _to_grid17(64, 96, 96),
            *(_mixed(*blocks.factorised(192, hidden, 7)) for hidden in (128, 160, 160, 192)),
            _auxiliary(task.classes, hidden=768, side=5),
        ],
        [row(blocks.reduction, [Unit(192), Unit(320, 3)], long), grid8, grid8],
    )
    return _finish(x, task, dropout=0.5)


def inception_v4(task: TaskShape) -> Network:
    """Builds Inception-v4 (Szegedy et al., 2017)."""
    valid = Unit(96, 3, padding=0)
    stem = [
        *_ENTRY,
        _mixed([_POOL], [Unit(96, 3, 2, padding=0)]),
        _mixed([Unit(64), valid], [Unit(64), *crossed(64, 64, 7), valid]),
        row(blocks.reduction, [Unit(192, 3)]),
    ]
    grid17 = _mixed(
        [Unit(384)],
        [Unit(192), *crossed(224, 256, 7)],
        [Unit(192), *crossed(192, 224, 7, True), *crossed(224, 256, 7, True)],
        [_INNER_AVERAGE, Unit(128)],
    )
    grid8 = _mixed(
        [Unit(256)],
        [Unit(384), Fork(256)],
        [Unit(384), *crossed(448, 512, 3, True), Fork(256)],
        [_INNER_AVERAGE, Unit(256)],
    )
    long = [Unit(256), *crossed(256, 320, 7), Unit(320, 3)]
    x = stages(
        stage(image(task), "stem", stem),
        [_mixed(*blocks.stacked((96, 64, 96, 64, 96, 96), _INNER_AVERAGE))] * 4,
        [_to_grid17(192, 224, 256), *[grid17] * 7],
        [row(blocks.reduction, [Unit(192), Unit(192, 3)], long), *[grid8] * 3],
    )
    return _finish(x, task)


def inception_resnet_v2(task: TaskShape) -> Network:
    """Builds Inception-ResNet-v2 (Szegedy et al., 2017), with the widths of the released model."""
    grid35 = [Unit(32)], [Unit(32), Unit(32, 3)], [Unit(32), Unit(48, 3), Unit(64, 3)]
    grid17 = [Unit(192)], [Unit(128), *crossed(160, 192, 7)]
    grid8 = [Unit(192)], [Unit(192), *crossed(224, 256, 3)]
    to_grid8 = (
        [Unit(256), Unit(384, 3)],
        [Unit(256), Unit(288, 3)],
        [Unit(256), Unit(288, 3), Unit(320, 3)],
    )
    x = stages(
        stage(image(task), "stem", _STEM_2015),
        [
            _grid35(96, _INNER_AVERAGE, 64),
            *[row(blocks.inception_residual, *grid35, scale=0.17)] * 10,
        ],
        [_to_grid17(256, 256, 384), *[row(blocks.inception_residual, *grid17, scale=0.1)] * 20],
        [
            row(blocks.reduction, *to_grid8),
            *[row(blocks.inception_residual, *grid8, scale=0.2)] * 9,
            row(blocks.inception_residual, *grid8, scale=1, activation=None),
            _conv(1536),
        ],
    )
    return _finish(x, task)


def xception(task: TaskShape) -> Network:
    """Builds Xception (Chollet, 2017)."""
    x = stages(
        stage(image(task), "stem", [_conv(32, 3, 2, padding=0), _conv(64, 3, padding=0)]),
        [row(blocks.xception, [width] * 2, stride=2) for width in (128, 256, 728)],
        [row(blocks.xception, [728] * 3)] * 8,
        [
            row(blocks.xception, [728, 1024], stride=2),
            *(row(blocks.separable, width, "relu") for width in (1536, 2048)),
        ],
    )
    return _finish(x, task, dropout=0, eps=1e-5)
