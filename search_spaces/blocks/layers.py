"""Pieces that most families of networks share."""

from search_spaces.graph.builder import Value, block
from search_spaces.graph.ops import (
    Activation,
    Add,
    BatchNorm,
    Conv,
    Dropout,
    Flatten,
    GlobalPool,
    Linear,
    Multiply,
)

_NORM = BatchNorm()


def round_channels(channels: float, multiple: int = 8) -> int:
    """The nearest multiple that loses at most a tenth, as in the MobileNet papers."""
    nearest = max(multiple, int(channels / multiple + 0.5) * multiple)
    return nearest if nearest >= 0.9 * channels else nearest + multiple


@block
def conv_norm(
    x: Value,
    channels: int,
    kernel: int = 1,
    stride: int = 1,
    groups: int = 1,
    activation: str | None = None,
) -> Value:
    padding = kernel // 2
    x = x.apply(
        "conv", Conv(channels, (kernel, kernel), (stride, stride), (padding, padding), groups)
    )
    x = x.apply("norm", _NORM)
    return x.apply("activation", Activation(activation)) if activation else x


def depthwise(
    x: Value, name: str, kernel: int, stride: int = 1, activation: str | None = None
) -> Value:
    return conv_norm(x, name, x.channels, kernel, stride, x.channels, activation)


@block
def squeeze_excite(x: Value, squeezed: int) -> Value:
    """Hu et al., 2018, with MobileNetV3's hard gate."""
    gate = x.apply("pool", GlobalPool())
    gate = gate.apply("squeeze", Conv(squeezed, bias=True)).apply("relu", Activation("relu"))
    gate = gate.apply("excite", Conv(x.channels, bias=True))
    return x.apply("scale", Multiply(), gate.apply("gate", Activation("hardsigmoid")))


def with_shortcut(branch: Value, x: Value) -> Value:
    """Adds the block's input where the branch kept its shape."""
    return branch.apply("residual", Add(), x) if branch.shape == x.shape else branch


def pooled_classifier(x: Value, classes: int, dropout: float = 0.0) -> Value:
    x = x.apply("pool", GlobalPool()).apply("flatten", Flatten())
    if dropout:
        x = x.apply("dropout", Dropout(dropout))
    return x.apply("classifier", Linear(classes))
