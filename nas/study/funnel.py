"""Trials, then finalists. Every decision follows from the record, so a run resumes anywhere."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from math import log
from random import Random

from evaluators.hardware.measurement import Measurement
from evaluators.training.trainer import DECAY
from nas.runs.record import FAILED, FINAL, TRIAL, Candidate, designed
from nas.sampling.drawing import graft
from nas.sampling.fitting import Proposal, Usage, fit
from nas.sampling.ground import Ground, Scored
from nas.sampling.optuna_study import START_UP, proposals
from nas.sampling.screening import best_scored, most_promising, styled
from nas.study.planning import MOST_EPOCHS, Pace, Plan, Tier, tier_usage
from nas.study.workbench import Workbench
from nas.targets.confirming import confirmed
from search_spaces.graph.network import Network
from search_spaces.spaces.space import Choices

_GRAFTS_PER_IDEA = 8  # asking a sampler costs more than screening
_PATIENCE = 4  # a trial may take this many times its predicted time, on a busy machine
_LARGEST_WEIGHT = 2  # the largest finalist, most likely to be `best`, sees twice the images
_WORTH_CONTINUING = 1.1  # times the images seen so far


@dataclass
class Funnel:
    ground: Ground
    plan: Plan
    pace: Pace
    bench: Workbench
    sampler: str

    def run(self) -> None:
        record = self.bench.record
        self.bench.run_queued(self.plan.finalists_until)
        if record.facts().get("finalists") is None:
            self._run_trials()
            record.set_fact("finalists", [one.id for one in self._finalists()])
        self._run_finalists()

    def _run_trials(self) -> None:
        bench, plan = self.bench, self.plan
        exhausted = 0
        while exhausted < len(plan.tiers):
            candidates = bench.record.candidates()
            number = sum(done.phase == TRIAL for one in candidates for done in one.evaluations)
            place = (number + exhausted) % len(plan.tiers)
            # Until something has trained, only the end of the whole time stops the trials.
            any_trained = any(one.trial for one in candidates)
            until = plan.trials_until if any_trained else plan.finalists_until
            if number >= plan.most_trials or (number and bench.clock.elapsed > until):
                return
            bench.progress.status("Screening proposals", bench.clock.left)
            if self._queue_trial(number, place, candidates):
                exhausted = 0
                bench.run_queued(plan.finalists_until)
            else:
                exhausted += 1

    def _queue_trial(self, number: int, place: int, candidates: list[Candidate]) -> bool:
        """False if the tier has no untried network."""
        plan, record = self.plan, self.bench.record
        design = designed(candidates, record.facts())
        affordable = self.pace.per_image(design.network) <= plan.tiers[0].per_image
        if affordable and place == 0 and not design.evaluations:
            self._queue(design.id, design.network)
            return True
        if not (found := self._proposal(number, place, candidates)):
            return False
        (proposal, score), measurement = found
        with record.transaction():
            chosen = record.add_candidate(proposal.network, proposal.costs, proposal.used, score)
            record.set_measurement(chosen, measurement)
            self._queue(chosen, proposal.network)
        return True

    def _queue(self, candidate: int, network: Network) -> None:
        allowed = _PATIENCE * self.plan.trial_images * self.pace.per_image(network) + 1
        self.bench.queue(candidate, TRIAL, self.plan.trial_images, allowed)

    def _proposal(
        self, number: int, place: int, candidates: list[Candidate]
    ) -> tuple[Scored, Measurement | None] | None:
        ground, tier = self.ground, self.plan.tiers[place]
        rng = Random(f"{ground.seed} trial {number} {place}")
        pool = islice(self._pool(number, tier, candidates, rng), self.plan.screened)
        usage = tier_usage(ground, self.pace, tier)
        tried = {one.fingerprint for one in candidates if one.evaluations}
        if not (ranked := most_promising(ground, pool, usage, rng, tried)):
            return None
        first = best_scored(ground, ranked)

        def refit(corrected: Usage) -> Proposal:
            return fit(
                ground.space, first.proposal.choices, corrected, ground.smallest.choices, rng
            )

        found = confirmed(ground, first, usage, refit)
        return found if found and found[0].proposal.network.fingerprint not in tried else None

    def _pool(
        self, number: int, tier: Tier, candidates: list[Candidate], rng: Random
    ) -> Iterator[Choices]:
        """First the space's styles, then the sampler's ideas grafted onto the tier's leader.

        A few trials cannot teach a sampler a hundred decisions, so whole proposals of its would
        be no better than random.
        """
        ground, lap = self.ground, number // len(self.plan.tiers)
        leader = self._leaders(candidates).get(tier)
        if self.sampler == "random" or leader is None or number < START_UP:
            yield from styled(ground, rng, lap - 1 if lap else None)
            return
        for idea in proposals(self.sampler, ground.space, candidates, ground.metrics, rng):
            for _ in range(_GRAFTS_PER_IDEA):
                yield graft(ground.space, leader.choices, idea, rng)

    def _leaders(self, candidates: list[Candidate]) -> dict[Tier, Candidate]:
        """Each tier's most accurate trial. All saw equal images, unless one was cut short."""
        leaders = {}
        trials = [(done.val_accuracy, -one.id, one) for one in candidates if (done := one.trial)]
        for *_, candidate in sorted(trials):
            cost = getattr(candidate.costs, self.ground.metrics[0])
            # Networks fall a little short of their tier's limit.
            nearest = min(self.plan.tiers, key=lambda tier: abs(log(0.75 * tier.cost / cost)))
            leaders[nearest] = candidate
        return leaders

    def _finalists(self) -> list[Candidate]:
        """Cheapest first, so that the largest gets whatever time the others leave."""
        candidates = self.bench.record.candidates()
        sound = [one for one in candidates if all(done.state != FAILED for done in one.evaluations)]
        leaders = self._leaders(sound)
        return [
            leaders[tier] for tier in reversed(dict.fromkeys(self.plan.tiers)) if tier in leaders
        ]

    def _run_finalists(self) -> None:
        bench, record = self.bench, self.bench.record
        while waiting := record.facts()["finalists"]:
            by_id = {one.id: one for one in record.candidates()}
            paces = [self._measured_pace(by_id[chosen]) for chosen in waiting]
            weights = [*paces[:-1], _LARGEST_WEIGHT * paces[-1]]
            share = (self.plan.finalists_until - bench.clock.elapsed) * weights[0] / sum(weights)
            seconds = share - self.pace.validation(paces[0])
            images = MOST_EPOCHS * self.pace.train_images
            seen = max(done.images or 0 for done in by_id[waiting[0]].finished)
            reached = min(images, (1 - DECAY) * seen + seconds / paces[0])
            with record.transaction():
                if reached > _WORTH_CONTINUING * seen:
                    bench.queue(waiting[0], FINAL, images, seconds)
                elif len(waiting) == 1 and images > _WORTH_CONTINUING * seen:
                    bench.progress.note(
                        f"Too little time is left for #{waiting[0]} to get further than it has. "
                        "About twice the --time would improve it."
                    )
                record.set_fact("finalists", waiting[1:])
            bench.run_queued(self.plan.finalists_until)

    def _measured_pace(self, candidate: Candidate) -> float:
        """Seconds per image in the candidate's trial."""
        trial = candidate.finished[0]
        return (trial.seconds or 0) / (trial.images or 1)
