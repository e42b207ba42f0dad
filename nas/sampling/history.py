"""What samplers know of a network, before and after its trial."""

from math import log
from typing import NamedTuple

from search_spaces.graph.costs import Costs, stage_costs
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Conv
from search_spaces.spaces.space import Choices


class Outcome(NamedTuple):
    """The last three are in points of accuracy, and only their differences mean anything."""

    choices: Choices  # those that were used
    costs: Costs
    tier: int
    features: list[float]
    promise: float  # from the graph
    prior: float  # from that and the training-free score
    value: float  # from the trial; NaN if it failed


def graph_features(network: Network, costs: Costs) -> list[float]:
    """What networks of any space can be compared by."""
    convs = [node for node in network.nodes if isinstance(node.op, Conv)]
    depthwise = [node for node in convs if getattr(node.op, "groups", 1) > 1]
    activations = sum(stage.activations for stage in stage_costs(network))
    amounts = (costs.macs, costs.params, activations, len(convs), max(network.input[1:]))
    return [*(log(1 + amount) for amount in amounts), len(depthwise) / max(1, len(convs))]
