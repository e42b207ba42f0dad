"""Defines a space for each family of blocks, and `hybrid`, whose stages pick any family."""

from collections.abc import Sequence
from math import prod

from search_spaces.blocks import heads
from search_spaces.blocks.layers import conv_norm, norm_relu
from search_spaces.blocks.residual import level_shortcut
from search_spaces.graph import ops
from search_spaces.graph.builder import Value
from search_spaces.graph.network import Network
from search_spaces.spaces.families import FAMILIES, StageContext
from search_spaces.spaces.skeleton import SCALES, STAGES, Stage, size_decisions, stem_and_stages
from search_spaces.spaces.space import Choose, Narrowing, Space, TaskShape

# A search starts from these styles, which were chosen by hand as networks that train quickly.
_NO_EXTRAS: Narrowing = {
    "*.kernel": 3,
    "*.se": False,
    "*.dropout": 0,
    "*.norm": "batch",
    "*.activation": "relu",
    "*.auxiliary": False,
    "*shortcut": False,
    "stochastic_depth": 0,
    "head.type": ("expand", "multiscale"),
}
_STYLES: dict[str, Sequence[Narrowing]] = {
    "plain": ({"stage*.type": "conv"}, {"stage*.type": "conv", "head.type": "dense"}, {}),
    "inception": (
        {"stage*.type": "resnet", "*.scale": (0.3, 1)},
        {"stage*.type": ("stacked", "classic")},
        {"stage*.type": ("xception", "factorised"), "*.n": 3},
    ),
    "residual": (
        {"stage*.type": "basic"},
        {"stage*.type": ("preactivation", "pyramidal", "rir")},
        {"stage*.type": ("bottleneck", "resnext")},
    ),
    "dense": (
        {"stage*.type": "dense", "*.bottleneck": 0, "*.growth": (0.25, 0.5)},
        {"stage*.type": "fire", "*.squeeze": (0.25, 0.5)},
        {"stage*.type": "dense", "*.bottleneck": (2, 4)},
    ),
    "shuffle": ({"stage*.type": "v2"}, {"stage*.type": ("v1", "effnet")}, {"stage*.type": "v2"}),
    "hybrid": (
        {"*.family": ("plain", "residual"), "*.plain.type": "conv", "*.residual.type": "basic"},
        {"stage[12].family": "plain", "*.plain.type": "conv", "*.mobile.type": "inverted"},
        {"stage1.family": ("plain", "residual"), "*.mobile.type": "inverted"},
    ),
}


def classic_space(name: str, task: TaskShape) -> Space:
    families = tuple(FAMILIES) if name == "hybrid" else (name,)
    decisions = size_decisions(task)
    for stage, _, _ in STAGES:
        if len(families) > 1:
            decisions[f"{stage}.family"] = families
        for family in families:
            for role, options in FAMILIES[family].decisions.items():
                if role != "auxiliary" or stage == "stage3":
                    decisions[_prefix(stage, family, families) + role] = options
    if "residual" in families:
        decisions |= {"stochastic_depth": (0.0, 0.1, 0.3), "root_shortcut": (False, True)}
    decisions["head.type"] = ("pool", "multiscale", "dense", "expand")
    decisions["head.dropout"] = (0.0, 0.2, 0.5)
    styles = tuple({**_NO_EXTRAS, **style} for style in _STYLES[name])
    return Space(
        name,
        task,
        decisions,
        lambda choose, task: _assemble(families, choose, task),
        SCALES,
        styles,
        SCALES,
    )


def _prefix(stage: str, family: str, families: Sequence[str]) -> str:
    return f"{stage}.{family}." if len(families) > 1 else f"{stage}."


def _assemble(families: Sequence[str], choose: Choose, task: TaskShape) -> Network:
    stem, stages = stem_and_stages(choose, task)
    order = [(stage.name, name) for stage in stages for name, _ in stage.strides()]

    def build(x: Value, stage: Stage) -> Value:
        def drop(block: str) -> float:
            """Returns a rate that rises linearly, to the chosen one in the last block."""
            share = (order.index((stage.name, block)) + 1) / len(order)
            return round(float(choose("stochastic_depth")) * share, 4)

        def root_shortcut(channels: int) -> tuple[Value, ...]:
            if stage is not stages[-1] or not choose("root_shortcut"):
                return ()
            stride = prod(earlier.stride for earlier in stages)
            return (level_shortcut(stem, "root_shortcut", channels, stride),)

        family = choose(f"{stage.name}.family") if len(families) > 1 else families[0]
        prefix = _prefix(stage.name, family, families)
        context = StageContext(task.classes, drop, root_shortcut)
        with x.scope(stage.name):
            return FAMILIES[family].build(x, stage, lambda role: choose(prefix + role), context)

    maps = [stem]
    for stage in stages:
        maps.append(build(maps[-1], stage))
    with stem.scope("head"):
        return _head(maps, choose("head.type"), choose("head.dropout"), task.classes).finish()


def _head(maps: list[Value], kind: str, dropout: float, classes: int) -> Value:
    x = maps[-1]
    if isinstance(x.op, ops.Add | ops.Concat):  # Pre-activation blocks end without a norm.
        x = norm_relu(x, "exit")
    if kind == "multiscale":
        return heads.multiscale_classifier([*maps[-3:-1], x], classes, dropout)
    if kind == "dense":
        side = (min(2, x.shape[1]), min(2, x.shape[2]))
        y = x.apply("pool", ops.AdaptivePool(side))
        return heads.dense_classifier(y, [2 * x.channels], classes, dropout)
    if kind == "expand":
        x = conv_norm(x, "expand", 3 * x.channels, activation="relu")
    return heads.pooled_classifier(x, classes, dropout)
