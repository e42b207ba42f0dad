"""How far a design strays from the proportions of networks that are known to train and run well.

A training-free score that is maximised alone gets gamed: it buys huge early feature maps. So
designs are first held to MobileNetV2 at equal MACs, and only then ranked by score.

Every weight and bound in this file was chosen by hand, and none is fitted. The bounds are rules of
thumb drawn from MobileNetV2. A weight says only how much one rule matters beside the others.
"""

from functools import cache
from itertools import pairwise
from math import ceil, inf, log, pow, sqrt
from typing import NamedTuple

import numpy as np

from nas.budgets.budget import Budget
from nas.samplers.budget_fitting import Proposal
from search_spaces.graph.costs import StageCosts, activations, costs, stage_costs
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Activation, Conv
from search_spaces.references.mobile import mobilenet_v2
from search_spaces.scaling.strides import adapted
from search_spaces.spaces.space import Space, TaskShape

FULL_USAGE = 0.93  # of the budget; a design should use at least this

_WIDTHS = (0.1, 0.2, 0.35, 0.5, 0.75, 1.0, 1.4, 2.0, 3.0, 4.0, 6.0)
_WIDEST_PUBLISHED = 1.4
_DETAILED_ENOUGH = 48  # pixels; whether more pays is left to training
_MIN_MACS_PER_PIXEL = 2500  # MobileNetV2 spends 6,000; far less starves a network of width
_SAME_AT_ANY_SIZE = {"params", "weight_bytes"}
_GATES = {"sigmoid", "hardsigmoid"}


class _Reference(NamedTuple):
    macs: float
    width: float
    params: float
    peak_memory_bytes: float
    activations: float


def reference(task: TaskShape, width: float) -> Network:
    """Returns MobileNetV2, with as many strides as suit the input."""
    return adapted(mobilenet_v2(TaskShape((3, 224, 224), task.classes), width), task.input)


def reference_width(task: TaskShape, macs: int) -> float:
    """Returns the width, rounded up to 0.05, at which the reference has these MACs."""
    return ceil(round(_reference_at(task, macs).width * 20, 1)) / 20


@cache
def _ladder(task: TaskShape) -> list[_Reference]:
    rows = []
    for width in _WIDTHS:
        network = reference(task, width)
        macs, params, _, peak, *_ = costs(network)
        rows.append(_Reference(macs, width, params, peak, activations(network)))
    return rows


def _reference_at(task: TaskShape, macs: int) -> _Reference:
    columns = np.log(_ladder(task)).T
    return _Reference(*np.exp([np.interp(log(macs), columns[0], column) for column in columns]))


def _outside(value: float, low: float, high: float) -> float:
    """Returns the logarithm of the factor by which the range is missed, so zero within it."""
    return log(max(1.0, low / max(value, 1e-3), value / high))


def proportion_penalty(proposal: Proposal, resolution: int) -> float:
    """Returns zero for a design that fills its budget and keeps every rule of thumb."""
    network, cost = proposal.network, proposal.costs
    task = TaskShape(network.input, network.classes)
    usual = _reference_at(task, cost.macs)
    published_params = _ladder(task)[_WIDTHS.index(_WIDEST_PUBLISHED)].params
    parts = stage_costs(network)
    functions = {node.op.function for node in network.nodes if isinstance(node.op, Activation)}
    return (
        10 * _outside(proposal.usage, FULL_USAGE, 1)
        + 3 * _outside(max(network.input[1:]), resolution, resolution)
        + 3 * _outside(cost.peak_memory_bytes, 0, 0.95 * usual.peak_memory_bytes)
        + 3 * _outside(sum(part.activations for part in parts), 0, 0.8 * usual.activations)
        + _outside(cost.params, 0.9 * min(usual.params, published_params), 1.5 * usual.params)
        + _imbalance(_stages(parts), cost.macs)
        + 2 * _thinness(network)
        + 10 * _waste(network, cost.macs)
        + _outside(_dense_macs(network), 0, 0.4 * cost.macs)
        + 0.1 * max(0, len(functions - _GATES) - 2)
    )


def _imbalance(stages: list[StageCosts], macs: int) -> float:
    if not stages:
        return 0
    depths = [len(stage.blocks) for stage in stages]
    kinds = [kind for stage in stages for kind in stage.blocks]
    usual_depth = _usual_depth(macs)
    even_share = macs / len(stages)
    return (
        sum(_outside(stage.macs, 0.45 * even_share, 1.5 * even_share) for stage in stages)
        + _outside(sum(depths), 0.85 * usual_depth, 1.25 * usual_depth)
        + sum(_outside(depth, 0.4 * sum(depths) / len(depths), inf) for depth in depths)
        + _outside(depths[0], 0, min(depths[1:], default=inf))  # Depth belongs at low resolution.
        + sum(_outside(b.output[0] / a.output[0], 1.2, 2.5) for a, b in pairwise(stages))
        + _outside(macs - sum(stage.macs for stage in stages), 0, 0.12 * macs)
        + 0.05 * max(0, sum(a != b for a, b in pairwise(kinds)) - len(stages))
    )


def _waste(network: Network, macs: int) -> float:
    """Returns the share of MACs that never reach the output, which is 1 if the image does not."""
    if 0 in network.unneeded:
        return 1
    nodes = [network.nodes[position] for position in network.unneeded]
    wasted = sum(node.op.macs(network.source_shape(node), node.shape) for node in nodes)
    return wasted / macs


def _dense_macs(network: Network) -> int:
    """Counts the MACs of dense spatial convolutions, which buy little accuracy per MAC."""
    return sum(
        node.op.macs(network.source_shape(node), node.shape)
        for node in network.nodes
        if isinstance(node.op, Conv) and node.op.groups == 1 and node.op.kernel != (1, 1)
    )


def _thinness(network: Network) -> float:
    """Penalises depthwise blocks that barely expand: they have many activations but few weights."""
    entry: dict[str, int] = {}
    inside: dict[str, int] = {}
    for node in network.nodes[1:]:
        block = ".".join(node.name.split(".")[:2])
        entry.setdefault(block, network.source_shape(node)[0])
        if isinstance(node.op, Conv) and node.op.is_depthwise(network.source_shape(node)):
            inside[block] = node.op.channels
    shortfalls = [_outside(channels / entry[block], 3, inf) for block, channels in inside.items()]
    return sum(shortfalls) / max(1, len(shortfalls))


def heuristic_prior(network: Network) -> float:
    """Guesses roughly, in points of accuracy, how networks of equal training time compare.

    It only orders proposals for a closer look, and is never shown.
    """
    parts = stage_costs(network)
    stages = _stages(parts)
    macs = max(1, sum(part.macs for part in parts))
    usual_depth = _usual_depth(macs)
    side = max(network.input[1:])
    depth = sum(len(stage.blocks) for stage in stages) or usual_depth
    return (
        1.7 * log(macs)
        - 50 * _waste(network, macs)
        + 4 * log(min(side, _DETAILED_ENOUGH))
        - 3 * _outside(side, 0, max(32, sqrt(macs / _MIN_MACS_PER_PIXEL)))
        - 3 * _outside(depth, 0.85 * usual_depth, 1.3 * usual_depth)
        - 2 * _outside(min((stage.output[0] for stage in stages), default=16), 16, inf)
    )


def _usual_depth(macs: int) -> float:
    """Returns the usual number of blocks: 6 at 7M MACs, and 15 at 300M."""
    return min(18.0, max(4.0, 15 * pow(macs / 300e6, 0.24)))


def usual_resolution(space: Space, budget: Budget) -> int:
    """Returns the largest resolution at which the reference is not starved of width."""
    sizes = [int(size) for size in space.decisions["resolution"]]

    def is_roomy(size: int) -> bool:
        narrow = reference(TaskShape(space.task.at(size), space.task.classes), width=0.55)
        shares = budget.shares(space.price(narrow))
        return all(share <= 1 for key, share in shares.items() if key not in _SAME_AT_ANY_SIZE)

    # Small images have no pixels to spare.
    return max((size for size in sizes if size <= 32 or is_roomy(size)), default=sizes[0])


def _stages(parts: list[StageCosts]) -> list[StageCosts]:
    """Returns the parts between the stem and the head. An imported network may have none."""
    return [part for part in parts if part.name.startswith("stage") and part.blocks]
