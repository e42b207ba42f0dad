"""Net2Net (Chen et al., 2016): a wider or deeper network that computes the same function."""

from collections.abc import Callable
from itertools import cycle, islice

import torch

from evaluators.compression.channels import with_copies
from evaluators.model import Model
from evaluators.training.initialization import initialise
from search_spaces.backends.module import NetworkModule
from search_spaces.graph import ops
from search_spaces.graph.network import Network
from search_spaces.surgery.dependencies import DependencyGraph
from search_spaces.surgery.layers import stage_ends, with_block

Fits = Callable[[Network], bool]

# These were chosen by hand. A group with fewer units than the minimum is the odd end of a slice or
# a shuffle, where copies would fall out of line.
MAX_WIDENING = 3.0
_MIN_UNITS = 4
_MAX_BLOCKS = 12
_BISECTIONS = 8


def wider(model: Model, fits: Fits) -> Model:
    """Widens every channel group by one factor, which is the largest that fits."""
    graph = DependencyGraph(model.network, exact=True)

    def sizes(factor: float) -> dict[int, int]:
        return {
            number: max(len(units), round(len(units) * factor / step) * step)
            for number, (units, _, step) in enumerate(graph.bundles)
            if len(units) >= _MIN_UNITS
        }

    low, high = 1.0, MAX_WIDENING
    chosen = {}
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        if fits(graph.resized(sizes(middle))):
            low = middle
            chosen = sizes(middle)
        else:
            high = middle
    copies: dict[int, int] = {}
    for number, size in chosen.items():
        units = graph.bundles[number].units
        each, more = divmod(size, len(units))
        copies |= {unit: each + (at < more) for at, unit in enumerate(units)}
    return with_copies(model, graph, copies)


def deeper(model: Model, fits: Fits) -> Model:
    """Adds residual blocks to the stages in turn, the last first, while they fit.

    Each starts by adding zero. Unlike the paper's identity layer, that holds for any activation.
    """
    network = model.network
    scopes = []
    stages = len(stage_ends(network))
    for stage in islice(cycle(reversed(range(stages))), _MAX_BLOCKS):
        for thin in (False, True):
            grown, scope = with_block(network, stage_ends(network)[stage], thin)
            if fits(grown):
                network = grown
                scopes.append(scope)
                break
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        module = NetworkModule(network)
        initialise(module)
    weights = module.state_dict() | model.weights
    for scope in scopes:
        inside = [node for node in network.nodes if node.name.startswith(f"{scope}.")]
        last_norm = [node for node in inside if isinstance(node.op, ops.BatchNorm)][-1]
        weights[f"{last_norm.name}.weight"].zero_()
    return Model(network, weights)
