"""A search space as a source of candidates."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import cycle, islice
from math import log, nan, sqrt
from random import Random
from typing import Any

from evaluators.runtimes import ConversionError
from evaluators.scores.proxy import Scores
from nas.budgets.units import format_duration
from nas.execution.executor import Executor
from nas.execution.halving import Entry, leading
from nas.execution.inputs import Inputs, Setup
from nas.execution.open_run import OpenRun
from nas.execution.throughput import MIN_SECONDS, Throughput
from nas.models.spaces import find_space, space_label
from nas.options.declaration import AUTO, SEARCH
from nas.runs.candidate import Candidate, Origin
from nas.runs.state import FULL_EPOCHS, EvaluatorChoice, Finalist, Schedule, SpacePlan
from nas.samplers import open_sampler
from nas.samplers.base import Chosen, SpaceDomain
from nas.samplers.budget_fitting import Proposal, Usage, budget_usage, built, fit
from nas.samplers.confirmation import confirmed
from nas.samplers.context import Scored, SearchContext
from nas.samplers.history import Outcome
from nas.samplers.proportions import heuristic_prior
from nas.samplers.screening import prior
from nas.sources.base import (
    CandidateSource,
    NewCandidate,
    Preview,
    SourceRequest,
    Window,
    seconds_per_image,
)
from nas.sources.space import supernet
from nas.sources.space.context import OpenSpace, open_space
from nas.sources.space.design import design, design_effort
from nas.sources.space.evaluators import EVALUATORS, PROXY, SUPERNET, TRAIN, choose_evaluator
from nas.sources.space.planner import describe_plan, largest_tier, make_plan, tier_usage
from search_spaces.graph.network import Network
from search_spaces.spaces.random_choices import completed
from search_spaces.spaces.space import TaskShape

_USUAL_FILL = 0.75  # Networks fall about this far short of their tier's limit.
_IN_HEAT = EvaluatorChoice(PROXY, "the space's first turn is too short for trials")


def request_space(setup: Setup) -> SourceRequest | None:
    options = setup.options
    if options.command != SEARCH or not options.space:
        return None
    make_space = find_space(options.space[0])

    @cache
    def opened(task: TaskShape) -> OpenSpace:
        return open_space(make_space(task).narrowed(options.decisions), setup, options.minimize)

    return SourceRequest(
        partial(SpaceSource, opened=opened), lambda task: opened(task).context.space.task.input
    )


class SpaceSource(CandidateSource):
    name = "space"

    def __init__(self, inputs: Inputs, opened: Callable[[TaskShape], OpenSpace]) -> None:
        super().__init__(inputs)
        self._whole, self._digest = opened(inputs.shape)
        self._sampler = open_sampler(inputs.options.sampler)
        self._family = cache(lambda choices: supernet.family_of(self._whole, dict(choices)))

    def title(self) -> str:
        return f"the {space_label(self.inputs.options.space[0])} space"

    def resume_key(self) -> dict[str, Any]:
        return {"space_digest": self._digest}

    def preview(self, throughput: Throughput | None, window: Window) -> Preview:
        count, seconds = design_effort(self.inputs, window.length, 0)
        if throughput is None:
            line = (
                f"Plan: refine up to {count} designs in at most {format_duration(seconds)}, score "
                "them without training, and time the best beside MobileNetV2."
            )
            return Preview([line])
        window = window._replace(start=window.start + seconds)
        evaluator = self._choose_evaluator(throughput, window)
        lines = [f"Evaluator: {evaluator.name}, because {evaluator.reason}."]
        if evaluator.name == SUPERNET:
            how = f"train a supernet for {format_duration(supernet.SHARE * window.seconds)}"
            if donor := supernet.find_reusable(self._whole, self._digest, throughput, window):
                how = f"reuse the supernet of {donor.path}"
            return Preview([*lines, f"Plan: {how}, rank its subnets, and train the best further."])
        plan, schedule = make_plan(self._whole, throughput, evaluator.name, window)
        lines += describe_plan(self._whole, throughput, evaluator.name, window, plan, schedule)
        return Preview(lines, {"evaluator": evaluator.name} | asdict(schedule) | asdict(plan))

    def survey(self, run: OpenRun) -> None:
        run.state.add_decisions(self._whole.space.decisions)
        if run.state.design is None:
            design(self._whole, run)

    def speedup(self, executor: Executor, window: Window, slots: int) -> float:
        return EVALUATORS[self._evaluator(executor, window)].speedup(slots)

    def prepare(self, executor: Executor, window: Window) -> None:
        if self._evaluator(executor, window) == SUPERNET:
            supernet.prepare(self._whole, self._digest, executor, window)

    def plan(self, executor: Executor, window: Window) -> Schedule:
        run, throughput = executor.run, executor.throughput
        context, evaluator = self._context(run), self._evaluator(executor, window)
        plan, schedule = make_plan(context, throughput, evaluator, window, run.state.space_plan)
        run.state.space_plan = plan
        assert run.state.design
        per_image = throughput.per_image(run.record.candidate(run.state.design.candidate).network)
        run.state.design.full_training_seconds = per_image * FULL_EPOCHS * throughput.train_images
        for line in describe_plan(context, throughput, evaluator, window, plan, schedule):
            run.progress.note(line)
        return schedule

    def required(self, executor: Executor) -> Iterator[NewCandidate]:
        """The first candidate is the whole supernet, or the design if it trains quickly enough."""
        run, context = executor.run, self._context(executor.run)
        if any(candidate.origin.source == self.name for candidate in run.record.candidates()):
            return
        usage = budget_usage(context.budget)
        if run.state.supernet:
            _, first = self._family(tuple(run.state.supernet.choices.items()))
            is_fit = first.usage <= 1
        else:
            assert run.state.design
            choices = run.record.candidate(run.state.design.candidate).choices
            first = built(context.space, completed(context.space, choices, Random(0)), usage)
            is_fit = executor.throughput.per_image(first.network) <= _plan(run).tiers[0].per_image
        if is_fit and (new := self._confirmed(run, Chosen(first), usage, Random(context.seed))):
            yield new

    def propose(self, executor: Executor, entries: Sequence[Entry]) -> NewCandidate | None:
        """The tiers take turns. One that has nothing new gives way to the next."""
        run, throughput = executor.run, executor.throughput
        context, plan = self._context(run), _plan(run)
        run.progress.status("Screening proposals", run.seconds_left)
        tried = {c.fingerprint for c in run.record.candidates() if c.origin.source}
        history = [entry.outcome for entry in entries]

        def seconds(network: Network) -> float:
            # A trial is also screened and validated, so it takes less than in proportion.
            return sqrt(throughput.per_image(network)) if _uses(run, TRAIN) else 1

        for skipped in range(len(plan.tiers)):
            tier = (len(entries) + skipped) % len(plan.tiers)
            rng = Random(f"{context.seed} trial {len(entries)} {tier}")
            usage = tier_usage(context, throughput, plan.tiers[tier])
            domain = SpaceDomain(
                context, usage, tier, len(plan.tiers), tried, plan.screened, seconds
            )
            chosen = self._sampler.choose(domain, history, rng)
            new = chosen and self._confirmed(run, chosen, usage, rng)
            if new and new.network.fingerprint not in tried:
                return new
        return None

    def describe(self, run: OpenRun, candidate: Candidate) -> Outcome:
        tiers, network = _plan(run).tiers, candidate.network
        cost = getattr(candidate.costs, self._whole.metrics[0])
        distances = [abs(log(_USUAL_FILL * tier.cost / cost)) for tier in tiers]
        outcome = super().describe(run, candidate)
        return outcome._replace(
            tier=distances.index(min(distances)),
            heuristic=heuristic_prior(network),
            prior=prior(network, Scores(*candidate.scores)) if candidate.scores else nan,
        )

    def finalists(
        self, executor: Executor, schedule: Schedule, entries: Sequence[Entry]
    ) -> list[Finalist]:
        """Each tier's leader sees equally many images, but the largest is emphasised.

        One worker starts with the smallest, so that the largest gets whatever time is left.
        Workers to spare train the runners-up.
        """
        state, slots = executor.run.state, executor.pool.slots
        ranked = [leading(entries, tier) for tier in range(len(_plan(executor.run).tiers))]
        ranked = [tier for tier in ranked if tier]
        finalists = [
            Finalist(
                [entry.candidate.id for entry in tier],
                seconds_per_image(executor.throughput, tier[0].candidate),
            )
            for tier in islice(cycle(ranked), max(slots, len(ranked)))
        ]
        if finalists and state.evaluator:
            finalists[0].weight *= EVALUATORS[state.evaluator.name].emphasis
        return finalists[::-1] if slots == 1 else finalists

    def _context(self, run: OpenRun) -> SearchContext:
        """With a supernet, only its subnets are searched."""
        if run.state.supernet is None:
            return self._whole
        return self._family(tuple(run.state.supernet.choices.items()))[0]

    def _evaluator(self, executor: Executor, window: Window) -> str:
        """It is chosen once, after any heat, so that all of a run's trials are comparable."""
        run = executor.run
        if run.state.evaluator == _IN_HEAT and not window.is_heat:
            run.state.evaluator = run.state.space_plan = None
        if run.state.evaluator is None:
            run.state.evaluator = choice = self._choose_evaluator(executor.throughput, window)
            run.record.save_state()
            if not window.is_heat:
                run.progress.note(f"Evaluator: {choice.name}, because {choice.reason}.")
        return run.state.evaluator.name

    def _choose_evaluator(self, throughput: Throughput, window: Window) -> EvaluatorChoice:
        if self.inputs.options.evaluator != AUTO:
            return EvaluatorChoice(self.inputs.options.evaluator, "it was asked for")
        if window.is_heat:
            return _IN_HEAT
        seconds = max(window.seconds, MIN_SECONDS)
        _, epochs = largest_tier(self._whole, throughput, seconds)
        donor = supernet.find_reusable(self._whole, self._digest, throughput, window)
        if self.inputs.options.has_heats:  # The heat's networks would not be among its subnets.
            donor = None
        trained = donor.state.supernet.seconds if donor and donor.state.supernet else 0
        return choose_evaluator(epochs, window.length.trials, seconds, trained, window.slots)

    def _confirmed(
        self, run: OpenRun, chosen: Chosen, usage: Usage, rng: Random
    ) -> NewCandidate | None:
        """Measures a proposal where its cost is a prediction, and fits it again if that was off."""
        context, given = self._context(run), chosen.proposal

        def refit(corrected: Usage) -> Proposal:
            return fit(context.space, given.choices, corrected, context.smallest.choices, rng)

        try:
            proposal, measurement = confirmed(context, given, usage, refit) or (None, None)
        except ConversionError as error:
            run.progress.note(f"A proposal was passed over: {error}")
            return None
        if proposal is None:
            return None
        scores = chosen.scores if proposal is given else ()
        if not scores and _uses(run, PROXY):  # No worker will see it.
            scores = Scored.of(proposal).scores
        origin = Origin()
        if run.state.supernet:
            origin = replace(origin, weights=run.folder.supernet_file.name)
        return NewCandidate(
            proposal.network, proposal.costs, proposal.used, origin, scores, measurement
        )


def _plan(run: OpenRun) -> SpacePlan:
    assert run.state.space_plan
    return run.state.space_plan


def _uses(run: OpenRun, evaluator: str) -> bool:
    return bool(run.state.evaluator and run.state.evaluator.name == evaluator)
