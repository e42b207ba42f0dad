"""One source's trials, promotions and finalists. Each decision follows from the record."""

from dataclasses import replace
from functools import partial
from itertools import count
from math import isfinite, isnan

from evaluators.training.trainer import DECAY
from nas.execution.executor import Executor
from nas.execution.halving import HALVING, Entry, entry_of, promoted
from nas.runs.candidate import FAILED, FINAL, INHERITED, PROMOTION, RUNNING, TRIAL, Candidate
from nas.runs.state import Finalist, Lane, Schedule
from nas.sources.base import CandidateSource, NewCandidate, Window, seconds_per_image

# These were chosen by hand.
_WORTH_CONTINUING = 1.1  # times the images that a candidate has seen
_PROMOTION_OPTIMISM = 0.7  # A rung starts if this share of its expected time is left for it.
# A trial may take this much longer than predicted, so that only a very busy machine cuts it short.
_TIMEOUT_FACTOR, _TIMEOUT_SECONDS = 4, 5.0


class Scheduler:
    def __init__(self, executor: Executor, source: CandidateSource, lane: Lane) -> None:
        self._executor, self._source, self._lane = executor, source, lane
        self._run, self._record = executor.run, executor.run.record
        self._known: dict[int, Entry] = {}

    @property
    def _schedule(self) -> Schedule:
        assert self._lane.schedule
        return self._lane.schedule

    def run(self) -> None:
        lane, source, executor = self._lane, self._source, self._executor
        if lane.finished:
            return
        if lane.schedule is None:
            self._record.save_state()
            source.prepare(executor, self._window())
            lane.schedule = source.plan(executor, self._window())
            self._record.save_state()
            self._run.clock.save()
        if lane.finalists is None:
            self._run_trials()
            self._run_promotions()
            is_wanted = lane.schedule.final_images > 0
            entries = self._entries()
            lane.finalists = source.finalists(executor, lane.schedule, entries) if is_wanted else []
            self._record.save_state()
        self._run_finalists(lane.finalists)
        lane.finished = True
        self._record.save_state()

    def _window(self) -> Window:
        run, lane, slots = self._run, self._lane, self._executor.pool.slots
        return Window(run.clock.elapsed, lane.end, run.length, slots, lane.is_heat)

    def _entries(self) -> list[Entry]:
        """Describing is slow, so an entry is kept for as long as its candidate is unchanged."""
        budget, entries = self._run.inputs.options.budget, []
        for candidate in self._record.candidates():
            if candidate.origin.source != self._source.name:
                continue
            entry = self._known.get(candidate.id)
            if entry is None or entry.candidate.scores != candidate.scores:
                entry = entry_of(candidate, self._source.describe(self._run, candidate), budget)
            elif entry.candidate is not candidate:
                entry = entry_of(candidate, entry.outcome, budget)
            self._known[candidate.id] = entry
            entries.append(entry)
        return entries

    def _start_queued(self) -> None:
        """Starts what is queued or was interrupted, until a worker is free for more.

        A finalist of an earlier plan waits, as the new plan may give it more time.
        """
        executor, schedule = self._executor, self._schedule
        places = [place.evaluation for place in self._lane.finalists or ()]
        for evaluation in self._record.unfinished():
            is_own = self._record.candidate(evaluation.candidate).origin.source == self._source.name
            is_due = evaluation.phase != FINAL or evaluation.id in places or self._all_started()
            if is_own and is_due:
                configure = partial(self._source.configure, executor)
                executor.start(evaluation, configure, schedule.deadline, schedule.scores_trials)
        executor.dispatcher.wait_for_worker()

    def _finish_queued(self) -> None:
        if self._record.unfinished():
            self._start_queued()
            self._executor.dispatcher.drain()

    def _run_trials(self) -> None:
        executor, schedule = self._executor, self._schedule
        for required in self._source.required(executor):
            self._enter(required)
            self._start_queued()
        while True:
            self._start_queued()
            entries = self._entries()
            # Until enough have been tried, and one has worked, trials go on overtime.
            has_worked = any(not isnan(entry.rank_score) for entry in entries)
            is_ready = has_worked and len(entries) >= schedule.min_trials
            until = schedule.trials_until if is_ready else schedule.deadline
            if len(entries) >= schedule.max_trials or (entries and self._run.clock.elapsed > until):
                break
            new = self._source.propose(executor, entries)
            if not (new and self._enter(new)):
                break
        self._finish_queued()

    def _enter(self, new: NewCandidate) -> bool:
        """Records a candidate and queues its trial. Returns False if it has been entered before."""
        record, images = self._record, self._schedule.trial_images
        known = record.find(new.network, new.origin.model)
        if known and known.origin.source:
            return False
        origin = replace(new.origin, source=self._source.name)
        with record.transaction():
            candidate = record.add_candidate(
                new.network, new.costs, new.choices, origin, new.scores, new.measurement
            )
            if new.has_floor:
                self._executor.queue(candidate.id, INHERITED, 0, 0)
            if images:
                self._queue_with_timeout(candidate, TRIAL, images)
            record.save_state()
        return True

    def _queue_with_timeout(self, candidate: Candidate, phase: str, images: int) -> None:
        predicted = images * seconds_per_image(self._executor.throughput, candidate)
        self._executor.queue(
            candidate.id, phase, images, _TIMEOUT_FACTOR * predicted + _TIMEOUT_SECONDS
        )

    def _run_promotions(self) -> None:
        """Runs successive halving, rung by rung, with the largest tier first."""
        schedule, clock, throughput = self._schedule, self._run.clock, self._executor.throughput
        until = clock.elapsed + schedule.time_to_promote(clock.elapsed)
        for rung in count(1):
            images = schedule.trial_images * HALVING**rung
            if not 0 < images <= schedule.max_promoted_images:
                return
            for tier in sorted({entry.outcome.tier for entry in self._entries()}):
                chosen = promoted(self._entries(), tier, rung)
                paces = [seconds_per_image(throughput, candidate) for candidate in chosen]
                each = [images * pace + throughput.validation(pace) for pace in paces]
                seconds = max([sum(each) / self._executor.pool.slots, *each])
                # It is all or none, since one that trained on alone would lead without a rival.
                if clock.elapsed + _PROMOTION_OPTIMISM * seconds < until:
                    with self._record.transaction():
                        for candidate in chosen:
                            self._queue_with_timeout(candidate, PROMOTION, images)
                    self._start_queued()
            self._finish_queued()

    def _run_finalists(self, places: list[Finalist]) -> None:
        """Fills the places in turn. One whose training fails is filled again, while it can be."""
        while True:
            if not self._waiting(places):
                self._finish_queued()
                if not self._waiting(places):
                    return
            self._start_queued()
            with self._record.transaction():
                self._fill(self._waiting(places), places)
                self._record.save_state()

    def _waiting(self, places: list[Finalist]) -> list[Finalist]:
        return [
            place
            for place in places
            if place.candidates
            and (not place.evaluation or self._record.evaluation(place.evaluation).state == FAILED)
        ]

    def _all_started(self) -> bool:
        return self._lane.finalists is not None and not self._waiting(self._lane.finalists)

    def _fill(self, waiting: list[Finalist], places: list[Finalist]) -> None:
        """Gives the first waiting place's share of the time to its best remaining candidate."""
        executor, schedule, place = self._executor, self._schedule, waiting[0]
        finalist = self._record.candidate(place.candidates[0])
        fraction = place.weight / sum(other.weight for other in waiting)
        fraction = fraction if len(waiting) > executor.pool.free else 1
        for other in places:
            other.candidates = [number for number in other.candidates if number != finalist.id]
        pace = seconds_per_image(executor.throughput, finalist)
        seconds = executor.share(schedule.deadline, fraction) - executor.throughput.validation(pace)
        if interrupted := [e for e in finalist.evaluations if e.state == RUNNING]:
            executor.reschedule(interrupted[0], schedule.final_images, max(0, seconds))
            place.evaluation = interrupted[0].id
            return
        # A longer training continues from the last one's checkpoint, taken before its decay.
        seen = max((done.images for done in finalist.finished), default=0)
        reached = min(schedule.final_images, (1 - DECAY) * seen + seconds / pace)
        needed = _WORTH_CONTINUING * seen if isfinite(seconds) else seen
        is_last_hope = len(waiting) == 1 and not any(c.result for c in self._record.candidates())
        if reached > needed or is_last_hope:
            place.evaluation = executor.queue(finalist.id, FINAL, schedule.final_images, seconds)
            return
        place.candidates = []
        if len(waiting) == 1 and schedule.final_images > needed:
            self._run.progress.note(
                f"Too little time is left for #{finalist.id} to train for longer than it has."
            )
