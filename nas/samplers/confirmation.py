"""Checking a proposal on the target before anything is spent on it."""

from collections.abc import Callable

from evaluators.hardware.measurement import Measurement
from nas.budgets.units import ENERGY, LATENCY
from nas.samplers.budget_fitting import Proposal, Usage
from nas.samplers.context import SearchContext
from search_spaces.graph.costs import Costs
from search_spaces.graph.network import Network

# These were chosen by hand.
_ROUNDS = 5
_CLOSE_ENOUGH = 0.95  # a measurement of at least this share of the prediction leaves little to gain
_EXTRA = 1.01  # on each correction, so that the next does not land on the limit again


def confirmed(
    context: SearchContext, given: Proposal, usage: Usage, refit: Callable[[Usage], Proposal]
) -> tuple[Proposal, Measurement | None] | None:
    """Returns the proposal, refitted if its prediction was off, or None if none is in budget."""
    metrics = {*context.metrics, *context.budget.limits}
    if not (context.deployment.benchmarker and metrics & {LATENCY, ENERGY}):
        return given, None
    proposal = given
    within: list[tuple[float, Proposal, Measurement]] = []
    for number in range(1, _ROUNDS + 1):
        (measurement,) = context.deployment.measure([proposal.network])
        assert measurement
        real = measurement.applied_to(proposal.costs)
        if context.budget.usage(real) <= 1:
            used = usage(proposal.network, real)
            within.append((used, proposal, measurement))
            if used > _CLOSE_ENOUGH * given.usage:
                break
        corrected = _corrected(usage, proposal.costs, real, _EXTRA**number)
        if corrected(context.smallest.network, context.smallest.costs) > 1:
            if proposal is context.smallest:
                break
            proposal = context.smallest
        else:
            proposal = refit(corrected)
    if not within:
        return None
    _, fullest, measured = max(within, key=lambda attempt: attempt[0])
    return fullest, measured


def _corrected(usage: Usage, predicted: Costs, real: Costs, extra: float) -> Usage:
    keys = [key for key in (LATENCY, ENERGY) if getattr(predicted, key)]
    factors = {key: extra * getattr(real, key) / getattr(predicted, key) for key in keys}

    def corrected(network: Network, costs: Costs) -> float:
        scaled = {key: factor * getattr(costs, key) for key, factor in factors.items()}
        return usage(network, costs._replace(**scaled))

    return corrected
