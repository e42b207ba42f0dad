"""Trials, promotions, then finalists. Every decision follows from the record, so a run resumes."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count

from evaluators.hardware.measurement import Measurement
from evaluators.training.trainer import DECAY
from nas.runs.record import FINAL, PROMOTION, TRIAL, Candidate, designed
from nas.sampling.fitting import Proposal
from nas.sampling.ground import Ground, Scored
from nas.study.evaluating import EVALUATORS, PROXY
from nas.study.halving import Entry, Standings, leading, promoted
from nas.study.planning import HALVING, MOST_EPOCHS, Pace, Plan
from nas.study.proposing import Proposer
from nas.study.settings import Settings
from nas.study.workbench import Workbench

_PATIENCE = 4  # a trial may take this many times its predicted time, on a busy machine
_WORTH_CONTINUING = 1.1  # times the images seen so far
_TELLING_IMAGES = 1000  # a shorter training's time is mostly set-up and validation


@dataclass
class Funnel:
    ground: Ground
    plan: Plan
    pace: Pace
    bench: Workbench
    settings: Settings
    opening: Proposal | None  # to try before any other

    @cached_property
    def _standings(self) -> Standings:
        return Standings(self.plan.tiers, self.ground.metrics[0], self.settings.budget)

    @property
    def _trains_trials(self) -> bool:
        return self.plan.evaluator != PROXY.name

    def run(self) -> None:
        record = self.bench.record
        self.bench.run_queued(self.plan.finalists_until)
        if record.facts().get("finalists") is None:
            self._run_trials()
            self._run_promotions()
            # Cheapest first, so that the largest gets whatever time the others leave.
            record.set_fact("finalists", list(reversed(range(len(self.plan.tiers)))))
        self._run_finalists()

    def _entries(self) -> list[Entry]:
        """The candidates in the race. The design is one only if it opened it."""
        candidates = self.bench.record.candidates()
        if self._trains_trials:
            racing = [one for one in candidates if any(e.phase == TRIAL for e in one.evaluations)]
        else:
            design = designed(candidates, self.bench.record.facts())
            left_out = None if self.opening else design
            racing = [one for one in candidates if one is not left_out]
        return [self._standings.entry(one) for one in racing]

    def _run_trials(self) -> None:
        bench, plan = self.bench, self.plan
        proposer, exhausted = Proposer(self.ground, plan, self.pace, self.settings.sampler), 0
        if self.opening and not self._entries() and (found := proposer.confirm(self.opening)):
            self._enter(*found)
        while exhausted < len(plan.tiers):
            entries = self._entries()
            # Until each tier has been tried, and something has worked, trials go on overtime.
            is_ready = any(leading(entries, tier) for tier in range(len(plan.tiers)))
            is_ready &= self._trains_trials or len(entries) >= len(plan.tiers)
            until = plan.trials_until if is_ready else plan.finalists_until
            if len(entries) >= plan.most_trials or (entries and bench.clock.elapsed > until):
                return
            bench.progress.status("Screening proposals", bench.clock.left)
            known = bench.record.candidates()
            tried = {one.fingerprint for one in known if one.evaluations}
            tried |= {one.candidate.fingerprint for one in entries}
            tier = (len(entries) + exhausted) % len(plan.tiers)
            if found := proposer.propose(tier, [one.outcome for one in entries], tried):
                self._enter(*found)
            exhausted = 0 if len(self._entries()) > len(entries) else exhausted + 1

    def _enter(self, scored: Scored, measurement: Measurement | None) -> None:
        (proposal, scores), record = scored, self.bench.record
        with record.transaction():
            chosen = record.add_candidate(proposal.network, proposal.costs, proposal.used, scores)
            record.set_measurement(chosen, measurement)
            if self._trains_trials:
                self._queue(
                    chosen, TRIAL, self.plan.trial_images, self.pace.per_image(proposal.network)
                )
        self.bench.run_queued(self.plan.finalists_until)

    def _queue(self, candidate: int, phase: str, images: int, per_image: float) -> None:
        self.bench.queue(candidate, phase, images, _PATIENCE * images * per_image + 1)

    def _run_promotions(self) -> None:
        """Successive halving, rung by rung, and the largest tier first."""
        bench, plan = self.bench, self.plan
        now = bench.clock.elapsed
        until = now + plan.time_to_promote(now)
        for rung in count(1):
            images = plan.trial_images * HALVING**rung
            if images > plan.most_promoted_images:
                return
            for tier in range(len(plan.tiers)):
                chosen = promoted(self._entries(), tier, rung)
                paces = [self._per_image(one) for one in chosen]
                seconds = sum(images * pace + self.pace.validation(pace) for pace in paces)
                # All or none: one that trained on alone would lead without having been compared.
                if bench.clock.elapsed + 0.7 * seconds < until:
                    with bench.record.transaction():
                        for candidate, pace in zip(chosen, paces, strict=True):
                            self._queue(candidate.id, PROMOTION, images, pace)
                    bench.run_queued(plan.finalists_until)

    def _run_finalists(self) -> None:
        """Each waiting tier's leader trains on. One that fails gives way to the next."""
        bench, record = self.bench, self.bench.record
        while waiting := record.facts()["finalists"]:
            entries = self._entries()
            leaders = {
                tier: led[0].candidate for tier in waiting if (led := leading(entries, tier))
            }
            if not leaders:
                return record.set_fact("finalists", [])
            (tier, *later), finalist = leaders, next(iter(leaders.values()))
            with record.transaction():
                self._queue_finalist(list(leaders.values()))
                record.set_fact("finalists", later)
            bench.run_queued(self.plan.finalists_until)
            if finalist.id not in [one.candidate.id for one in leading(self._entries(), tier)]:
                record.set_fact("finalists", [tier, *later])
        return None

    def _queue_finalist(self, waiting: list[Candidate]) -> None:
        bench, finalist, paces = self.bench, waiting[0], [self._per_image(one) for one in waiting]
        weights = [*paces[:-1], EVALUATORS[self.plan.evaluator].emphasis * paces[-1]]
        share = (self.plan.finalists_until - bench.clock.elapsed) * weights[0] / sum(weights)
        seconds = share - self.pace.validation(paces[0])
        images = MOST_EPOCHS * self.pace.train_images
        seen = max((done.images or 0 for done in finalist.finished), default=0)
        reached = min(images, (1 - DECAY) * seen + seconds / paces[0])
        is_last_hope = len(waiting) == 1 and not any(
            one.result for one in bench.record.candidates()
        )
        if reached > _WORTH_CONTINUING * seen or is_last_hope:
            bench.queue(finalist.id, FINAL, images, seconds)
        elif len(waiting) == 1 and images > _WORTH_CONTINUING * seen:
            bench.progress.note(
                f"Too little time is left for #{finalist.id} to get further than it has. "
                "About twice the --time would improve it."
            )

    def _per_image(self, candidate: Candidate) -> float:
        """Seconds, as measured in its trial if that was long enough to tell."""
        trial = candidate.trial
        if trial and trial.seconds and (trial.images or 0) >= _TELLING_IMAGES:
            return trial.seconds / (trial.images or 1)
        return self.pace.per_image(candidate.network)
