"""Defines the Inception family. A block is a table with one row for each parallel branch."""

from collections.abc import Sequence
from typing import NamedTuple

from search_spaces.blocks.heads import dense_classifier
from search_spaces.blocks.layers import activate, concat, conv, conv_norm, pooling
from search_spaces.graph import ops
from search_spaces.graph.builder import Value, block
from search_spaces.graph.ops import Pair


class Unit(NamedTuple):
    """Describes a convolution with its batch norm and ReLU."""

    channels: int
    kernel: int | Pair = 1
    stride: int = 1
    padding: int | None = None  # None pads as much as keeps the size.


class Fork(NamedTuple):
    """Ends a branch with a 1×3 and a 3×1 unit side by side."""

    channels: int


Branch = Sequence[Unit | Fork | ops.Pool]

MAX_POOL = pooling("max", 3, 1, 1)
AVERAGE_POOL = pooling("average", 3, 1, 1)


def crossed(hidden: int, channels: int, n: int, down_first: bool = False) -> list[Unit]:
    """Returns an n×n convolution factorised into a 1×n and an n×1 unit."""
    first, second = ((n, 1), (1, n)) if down_first else ((1, n), (n, 1))
    return [Unit(hidden, first), Unit(channels, second)]


def _branches(x: Value, branches: Sequence[Branch]) -> Value:
    ends = []
    for letter, branch in zip("abcdefgh", branches, strict=False):
        ys = [x]
        for number, step in enumerate(branch, start=1):
            (y,) = ys
            name = f"{letter}{number}"
            if isinstance(step, Unit):
                ys = [conv_norm(y, name, *step[:3], activation="relu", padding=step.padding)]
            elif isinstance(step, Fork):
                sides = {f"{name}_across": (1, 3), f"{name}_down": (3, 1)}
                ys = [conv_norm(y, s, step.channels, sides[s], activation="relu") for s in sides]
            else:
                ys = [y.apply(f"{letter}_pool", step)]
        ends += ys
    return concat(ends)


@block
def inception(x: Value, *branches: Branch) -> Value:
    return _branches(x, branches)


@block
def reduction(x: Value, *branches: Branch, padding: int = 0) -> Value:
    """Halves the map: each branch's last unit has stride 2, and max pooling runs beside them."""
    strided: list[Branch] = []
    for *rest, last in branches:
        assert isinstance(last, Unit)
        strided.append([*rest, last._replace(stride=2, padding=padding)])
    return _branches(x, [*strided, [pooling("max", 3, 2, padding)]])


def classic(widths: Sequence[int], kernel: int = 5) -> list[Branch]:
    """Returns GoogLeNet's branches, for a row of widths from the table of Szegedy et al., 2015."""
    point, reduce3, conv3, reduce5, conv5, projection = widths
    return [
        [Unit(point)],
        [Unit(reduce3), Unit(conv3, 3)],
        [Unit(reduce5), Unit(conv5, kernel)],
        [MAX_POOL, Unit(projection)],
    ]


def stacked(widths: Sequence[int], pool: ops.Pool = AVERAGE_POOL) -> list[Branch]:
    """Returns branches with two 3×3 convolutions in place of the 5×5 (Ioffe and Szegedy, 2015)."""
    point, reduce3, conv3, reduce5, conv5, projection = widths
    return [
        [Unit(point)],
        [Unit(reduce3), Unit(conv3, 3)],
        [Unit(reduce5), Unit(conv5, 3), Unit(conv5, 3)],
        [pool, Unit(projection)],
    ]


def factorised(channels: int, hidden: int, n: int) -> list[Branch]:
    """Returns branches of 1×n and n×1 convolutions (Szegedy et al., 2016).

    Each branch gives `channels`.
    """
    twice = [*crossed(hidden, hidden, n, True), *crossed(hidden, channels, n, True)]
    return [
        [Unit(channels)],
        [Unit(hidden), *crossed(hidden, channels, n)],
        [Unit(hidden), *twice],
        [AVERAGE_POOL, Unit(channels)],
    ]


@block
def inception_residual(
    x: Value, *branches: Branch, scale: float, activation: str | None = "relu"
) -> Value:
    """Projects the branches, scales them down and adds the input (Szegedy et al., 2017)."""
    y = conv(_branches(x, branches), "project", x.channels, bias=True)
    if scale != 1:
        y = y.apply("scale", ops.Affine(scale))
    return activate(y.apply("residual", ops.Add(), x), activation)


@block
def separable(x: Value, channels: int, activation: str | None = None) -> Value:
    """Adds Xception's layer, with nothing between its depthwise and pointwise convolutions."""
    x = conv(x, "depthwise", x.channels, 3, groups=x.channels)
    return conv_norm(x, "pointwise", channels, activation=activation)


@block
def xception(x: Value, widths: Sequence[int], stride: int = 1) -> Value:
    """Adds separable layers of these widths, with a shortcut around them (Chollet, 2017)."""
    y = x
    for number, channels in enumerate(widths, start=1):
        if not isinstance(y.op, ops.Activation):
            y = activate(y, name=f"activation{number}")
        y = separable(y, f"separable{number}", channels)
    if stride > 1:
        y = y.apply("pool", pooling("max", 3, stride, 1))
    if stride > 1 or y.channels != x.channels:
        x = conv_norm(x, "shortcut", y.channels, stride=stride)
    return y.apply("residual", ops.Add(), x)


def auxiliary_classifier(
    x: Value, classes: int, channels: int = 128, hidden: int = 1024, side: int = 4
) -> None:
    """Adds GoogLeNet's side classifier, which is trained but never exported."""

    def head(y: Value) -> Value:
        y = y.apply("pool", ops.AdaptivePool((side, side)))
        y = conv_norm(y, "reduce", channels, activation="relu")
        return dense_classifier(y, [hidden], classes, dropout=0.7)

    x.auxiliary(head, weight=0.3)
