"""What samplers know of a network, before and after its trial."""

from math import log
from typing import NamedTuple

from search_spaces.graph.costs import Costs, activations
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Conv
from search_spaces.spaces.space import Choices


class Outcome(NamedTuple):
    """A candidate as samplers see it. The last three fields are in points of accuracy."""

    choices: Choices  # those that were used
    costs: Costs
    tier: int
    features: list[float]
    heuristic: float  # from the graph
    prior: float  # from that and the training-free score
    value: float  # from the trial; NaN if it failed or is under way


def graph_features(network: Network, costs: Costs) -> list[float]:
    """Returns numbers by which the networks of any space can be compared."""
    convs = [node.op for node in network.nodes if isinstance(node.op, Conv)]
    depthwise = [op for op in convs if op.groups > 1]
    amounts = (costs.macs, costs.params, activations(network), len(convs), max(network.input[1:]))
    return [*(log(1 + amount) for amount in amounts), len(depthwise) / max(1, len(convs))]
