"""`FrontSampler`'s model, choosing among a search's own proposals."""

from collections.abc import Sequence

import numpy as np

from nas.samplers.budget_fitting import Proposal
from nas.samplers.context import Scored, SearchContext
from nas.samplers.front.encoding import UNUSED, Array, Encoding, Points
from nas.samplers.front.gain import Aim, ranked
from nas.samplers.history import Outcome, graph_features
from nas.samplers.proportions import heuristic_prior
from nas.samplers.screening import prior, scored_count
from search_spaces.spaces.space import Choices


def most_gainful(
    context: SearchContext,
    history: Sequence[Outcome],
    pool: Sequence[Proposal],
    seconds: Sequence[float],
) -> Scored:
    """The graph picks part of the pool, and their training-free scores then count too."""
    decisions, metric = context.space.decisions, context.metrics[0]
    encoding, values = Encoding(list(decisions.values())), np.array([one.value for one in history])

    def positions(chosen: list[Choices]) -> Array:
        items = decisions.items()
        return np.array(
            [[v.index(one[k]) if k in one else UNUSED for k, v in items] for one in chosen]
        )

    tried = Points(
        positions([one.choices for one in history]),
        np.array([getattr(one.costs, metric) for one in history], float),
        np.array([one.features for one in history]),
        np.array([one.promise for one in history]),
    )
    fresh = Points(
        positions([one.used for one in pool]),
        np.array([getattr(one.costs, metric) for one in pool], float),
        np.array([graph_features(one.network, one.costs) for one in pool]),
        np.array([heuristic_prior(one.network) for one in pool]),
    )
    # The pool is one tier's, so the front counts at that tier's cost alone.
    aim, times = Aim(fresh.cost.max(keepdims=True), np.ones(1)), np.array(seconds)
    rows = ranked(encoding, tried, values, fresh, aim, times)[: scored_count(len(pool))]
    shortlist = [Scored.of(pool[row]) for row in rows]
    if len(shortlist) == 1:
        return shortlist[0]
    tried = tried._replace(prior=np.array([one.prior for one in history]))
    priors = np.array([prior(one.proposal.network, one.scores) for one in shortlist])
    fresh = fresh.take(rows)._replace(prior=priors)
    return shortlist[int(ranked(encoding, tried, values, fresh, aim, times[rows])[0])]
