"""The `mobile` space has a stem, four stages of freely mixed mobile blocks, and a pooled head."""

from search_spaces.blocks import mobile
from search_spaces.blocks.heads import pooled_classifier
from search_spaces.blocks.layers import conv_norm, round_channels
from search_spaces.graph.builder import Value
from search_spaces.graph.network import Network
from search_spaces.spaces.skeleton import SCALES, STAGES, size_decisions, stem_and_stages
from search_spaces.spaces.space import Choose, Decisions, Narrowing, Space, TaskShape

_BLOCKS = {
    "separable": mobile.depthwise_separable,
    "inverted": mobile.inverted_residual,
    "extra_depthwise": mobile.extra_depthwise,
    "fused": mobile.fused,
}
_ACTIVATIONS = ("relu", "hardswish", "silu")
BLOCK_DECISIONS: Decisions = {
    "type": tuple(_BLOCKS),
    "kernel": (3, 5),
    "expansion": (1, 2, 3, 4, 6),
    "se": (False, True),
    "activation": _ACTIVATIONS,
}

# A search starts from these styles, which were chosen by hand as networks that train quickly.
_PLAIN: Narrowing = {
    "*.kernel": 3,
    "*.se": False,
    "*.activation": "relu",
    "head.expansion": (2, 3, 4),
}
_DENSE: Narrowing = {**_PLAIN, "*.type": "fused", "stage*.expansion": 1}
_INVERTED: Narrowing = {**_PLAIN, "*.type": "inverted", "stage*.expansion": (2, 3, 4)}
# Depthwise layers are slow on large maps, so early blocks are dense, as in EfficientNetV2.
_HYBRID: Narrowing = {
    **_INVERTED,
    "stage[12].*.type": "fused",
    "stage[12].*.expansion": (1, 2),
    "stage[34].*.type": ("inverted", "extra_depthwise"),
}


def mobile_space(task: TaskShape) -> Space:
    decisions = size_decisions(task) | {"stem.activation": _ACTIVATIONS}
    for stage, _, most in STAGES:
        for index in range(1, most + 1):
            for role, options in BLOCK_DECISIONS.items():
                decisions[f"{stage}.block{index}.{role}"] = options
    decisions |= {"head.expansion": (1, 2, 3, 4, 6), "head.activation": _ACTIVATIONS}
    return Space("mobile", task, decisions, _assemble, SCALES, (_DENSE, _HYBRID, _INVERTED), SCALES)


def mobile_block(
    x: Value, name: str, channels: int, stride: int, choose: Choose, scope: str
) -> Value:
    """Adds the block that the decisions choose. Their names start with `scope`."""
    kind = choose(f"{scope}type")
    shaping = mobile.Shaping(
        channels,
        choose(f"{scope}kernel"),
        stride,
        1 if kind == "separable" else choose(f"{scope}expansion"),
        round_channels(x.channels / 4) if choose(f"{scope}se") else 0,
        choose(f"{scope}activation"),
    )
    return _BLOCKS[kind](x, name, shaping)


def _assemble(choose: Choose, task: TaskShape) -> Network:
    x, stages = stem_and_stages(choose, task, choose("stem.activation"))
    for stage in stages:
        with x.scope(stage.name):
            for name, stride in stage.strides():
                x = mobile_block(x, name, stage.channels, stride, choose, f"{stage.name}.{name}.")
    with x.scope("head"):
        features = x.channels * choose("head.expansion")
        x = conv_norm(x, "expand", features, activation=choose("head.activation"))
        x = pooled_classifier(x, task.classes)
    return x.finish()
