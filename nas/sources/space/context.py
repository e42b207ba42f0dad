"""A space, priced on the target and checked against the budget."""

from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

from nas.execution.inputs import Setup
from nas.models.spaces import DIGESTED_NETWORKS, space_digest
from nas.samplers.context import SearchContext
from nas.samplers.extremes import smallest_within
from search_spaces.spaces.space import Space


class OpenSpace(NamedTuple):
    context: SearchContext
    digest: str


def open_space(space: Space, setup: Setup, minimize: tuple[str, ...]) -> OpenSpace:
    """Refuses a budget that the space cannot meet."""
    deployment, options = setup.deployment, setup.options
    space, aim = replace(space, price=deployment.costs), deployment.aim(options.budget)
    smallest = smallest_within(space, options.budget, aim)
    began = perf_counter()
    digest = space_digest(space)
    build_seconds = (perf_counter() - began) / DIGESTED_NETWORKS
    context = SearchContext(space, aim, deployment, minimize, smallest, options.seed, build_seconds)
    return OpenSpace(context, digest)
