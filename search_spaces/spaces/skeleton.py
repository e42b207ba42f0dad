"""The staged spaces share a stem, four stages, and global decisions on their size."""

from math import ceil
from typing import NamedTuple

from search_spaces.blocks.layers import conv_norm, round_channels
from search_spaces.graph.builder import Value, start
from search_spaces.graph.ops import Normalize
from search_spaces.scaling.strides import halvings
from search_spaces.spaces.resolution import resolutions
from search_spaces.spaces.space import Choose, Decisions, TaskShape

# The sizes and strides here were chosen by hand. Changing them changes every stored space's digest.
STEM_CHANNELS = 20
# Each stage has a name, its channels at width 1, and its greatest number of blocks.
STAGES = (("stage1", 32, 3), ("stage2", 56, 5), ("stage3", 104, 8), ("stage4", 192, 6))
SCALES = ("width", "depth", "resolution")
WIDTHS = tuple(round(2 ** (step / 12), 3) for step in range(-36, 19))
DOWNSAMPLING = ("early", "middle", "late")

_RELATIVE_WIDTHS = (0.75, 1.0, 1.25)
# These are the strides of the stem and the four stages, by how often the image must be halved.
_STRIDES = {
    1: {"early": (1, 1, 2, 1, 1), "middle": (1, 1, 1, 2, 1), "late": (1, 1, 1, 1, 2)},
    2: {"early": (2, 1, 1, 2, 1), "middle": (1, 2, 1, 2, 1), "late": (1, 1, 2, 1, 2)},
    3: {"early": (2, 1, 2, 1, 2), "middle": (1, 2, 1, 2, 2), "late": (1, 1, 2, 2, 2)},
    4: {"early": (2, 2, 2, 1, 2), "middle": (2, 1, 2, 2, 2), "late": (1, 2, 2, 2, 2)},
}


class Stage(NamedTuple):
    name: str
    channels: int
    blocks: int
    stride: int

    def strides(self) -> list[tuple[str, int]]:
        """Returns each block's name and stride."""
        return [(f"block{at + 1}", 1 if at else self.stride) for at in range(self.blocks)]


def size_decisions(task: TaskShape) -> Decisions:
    decisions: Decisions = {
        "resolution": resolutions(task),
        "width": WIDTHS,
        "depth": (0.125, 0.25, 0.5, 0.75, 1.0),
        "downsampling": DOWNSAMPLING,
        "stem.width": _RELATIVE_WIDTHS,
    }
    for name, _, most in STAGES:
        decisions[f"{name}.width"] = _RELATIVE_WIDTHS
        decisions[f"{name}.depth"] = tuple(range(1, most + 1))
    return decisions


def image_and_strides(choose: Choose, task: TaskShape) -> tuple[Value, tuple[int, ...]]:
    shape = task.at(choose("resolution"))
    steps = halvings(shape)
    strides = _STRIDES[steps][choose("downsampling")] if steps < 5 else (2,) * 5
    return start(shape).apply("normalize", Normalize()), strides


def stem_and_stages(
    choose: Choose, task: TaskShape, activation: str = "relu"
) -> tuple[Value, list[Stage]]:
    def channels(scope: str, base: int) -> int:
        return round_channels(base * choose("width") * choose(f"{scope}.width"))

    x, (first, *strides) = image_and_strides(choose, task)
    x = conv_norm(x, "stem", channels("stem", STEM_CHANNELS), 3, first, activation=activation)
    return x, [
        Stage(name, channels(name, base), ceil(choose(f"{name}.depth") * choose("depth")), stride)
        for (name, base, _), stride in zip(STAGES, strides, strict=True)
    ]
