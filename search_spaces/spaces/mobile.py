"""The `mobile` space: a stem, four stages of freely mixed mobile blocks, and a pooled head."""

from math import ceil

from search_spaces.blocks import mobile
from search_spaces.blocks.layers import conv_norm, pooled_classifier, round_channels
from search_spaces.graph.builder import start
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Normalize
from search_spaces.spaces.resolution import halvings, resolutions
from search_spaces.spaces.space import Choose, Decisions, Narrowing, Space, Task

BLOCKS = {
    "separable": mobile.depthwise_separable,
    "inverted": mobile.inverted_residual,
    "extra_depthwise": mobile.extra_depthwise,
    "fused": mobile.fused,
}
STEM_CHANNELS = 20
#         name, channels at width 1, most blocks
STAGES = (("stage1", 32, 3), ("stage2", 56, 5), ("stage3", 104, 8), ("stage4", 192, 6))

# Strides of the stem and the four stages, by how often the image must be halved.
STRIDES = {
    1: {"early": (1, 1, 2, 1, 1), "middle": (1, 1, 1, 2, 1), "late": (1, 1, 1, 1, 2)},
    2: {"early": (2, 1, 1, 2, 1), "middle": (1, 2, 1, 2, 1), "late": (1, 1, 2, 1, 2)},
    3: {"early": (2, 1, 2, 1, 2), "middle": (1, 2, 1, 2, 2), "late": (1, 1, 2, 2, 2)},
    4: {"early": (2, 2, 2, 1, 2), "middle": (2, 1, 2, 2, 2), "late": (1, 2, 2, 2, 2)},
}

_PLAIN: Narrowing = {
    "*.kernel": 3,
    "*.se": False,
    "*.activation": "relu",
    "head.expansion": (2, 3, 4),
}
_DENSE: Narrowing = {**_PLAIN, "*.type": "fused", "stage*.expansion": 1}
_INVERTED: Narrowing = {**_PLAIN, "*.type": "inverted", "stage*.expansion": (2, 3, 4)}
# Dense where maps are large and depthwise layers are slow, as in EfficientNetV2 and MobileNetV4.
_HYBRID: Narrowing = {
    **_INVERTED,
    "stage[12].*.type": "fused",
    "stage[12].*.expansion": (1, 2),
    "stage[34].*.type": ("inverted", "extra_depthwise"),
}


def mobile_space(task: Task) -> Space:
    relative_widths = (0.75, 1.0, 1.25)
    activations = ("relu", "hardswish", "silu")
    decisions: Decisions = {
        "resolution": resolutions(task),
        "width": tuple(round(2 ** (step / 12), 3) for step in range(-36, 19)),
        "depth": (0.125, 0.25, 0.5, 0.75, 1.0),
        "downsampling": ("early", "middle", "late"),
        "stem.width": relative_widths,
        "stem.activation": activations,
    }
    for stage, _, most in STAGES:
        decisions[f"{stage}.width"] = relative_widths
        decisions[f"{stage}.depth"] = tuple(range(1, most + 1))
        for index in range(1, most + 1):
            block = f"{stage}.block{index}"
            decisions[f"{block}.type"] = tuple(BLOCKS)
            decisions[f"{block}.kernel"] = (3, 5)
            decisions[f"{block}.expansion"] = (1, 2, 3, 4, 6)
            decisions[f"{block}.se"] = (False, True)
            decisions[f"{block}.activation"] = activations
    decisions["head.expansion"] = (1, 2, 3, 4, 6)
    decisions["head.activation"] = activations
    scales, styles = ("width", "depth", "resolution"), (_DENSE, _HYBRID, _INVERTED)
    return Space("mobile", task, decisions, _assemble, scales, styles)


def _assemble(choose: Choose, task: Task) -> Network:
    def channels(scope: str, base: int) -> int:
        return round_channels(base * choose("width") * choose(f"{scope}.width"))

    shape = task.at(choose("resolution"))
    steps = halvings(shape)
    stem_stride, *strides = STRIDES[steps][choose("downsampling")] if steps < 5 else (2,) * 5

    x = start(shape).apply("normalize", Normalize())
    stem = channels("stem", STEM_CHANNELS)
    x = conv_norm(x, "stem", stem, 3, stem_stride, activation=choose("stem.activation"))
    for (stage, base, _), stride in zip(STAGES, strides, strict=True):
        width = channels(stage, base)
        with x.scope(stage):
            for index in range(1, ceil(choose(f"{stage}.depth") * choose("depth")) + 1):
                block = f"{stage}.block{index}"
                kind = choose(f"{block}.type")
                shaping = mobile.Shaping(
                    width,
                    choose(f"{block}.kernel"),
                    stride if index == 1 else 1,
                    1 if kind == "separable" else choose(f"{block}.expansion"),
                    choose(f"{block}.se"),
                    choose(f"{block}.activation"),
                )
                x = BLOCKS[kind](x, f"block{index}", shaping)
    with x.scope("head"):
        features = x.channels * choose("head.expansion")
        x = conv_norm(x, "expand", features, activation=choose("head.activation"))
        x = pooled_classifier(x, task.classes)
    return x.finish()
