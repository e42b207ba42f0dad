"""In the `regnet` space, a few numbers set every stage's width and depth."""

from search_spaces.blocks.heads import pooled_classifier
from search_spaces.blocks.layers import conv_norm, round_channels
from search_spaces.blocks.regnet import RegNet, regnet_stages
from search_spaces.graph.network import Network
from search_spaces.spaces.resolution import resolutions
from search_spaces.spaces.skeleton import DOWNSAMPLING, SCALES, WIDTHS, image_and_strides
from search_spaces.spaces.space import Choose, Decisions, Narrowing, Space, TaskShape

_INITIAL_WIDTH = (
    32  # This is the paper's w0 at width 1. It was chosen by hand, as were the options.
)


def regnet_space(task: TaskShape) -> Space:
    decisions: Decisions = {
        "resolution": resolutions(task),
        "width": WIDTHS,
        "depth": (4, 5, 6, 8, 10, 13, 16, 20, 24, 28),
        "downsampling": DOWNSAMPLING,
        "multiplier": (1.5, 1.75, 2.0, 2.25, 2.5, 3.0),
        # This sets the paper's slope, as the power of the multiplier that the last block reaches.
        # It then always gives four stages, the only networks that the paper keeps.
        "rise": (2.6, 2.8, 3.0, 3.2, 3.4),
        "group_width": (8, 16, 24, 32, 48, 64),
        "se": (False, True),
    }
    quick: Narrowing = {"se": False, "multiplier": (1.5, 1.75, 2.0), "group_width": (32, 48, 64)}
    published: Narrowing = {"multiplier": (2.0, 2.25, 2.5), "group_width": (8, 16, 24)}
    return Space("regnet", task, decisions, _assemble, SCALES, (quick, published), SCALES)


def _assemble(choose: Choose, task: TaskShape) -> Network:
    x, (first, *strides) = image_and_strides(choose, task)
    depth = choose("depth")
    initial = _INITIAL_WIDTH * choose("width")
    multiplier = choose("multiplier")
    slope = initial * (multiplier ** choose("rise") - 1) / (depth - 1)
    rule = RegNet(depth, initial, slope, multiplier, choose("group_width"), choose("se"))
    x = conv_norm(x, "stem", min(32, round_channels(initial)), 3, first, activation="relu")
    x = regnet_stages(x, rule, strides)
    with x.scope("head"):
        return pooled_classifier(x, task.classes).finish()
