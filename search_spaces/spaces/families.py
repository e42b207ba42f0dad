"""Gives, for each family of blocks, the decisions of one stage and how that stage is built."""

from collections.abc import Callable
from typing import NamedTuple

from search_spaces.blocks import dense, inception, plain, residual, shuffle
from search_spaces.blocks.inception import Unit
from search_spaces.blocks.layers import (
    conv_bias,
    conv_norm,
    dropout,
    halve,
    round_channels,
)
from search_spaces.blocks.residual import Residual
from search_spaces.graph import ops
from search_spaces.graph.builder import Value
from search_spaces.spaces.mobile import BLOCK_DECISIONS, mobile_block
from search_spaces.spaces.skeleton import Stage
from search_spaces.spaces.space import Choose, Decisions


class StageContext(NamedTuple):
    """Holds what a stage may need to know beyond its own size and decisions."""

    classes: int
    drop: Callable[[str], float]  # It gives a block's stochastic depth, by the block's name.
    # It gives the last stage its shortcut from the stem, for a number of channels.
    root_shortcut: Callable[[int], tuple[Value, ...]]


class Family(NamedTuple):
    decisions: Decisions
    build: Callable[[Value, Stage, Choose, StageContext], Value]


def _plain(x: Value, stage: Stage, choose: Choose, context: StageContext) -> Value:
    kind, kernel, norm = choose("type"), choose("kernel"), choose("norm")
    layer = conv_norm if norm == "batch" else conv_bias
    shrink = choose("downsample") if stage.stride > 1 else "stride"
    for name, stride in stage.strides():
        if stride > 1 and shrink != "stride":
            x = halve(x, kind=shrink)
            stride = 1
        if kind == "conv":
            x = layer(x, name, stage.channels, kernel, stride, activation="relu")
        elif kind == "mlpconv":
            x = plain.mlpconv(x, name, [stage.channels] * 3, kernel, stride, layer)
        else:
            x = plain.maxout(x, name, stage.channels, kernel, stride, layer)
    x = x.apply("norm", ops.ResponseNorm()) if norm == "response" else x
    return dropout(x, choose("dropout"))


def _inception(x: Value, stage: Stage, choose: Choose, context: StageContext) -> Value:
    kind = choose("type")
    channels = stage.channels
    quarter = round_channels(channels / 4)
    hidden = round_channels(channels * choose("reduction")) if kind != "xception" else 0
    widths = (
        quarter,
        hidden,
        round_channels(3 * channels / 8),
        round_channels(hidden / 2),
        round_channels(channels / 8),
        quarter,
    )
    for name, stride in stage.strides():
        if kind == "xception":
            x = inception.xception(x, name, [channels] * 2, stride)
        elif stride > 1:
            added = round_channels((channels - x.channels) / 2)
            twice = [Unit(hidden), Unit(added, 3), Unit(added, 3)]
            x = inception.reduction(x, name, [Unit(added, 3)], twice, padding=1)
        elif kind == "classic":
            x = inception.inception(x, name, *inception.classic(widths))
        elif kind == "stacked":
            x = inception.inception(x, name, *inception.stacked(widths))
        elif kind == "factorised":
            x = inception.inception(x, name, *inception.factorised(quarter, hidden, choose("n")))
        else:
            x = conv_norm(x, "widen", channels, activation="relu") if name == "block1" else x
            branches = [Unit(hidden)], [Unit(hidden), Unit(hidden, 3)]
            x = inception.inception_residual(x, name, *branches, scale=choose("scale"))
    if stage.name == "stage3" and choose("auxiliary"):
        inception.auxiliary_classifier(x, context.classes, quarter, 2 * channels)
    return x


def _residual(x: Value, stage: Stage, choose: Choose, context: StageContext) -> Value:
    kind = choose("type")
    channels = stage.channels
    first = x
    if kind in ("highway", "fractal"):
        return _highway_or_fractal(x, stage, kind, choose)
    channels *= 2 if kind == "wide" else 1
    for number, (name, stride) in enumerate(stage.strides(), start=1):
        width = channels
        if kind == "pyramidal":
            rise = max(0, channels - first.channels) * number // stage.blocks
            width = first.channels + rise - rise % 8
        shape = Residual(
            width, stride, round_channels(width / 8) if choose("se") else 0, context.drop(name)
        )
        if number == stage.blocks:
            outer = context.root_shortcut(width)
            if number > 1 and choose("shortcut"):
                outer += (residual.level_shortcut(first, "shortcut", width, stage.stride),)
            shape = shape._replace(outer=outer)
        x = _residual_block(x, name, kind, shape, choose)
    return x


def _residual_block(x: Value, name: str, kind: str, shape: Residual, choose: Choose) -> Value:
    hidden = round_channels(shape.channels / 2)
    match kind:
        case "bottleneck":
            return residual.bottleneck(x, name, shape, hidden)
        case "resnext":
            return residual.bottleneck(x, name, shape, shape.channels, choose("groups"))
        case "selective":
            return residual.selective_bottleneck(x, name, shape, hidden, choose("groups"), hidden)
        case "preactivation" | "wide":
            return residual.preactivation(x, name, shape, 0.1 if kind == "wide" else 0)
        case "pyramidal":
            return residual.pyramidal(x, name, shape)
        case "multi":
            return residual.multi_residual(x, name, shape, choose("paths"))
        case "rir":
            return residual.resnet_in_resnet(x, name, shape)
    return residual.basic(x, name, shape)


def _highway_or_fractal(x: Value, stage: Stage, kind: str, choose: Choose) -> Value:
    for name, stride in stage.strides():
        if kind == "fractal":
            x = residual.fractal(
                halve(x) if stride > 1 else x, name, stage.channels, choose("paths")
            )
        elif name == "block1":
            x = conv_norm(x, name, stage.channels, 3, stride, activation="relu")
        else:
            x = residual.highway(x, name)
    return x


def _dense(x: Value, stage: Stage, choose: Choose, context: StageContext) -> Value:
    if choose("type") == "fire":
        x = halve(x) if stage.stride > 1 else x
        for name, _ in stage.strides():
            x = dense.fire(
                x, name, round_channels(stage.channels * choose("squeeze")), stage.channels
            )
        return x
    if stage.stride > 1 or x.channels > stage.channels:
        kept = round_channels(stage.channels * choose("compression"))
        x = dense.transition(x, "transition", kept, stage.stride, ceil=True)
    growth = round_channels(stage.channels * choose("growth"))
    for number in range(1, 2 * stage.blocks + 1):  # Two layers count as one block.
        x = dense.dense_layer(x, f"block{number}", growth, choose("bottleneck"))
    return x


def _shuffle(x: Value, stage: Stage, choose: Choose, context: StageContext) -> Value:
    kind, kernel = choose("type"), choose("kernel")
    channels = 2 * stage.channels  # These blocks are cheap for their width.
    for name, stride in stage.strides():
        if kind == "v2":
            squeezed = round_channels(channels / 8) if choose("se") else 0
            x = shuffle.shuffle_v2(x, name, channels, stride, kernel, squeezed)
        elif kind == "effnet":
            x = shuffle.effnet(x, name, channels, stride, kernel)
        else:
            total = max(channels, x.channels + 8) if name == "block1" else x.channels
            hidden = round_channels(total / 4)
            x = shuffle.shuffle_v1(x, name, total, stride, choose("groups"), hidden, kernel)
    return x


def _mobile(x: Value, stage: Stage, choose: Choose, context: StageContext) -> Value:
    for name, stride in stage.strides():
        x = mobile_block(x, name, stage.channels, stride, choose, "")
    return x


# The options, like the ratios of widths above, were chosen by hand around those of the papers.
FAMILIES = {
    "shuffle": Family(
        {"type": ("v1", "v2", "effnet"), "kernel": (3, 5), "groups": (4, 2), "se": (False, True)},
        _shuffle,
    ),
    "mobile": Family(BLOCK_DECISIONS, _mobile),
    "dense": Family(
        {
            "type": ("fire", "dense"),
            "squeeze": (0.125, 0.25, 0.5),
            "growth": (0.125, 0.25, 0.5),
            "bottleneck": (0, 2, 4),
            "compression": (0.5, 0.75, 1.0),
        },
        _dense,
    ),
    "inception": Family(
        {
            "type": ("xception", "resnet", "stacked", "classic", "factorised"),
            "reduction": (0.25, 0.375, 0.5),
            "n": (3, 5, 7),
            "scale": (0.1, 0.3, 1.0),
            "auxiliary": (False, True),
        },
        _inception,
    ),
    "plain": Family(
        {
            "type": ("conv", "mlpconv", "maxout"),
            "kernel": (3, 5),
            "downsample": ("stride", "max", "average"),
            "norm": ("none", "response", "batch"),
            "dropout": (0.0, 0.1, 0.25),
        },
        _plain,
    ),
    "residual": Family(
        {
            "type": (
                *("bottleneck", "selective", "resnext", "highway", "pyramidal", "basic"),
                *("preactivation", "rir", "fractal", "multi", "wide"),
            ),
            "groups": (8, 4, 2),
            "paths": (2, 3),
            "se": (False, True),
            "shortcut": (False, True),
        },
        _residual,
    ),
}
