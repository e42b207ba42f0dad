"""Builds the networks that are plain stacks of convolutions and pools."""

from search_spaces.blocks.heads import conv_classifier, dense_classifier
from search_spaces.blocks.layers import conv, conv_bias, pooling
from search_spaces.blocks.plain import mlpconv
from search_spaces.graph import ops
from search_spaces.graph.builder import Value, block
from search_spaces.graph.network import Network
from search_spaces.references.tables import Row, image, row, stages
from search_spaces.spaces.space import TaskShape

_POOL, _LRN = pooling("max", 3, 2), ops.ResponseNorm()


def _conv(
    channels: int, kernel: int, stride: int = 1, padding: int | None = None, groups: int = 1
) -> Row:
    return row(conv_bias, channels, kernel, stride, groups, "relu", padding=padding)


def _dense_head(x: Value, side: int, classes: int) -> Network:
    with x.scope("head"):
        x = x.apply("pool", ops.AdaptivePool((side, side)))
        return dense_classifier(x, [4096, 4096], classes, dropout=0.5).finish()


def lenet5(task: TaskShape) -> Network:
    """Builds LeNet-5 (LeCun et al., 1998)."""
    layers = [row(conv_bias, width, 5, activation="tanh", padding=0) for width in (6, 16)]
    x = stages(image(task), *([layer, pooling("average", 2, 2)] for layer in layers))
    with x.scope("head"):
        return dense_classifier(x, [120, 84], task.classes, activation="tanh").finish()


def alexnet(task: TaskShape) -> Network:
    """Builds AlexNet in its one-column form (Krizhevsky, 2014)."""
    x = stages(
        image(task),
        [_conv(64, 11, 4, padding=2), _POOL],
        [_conv(192, 5), _POOL],
        [_conv(384, 3), _conv(256, 3), _conv(256, 3), _POOL],
    )
    return _dense_head(x, 6, task.classes)


def alexnet_2012(task: TaskShape) -> Network:
    """Builds AlexNet with two columns and response normalisation (Krizhevsky et al., 2012)."""
    x = stages(
        image(task),
        [_conv(96, 11, 4, padding=0), _LRN, _POOL],
        [_conv(256, 5, groups=2), _LRN, _POOL],
        [_conv(384, 3), _conv(384, 3, groups=2), _conv(256, 3, groups=2), _POOL],
    )
    return _dense_head(x, 6, task.classes)


def zfnet(task: TaskShape) -> Network:
    """Builds ZFNet (Zeiler and Fergus, 2014)."""
    padded_pool = pooling("max", 3, 2, 1)
    x = stages(
        image(task),
        [_conv(96, 7, 2, padding=1), padded_pool, _LRN],
        [_conv(256, 5, 2, padding=0), padded_pool, _LRN],
        [_conv(384, 3), _conv(384, 3), _conv(256, 3), _POOL],
    )
    return _dense_head(x, 6, task.classes)


@block
def conv_bias_norm(x: Value, channels: int) -> Value:
    x = conv(x, "conv", channels, 3, bias=True).apply("norm", ops.BatchNorm())
    return x.apply("activation", ops.Activation("relu"))


def vgg(task: TaskShape, depths: tuple[int, ...], norm: bool) -> Network:
    """Builds VGG (Simonyan and Zisserman, 2015)."""
    tables = (
        [row(conv_bias_norm, width) if norm else _conv(width, 3)] * depth + [pooling("max", 2, 2)]
        for width, depth in zip((64, 128, 256, 512, 512), depths, strict=True)
    )
    return _dense_head(stages(image(task), *tables), 7, task.classes)


def nin(task: TaskShape) -> Network:
    """Builds Network-in-Network for CIFAR-10 (Lin et al., 2014)."""
    half = ops.Dropout(0.5)
    x = stages(
        image(task),
        [row(mlpconv, (192, 160, 96), 5, layer=conv_bias), pooling("max", 3, 2, 1), half],
        [row(mlpconv, (192, 192, 192), 5, layer=conv_bias), pooling("average", 3, 2, 1), half],
        [row(mlpconv, (192, 192), 3, layer=conv_bias)],
    )
    with x.scope("head"):
        return conv_classifier(x, task.classes).finish()
