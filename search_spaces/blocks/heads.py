"""Heads turn feature maps into logits."""

from collections.abc import Sequence

from search_spaces.blocks import layers
from search_spaces.graph import ops
from search_spaces.graph.builder import Value


def pooled(x: Value, suffix: str = "") -> Value:
    """Returns each channel's mean, as a vector."""
    return x.apply(f"pool{suffix}", ops.GlobalPool()).apply(f"flatten{suffix}", ops.Flatten())


def pooled_classifier(x: Value, classes: int, dropout: float = 0.0) -> Value:
    """Adds global average pooling and a linear classifier."""
    return layers.dropout(pooled(x), dropout).apply("classifier", ops.Linear(classes))


def dense_classifier(
    x: Value, hidden: Sequence[int], classes: int, dropout: float = 0.0, activation: str = "relu"
) -> Value:
    """Adds fully connected layers on the whole map, as in LeNet, AlexNet and VGG."""
    x = x.apply("flatten", ops.Flatten())
    for number, features in enumerate(hidden, start=1):
        x = x.apply(f"dense{number}", ops.Linear(features))
        x = layers.activate(x, activation, f"activation{number}")
        x = layers.dropout(x, dropout, f"dropout{number}")
    return x.apply("classifier", ops.Linear(classes))


def conv_classifier(x: Value, classes: int, dropout: float = 0.0) -> Value:
    """Makes one map per class and averages it, as in Network-in-Network."""
    x = layers.conv(layers.dropout(x, dropout), "classifier", classes, bias=True)
    return pooled(layers.activate(x))


def multiscale_classifier(maps: Sequence[Value], classes: int, dropout: float = 0.0) -> Value:
    """Adds a linear classifier on the pooled features of several stages."""
    features = layers.concat([pooled(x, str(number)) for number, x in enumerate(maps, start=1)])
    return layers.dropout(features, dropout).apply("classifier", ops.Linear(classes))
