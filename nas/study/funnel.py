"""Trials, promotions, then finalists. Every decision follows from the record, so a run resumes."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count, cycle, islice
from math import isnan

from evaluators.training.trainer import DECAY
from nas.runs.record import FINAL, PROMOTION, TRIAL, Candidate
from nas.samplers.budget_fitting import Proposal
from nas.samplers.context import SearchContext
from nas.study.evaluating import EVALUATORS, PROXY
from nas.study.halving import Entry, Standings, leading, promoted
from nas.study.planning import HALVING, MAX_EPOCHS, Plan, Throughput
from nas.study.proposing import Confirmed, Proposer
from nas.study.settings import Settings
from nas.study.workbench import Workbench, patience

_WORTH_CONTINUING = 1.1  # times the images seen so far
_TELLING_IMAGES = 1000  # a shorter training's time is mostly set-up and validation


@dataclass
class Funnel:
    context: SearchContext
    plan: Plan
    throughput: Throughput
    bench: Workbench
    settings: Settings
    opening: Proposal | None  # to try before any other

    @cached_property
    def _standings(self) -> Standings:
        return Standings(self.plan.tiers, self.context.metrics[0], self.settings.budget)

    @property
    def _trains_trials(self) -> bool:
        return self.plan.evaluator != PROXY.name

    def run(self) -> None:
        record = self.bench.record
        if record.facts().get("finalists") is None:
            self._run_trials()
            self._run_promotions()
            record.set_fact("finalists", self._final_tiers())
        self._run_finalists()

    def _wait_for_worker(self) -> None:
        self.bench.wait_for_worker(self.plan.finalists_until)

    def _run_queued(self) -> None:
        self.bench.run_queued(self.plan.finalists_until)

    def _entries(self) -> list[Entry]:
        """The candidates in the race. The design is one only if it opened it."""
        record = self.bench.record
        design = record.candidate(record.facts()["design"]["id"])
        has_trial = any(one.phase == TRIAL for one in design.evaluations)
        left_out = None if (has_trial if self._trains_trials else self.opening) else design
        return [self._standings.entry(one) for one in record.candidates() if one is not left_out]

    def _run_trials(self) -> None:
        bench, plan = self.bench, self.plan
        proposer, exhausted = (
            Proposer(self.context, plan, self.throughput, self.settings.sampler),
            0,
        )
        if self.opening and not self._entries() and (found := proposer.confirm(self.opening)):
            self._enter(found)
        while exhausted < len(plan.tiers):
            self._wait_for_worker()
            entries = self._entries()
            # Until each tier has been tried, and something has worked, trials go on overtime.
            is_ready = any(not isnan(one.standing) for one in entries)
            is_ready &= self._trains_trials or len(entries) >= len(plan.tiers)
            until = plan.trials_until if is_ready else plan.finalists_until
            if len(entries) >= plan.most_trials or (entries and bench.clock.elapsed > until):
                break
            bench.progress.status("Screening proposals", bench.clock.left)
            tried = {one.candidate.fingerprint for one in entries}
            tier = (len(entries) + exhausted) % len(plan.tiers)
            if found := proposer.propose(tier, [one.outcome for one in entries], tried):
                self._enter(found)
            exhausted = 0 if len(self._entries()) > len(entries) else exhausted + 1
        self._run_queued()

    def _enter(self, found: Confirmed) -> None:
        (proposal, scores, measurement), record = found, self.bench.record
        with record.transaction():
            chosen = record.add_candidate(proposal.network, proposal.costs, proposal.used, scores)
            record.set_measurement(chosen, measurement)
            if self._trains_trials:
                self._queue(
                    chosen,
                    TRIAL,
                    self.plan.trial_images,
                    self.throughput.per_image(proposal.network),
                )

    def _queue(self, candidate: int, phase: str, images: int, per_image: float) -> None:
        self.bench.queue(candidate, phase, images, patience(images * per_image))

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
                each = [
                    images * throughput + self.throughput.validation(throughput)
                    for throughput in paces
                ]
                seconds = max([sum(each) / bench.slots, *each])
                # All or none: one that trained on alone would lead without having been compared.
                if bench.clock.elapsed + 0.7 * seconds < until:
                    with bench.record.transaction():
                        for candidate, throughput in zip(chosen, paces, strict=True):
                            self._queue(candidate.id, PROMOTION, images, throughput)
                    self._wait_for_worker()
            self._run_queued()

    def _final_tiers(self) -> list[int]:
        """The finalists' tiers, in their order. Workers to spare train runners-up."""
        tiers, slots = range(len(self.plan.tiers)), self.bench.slots
        if slots == 1:  # the largest then gets whatever time the others leave
            return list(reversed(tiers))
        return list(islice(cycle(tiers), max(slots, len(tiers))))

    def _run_finalists(self) -> None:
        """Each waiting tier's leader trains on. One that fails gives way to the next."""
        record = self.bench.record
        begun = {one.candidate: self._tier_of(one.candidate) for one in record.unfinished()}
        while record.facts()["finalists"] or begun:
            if record.facts()["finalists"]:
                self._wait_for_worker()
            else:
                self._run_queued()
            entries, waiting = self._entries(), record.facts()["finalists"]
            failed = {one.candidate.id for one in entries if isnan(one.standing)} & begun.keys()
            waiting = [*(begun.pop(one) for one in failed), *waiting]
            fields = {
                tier: (
                    one.candidate for one in leading(entries, tier) if one.candidate.id not in begun
                )
                for tier in waiting
            }
            leaders = [(tier, one) for tier in waiting if (one := next(fields[tier], None))]
            with record.transaction():
                record.set_fact("finalists", [tier for tier, _ in leaders[1:]])
                if leaders:
                    begun[leaders[0][1].id] = leaders[0][0]
                    self._queue_finalist(leaders)
            if not leaders and not record.unfinished():
                return

    def _tier_of(self, candidate: int) -> int:
        return self._standings.entry(self.bench.record.candidate(candidate)).outcome.tier

    def _queue_finalist(self, waiting: list[tuple[int, Candidate]]) -> None:
        bench, (tier, finalist) = self.bench, waiting[0]
        weights = [self._per_image(one) for _, one in waiting]
        throughput, tiers = weights[0], [at for at, _ in waiting]
        if bench.slots == 1 or 0 in tiers:
            weights[tiers.index(min(tiers))] *= EVALUATORS[self.plan.evaluator].emphasis
        fraction = weights[0] / sum(weights) if len(waiting) > bench.dispatcher.runner.free else 1
        seconds = bench.share(self.plan.finalists_until, fraction) - self.throughput.validation(
            throughput
        )
        images = MAX_EPOCHS * self.throughput.train_images
        seen = max((done.images or 0 for done in finalist.finished), default=0)
        reached = min(images, (1 - DECAY) * seen + seconds / throughput)
        is_last_hope = len(waiting) == 1 and not any(
            one.result for one in bench.record.candidates()
        )
        if reached > _WORTH_CONTINUING * seen or is_last_hope:
            bench.queue(finalist.id, FINAL, images, seconds)
        elif tier == 0 and images > _WORTH_CONTINUING * seen:
            bench.progress.note(
                f"Too little time is left for #{finalist.id} to get further than it has. "
                "About twice the --time would improve it."
            )

    def _per_image(self, candidate: Candidate) -> float:
        """Seconds, as measured in its trial if that was long enough to tell."""
        trial = candidate.trial
        if trial and trial.seconds and (trial.images or 0) >= _TELLING_IMAGES:
            return trial.seconds / (trial.images or 1)
        return self.throughput.per_image(candidate.network)
