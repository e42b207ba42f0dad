"""A `scale:` space makes one network wider or narrower, deeper or shallower, at any input size."""

from functools import cache
from math import log

from search_spaces.errors import InputError, Unbuildable
from search_spaces.graph.network import Network
from search_spaces.graph.rewriting import as_logits, retargeted
from search_spaces.scaling.depth import deepened
from search_spaces.scaling.strides import adapted
from search_spaces.scaling.width import Widths
from search_spaces.spaces.resolution import resolutions
from search_spaces.spaces.space import Choose, Decisions, Space, TaskShape

# One step of the compound coefficient multiplies by these, and about doubles the MACs. They are
# EfficientNet's (Tan and Le, 2019).
DEPTH_BASE, WIDTH_BASE, RESOLUTION_BASE = 1.2, 1.1, 1.15

# These grids were chosen by hand, fine enough in width to land close to any budget.
_WIDTHS = tuple(round(2 ** (step / 12), 3) for step in range(-60, 25))
_DEPTHS = (0.125, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 3.0)
_COEFFICIENTS = tuple(step / 8 for step in range(-256, 65))


def scaled_space(name: str, network: Network, task: TaskShape) -> Space:
    longest = max(task.input[1:])
    own = min(longest, max(network.input[1:]))
    try:
        base = adapted(retargeted(as_logits(network), None, task.classes), task.at(own))
    except Unbuildable as error:
        raise InputError(f"{name} does not fit images of {task.input}: {error}") from None

    def fits(size: int) -> bool:
        try:
            return bool(retargeted(base, task.at(size), None))
        except Unbuildable:
            return False

    @cache
    def widths(depth: float) -> Widths:
        return Widths(deepened(base, depth))

    sizes = tuple(filter(fits, sorted({own, *resolutions(task)})))
    # Several depths may give one network; the nearest to 1 stands for them.
    by_distance = sorted(_DEPTHS, key=lambda depth: -abs(log(depth)))
    depths = tuple(
        sorted({len(widths(depth).network.nodes): depth for depth in by_distance}.values())
    )

    def assemble(choose: Choose, task: TaskShape) -> Network:
        if choose("scaling") == "separate":
            width, depth, size = choose("width"), choose("depth"), choose("resolution")
        else:
            phi = choose("coefficient")
            width = WIDTH_BASE**phi
            depth = round(DEPTH_BASE**phi, 2) or _DEPTHS[0]
            size = min(longest, max(sizes[0], 4 * round(own * RESOLUTION_BASE**phi / 4)))
        return widths(depth).scaled(width, task.at(own if size == 4 * round(own / 4) else size))

    decisions: Decisions = {
        "scaling": ("separate", "compound"),
        "resolution": sizes,
        "width": _WIDTHS,
        "depth": depths,
        "coefficient": _COEFFICIENTS,
    }
    scales = ("coefficient", "width", "depth", "resolution")
    implied = {
        scale: {"scaling": "compound" if scale == "coefficient" else "separate"} for scale in scales
    }
    return Space(name, task, decisions, assemble, scales, continuous=scales, implied=implied)
