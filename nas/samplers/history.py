"""What samplers know of a network, before and after its trial."""

from collections.abc import Sequence
from math import log
from random import Random
from statistics import fmean
from typing import NamedTuple

from nas.samplers.random_choices import completed
from search_spaces.graph.costs import Costs, activations
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Conv
from search_spaces.spaces.space import Choices, Space

Known = list[tuple[dict[str, int], float]]  # the positions of a network's options, and its lead


class Outcome(NamedTuple):
    """The last three are in points of accuracy, and only their differences mean anything."""

    choices: Choices  # those that were used
    costs: Costs
    tier: int
    features: list[float]
    promise: float  # from the graph
    prior: float  # from that and the training-free score
    value: float  # from the trial; NaN if it failed or is under way


def single_objective(
    space: Space, history: Sequence[Outcome], rng: Random
) -> tuple[dict[str, int], Known]:
    """Each used decision's number of options, and how far each network leads those of its size."""
    names = [name for name in space.decisions if any(name in one.choices for one in history)]
    tiers = {one.tier for one in history}
    usual = {tier: fmean(one.value for one in history if one.tier == tier) for tier in tiers}
    known = []
    for one in history:
        choices = completed(space, one.choices, rng)
        positions = {name: space.decisions[name].index(choices[name]) for name in names}
        known.append((positions, one.value - usual[one.tier]))
    return {name: len(space.decisions[name]) for name in names}, known


def graph_features(network: Network, costs: Costs) -> list[float]:
    """What networks of any space can be compared by."""
    convs = [node.op for node in network.nodes if isinstance(node.op, Conv)]
    depthwise = [op for op in convs if op.groups > 1]
    amounts = (costs.macs, costs.params, activations(network), len(convs), max(network.input[1:]))
    return [*(log(1 + amount) for amount in amounts), len(depthwise) / max(1, len(convs))]
