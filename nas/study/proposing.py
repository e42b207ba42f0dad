"""The next network for a tier, from whichever sampler the search uses."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from math import isnan
from random import Random
from typing import NamedTuple

from evaluators.hardware.measurement import Measurement
from nas.samplers.budget_fitting import Proposal, Usage, budget_usage, fit
from nas.samplers.confirmation import confirmed
from nas.samplers.context import Scored, SearchContext
from nas.samplers.front.gain import MIN_RESULTS
from nas.samplers.guided import most_gainful
from nas.samplers.history import Outcome
from nas.samplers.nni_tuners import nni_proposals
from nas.samplers.optuna_study import START_UP, optuna_proposals
from nas.samplers.random_choices import completed, mutate
from nas.samplers.screening import best_scored, most_promising, styled
from nas.samplers.tune_searchers import tune_proposals
from nas.study.evaluating import PROXY, TRAIN
from nas.study.planning import Plan, Throughput, tier_usage
from nas.study.settings import FRONT, RANDOM, TUNE
from search_spaces.spaces.space import Choices

_PARENTS = 3  # the tier's best, and the best of each other tier, are varied
_FRESH_SHARE = 0.4
_ASKS = 8  # of another library's sampler, while it repeats itself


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
        """None if the tier has no untried network."""
        context = self.context
        rng = Random(f"{context.seed} trial {len(history)} {tier}")
        usage = tier_usage(context, self.throughput, self.plan.tiers[tier])
        if not (first := self._chosen(tier, history, tried, usage, rng)):
            return None
        found = self._confirmed(*first, usage, rng)
        return found if found and found.proposal.network.fingerprint not in tried else None

    def confirm(self, given: Proposal) -> Confirmed | None:
        """A network from elsewhere, checked on the target like any other."""
        usage = budget_usage(self.context.budget)
        return self._confirmed(given, (), usage, Random(self.context.seed))

    def _confirmed(
        self, given: Proposal, scores: Sequence[float], usage: Usage, rng: Random
    ) -> Confirmed | None:
        context, choices = self.context, given.choices

        def refit(corrected: Usage) -> Proposal:
            return fit(context.space, choices, corrected, context.smallest.choices, rng)

        if not (found := confirmed(context, given, usage, refit)):
            return None
        proposal, measurement = found
        scores = scores if proposal is given else ()
        if not scores and self.plan.evaluator == PROXY.name:  # no worker will see it
            scores = Scored.of(proposal).scores
        return Confirmed(proposal, scores, measurement)

    def _chosen(
        self,
        tier: int,
        history: Sequence[Outcome],
        tried: Collection[str],
        usage: Usage,
        rng: Random,
    ) -> tuple[Proposal, Sequence[float]] | None:
        context, plan = self.context, self.plan
        results = [one for one in history if not isnan(one.value)]
        start_up = max(MIN_RESULTS, len(plan.tiers)) if self.sampler == FRONT else START_UP
        is_starting = len(results) < start_up and self.sampler != RANDOM
        if not is_starting and self.sampler != FRONT:
            for choices in islice(self._foreign(results, rng), _ASKS):
                proposal = fit(context.space, choices, usage, context.smallest.choices, rng)
                if proposal.network.fingerprint not in tried:
                    return proposal, ()
        is_guided = not is_starting and self.sampler == FRONT
        ideas = self._varied(tier, results, rng) if is_guided else styled(context, rng)
        if not (pool := most_promising(context, islice(ideas, plan.screened), usage, rng, tried)):
            return None
        if not is_guided:
            return best_scored(pool)
        # A trial is also screened and validated, so its time grows more slowly than its training.
        exponent = 0.5 if plan.evaluator == TRAIN.name else 0
        seconds = [self.throughput.per_image(one.network) ** exponent for one in pool]
        return most_gainful(context, history, pool, seconds)

    def _foreign(self, results: Sequence[Outcome], rng: Random) -> Iterator[Choices]:
        if self.sampler == RANDOM:
            options = self.context.space.decisions.items()
            return ({name: rng.choice(among) for name, among in options} for _ in count())
        if self.sampler.startswith(TUNE):
            return tune_proposals(self.sampler.removeprefix(TUNE), self.context.space, results, rng)
        if self.sampler.startswith("nni"):
            return nni_proposals(self.sampler, self.context.space, results, rng)
        return optuna_proposals(
            self.sampler, self.context.space, results, self.context.metrics, rng
        )

    def _varied(self, tier: int, results: Sequence[Outcome], rng: Random) -> Iterator[Choices]:
        """Endless variations of the best networks so far, among fresh draws from the styles."""
        space, best_first = self.context.space, sorted(results, key=lambda one: -one.value)
        parents = [one for one in best_first if one.tier == tier][:_PARENTS]
        parents += {one.tier: one for one in reversed(best_first)}.values()
        for fresh in styled(self.context, rng):
            if rng.random() < _FRESH_SHARE:
                yield fresh
                continue
            used = rng.choice(parents).choices
            choices = completed(space, used, rng)
            for _ in range(rng.randint(1, 3)):
                choices = mutate(space, choices, used, rng)
            yield choices
