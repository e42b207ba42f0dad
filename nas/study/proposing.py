"""The next network for a tier, from whichever sampler the search uses."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import sqrt
from random import Random
from typing import NamedTuple

from evaluators.hardware.measurement import Measurement
from nas.samplers import open_sampler
from nas.samplers.base import SpaceDomain
from nas.samplers.budget_fitting import Proposal, Usage, budget_usage, fit
from nas.samplers.confirmation import confirmed
from nas.samplers.context import Scored, SearchContext
from nas.samplers.history import Outcome
from nas.study.evaluating import PROXY, TRAIN
from nas.study.planning import Plan, Throughput, tier_usage
from search_spaces.graph.network import Network


class Confirmed(NamedTuple):
    proposal: Proposal
    scores: Sequence[float]  # training-free; none if the choice did not need them
    measurement: Measurement | None


@dataclass(frozen=True)
class Proposer:
    context: SearchContext
    plan: Plan
    throughput: Throughput
    sampler: str

    def propose(
        self, tier: int, history: Sequence[Outcome], tried: Collection[str]
    ) -> Confirmed | None:
        """Returns None if the tier has no untried network."""
        context = self.context
        rng = Random(f"{context.seed} trial {len(history)} {tier}")
        usage = tier_usage(context, self.throughput, self.plan.tiers[tier])
        tiers = len(self.plan.tiers)
        domain = SpaceDomain(context, usage, tier, tiers, tried, self.plan.screened, self._seconds)
        if not (first := open_sampler(self.sampler).choose(domain, history, rng)):
            return None
        checked = self._confirmed(*first, usage, rng)
        return checked if checked and checked.proposal.network.fingerprint not in tried else None

    def confirm(self, given: Proposal) -> Confirmed | None:
        """Checks a network from elsewhere on the target, like any other."""
        usage = budget_usage(self.context.budget)
        return self._confirmed(given, (), usage, Random(self.context.seed))

    def _confirmed(
        self, given: Proposal, scores: Sequence[float], usage: Usage, rng: Random
    ) -> Confirmed | None:
        context, choices = self.context, given.choices

        def refit(corrected: Usage) -> Proposal:
            return fit(context.space, choices, corrected, context.smallest.choices, rng)

        if not (checked := confirmed(context, given, usage, refit)):
            return None
        proposal, measurement = checked
        scores = scores if proposal is given else ()
        if not scores and self.plan.evaluator == PROXY.name:  # no worker will see it
            scores = Scored.of(proposal).scores
        return Confirmed(proposal, scores, measurement)

    def _seconds(self, network: Network) -> float:
        # A trial is also screened and validated, so its time grows more slowly than its training.
        return sqrt(self.throughput.per_image(network)) if self.plan.evaluator == TRAIN.name else 1
