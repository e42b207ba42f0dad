"""Choosing the `at-budget` architecture without training anything."""

from math import inf
from random import Random
from time import monotonic
from typing import Any

from evaluators.hardware.measurement import Measurement
from nas.execution.inputs import Inputs
from nas.execution.open_run import OpenRun
from nas.runs.candidate import Origin
from nas.runs.state import Design, Length
from nas.samplers.budget_fitting import Proposal, Usage, budget_usage, fit, propose
from nas.samplers.confirmation import confirmed
from nas.samplers.context import Scored, SearchContext
from nas.samplers.proportions import (
    FULL_USAGE,
    proportion_penalty,
    reference,
    reference_width,
    usual_resolution,
)
from search_spaces.errors import InputError
from search_spaces.spaces.random_choices import draw_styled, mutate
from search_spaces.spaces.space import Choices, TaskShape

# These were chosen by hand, to give a good ImageNet-scale design in about a minute.
_MAX_SECONDS, _MAX_DESIGNS = 80.0, 48
_SHARE = 0.02  # of the time of a search with data
_STEPS = 400  # changes tried on each design
_USUAL_SECONDS = 1.5  # for each design
_PENALTY_SLACK = 0.15  # Designs this close to the best proportioned are ranked by score alone.
_TIMED_TOGETHER = 4
_REFIT_SECONDS = 0.5
_LATENCY_MARGIN = 0.93  # for the noise of measurement


def design_effort(inputs: Inputs, length: Length, elapsed: float) -> tuple[int, float]:
    """Returns the most designs to refine, and the seconds for that."""
    if inputs.dataset:
        return _MAX_DESIGNS, min(_MAX_SECONDS, _SHARE * length.seconds)
    return length.trials or _MAX_DESIGNS, min(_MAX_SECONDS, 0.9 * length.seconds - elapsed)


def design(context: SearchContext, run: OpenRun) -> None:
    """Refines several designs, and records the best as `at-budget`."""
    record, progress = run.record, run.progress
    count, seconds = design_effort(run.inputs, run.length, run.clock.elapsed)
    # A search of so many trials is to be repeatable, so it leaves no choice to the clock.
    builds_quickly = context.affordable(_STEPS, seconds=12) == _STEPS
    repeatable = bool(run.inputs.dataset and run.length.trials and builds_quickly)
    if repeatable:
        count, seconds = max(1, min(count, int(seconds / _USUAL_SECONDS))), inf
    began = monotonic()
    refine_until = began + 0.6 * seconds
    refined: dict[str, tuple[float, Proposal]] = {}
    resolution = usual_resolution(context.space, context.budget)
    for number in range(count):
        progress.status(f"Designing for the whole budget: {number + 1} of {count}")
        penalty, proposal = _refined(context, resolution, number, refine_until)
        refined[proposal.network.fingerprint] = penalty, proposal
        if monotonic() > refine_until:
            break
    least = min(penalty for penalty, _ in refined.values())
    scored: list[Scored] = []
    for penalty, proposal in sorted(refined.values(), key=lambda pair: pair[0]):
        if penalty > least + _PENALTY_SLACK or (scored and monotonic() > began + 0.85 * seconds):
            break
        progress.status(f"Scoring designs: {len(scored) + 1}")
        scored.append(Scored.of(proposal))
    scored.sort(key=lambda design: -design.scores.combined)
    progress.status("Timing the best designs")
    first, measurement, reference_costs = _quick_enough(
        context, scored[: 1 if repeatable else None]
    )
    rng = Random(f"{context.seed} design again")

    def refit(usage: Usage) -> Proposal:
        return _climbed(
            context, resolution, first.proposal.choices, usage, rng, monotonic() + _REFIT_SECONDS
        )[1]

    if not (
        checked_design := confirmed(context, first.proposal, budget_usage(context.budget), refit)
    ):
        raise InputError(
            f"even the smallest network was measured over {context.budget}, which is the budget "
            "less its margin. Raise the budget or, if the machine was busy, run again"
        )
    proposal, checked = checked_design
    scores = (first if proposal is first.proposal else Scored.of(proposal)).scores
    with record.transaction():
        candidate = record.add_candidate(
            proposal.network,
            proposal.costs,
            proposal.used,
            Origin(),
            scores,
            checked or measurement,
        )
        record.state.design = Design(candidate.id, reference_costs)
        record.save_state()


def _refined(
    context: SearchContext, resolution: int, number: int, deadline: float
) -> tuple[float, Proposal]:
    rng = Random(f"{context.seed} design {number}")
    drawn = draw_styled(context.space, -1 - number, rng) | {"resolution": resolution}
    return _climbed(context, resolution, drawn, budget_usage(context.budget), rng, deadline)


def _climbed(
    context: SearchContext,
    resolution: int,
    choices: Choices,
    usage: Usage,
    rng: Random,
    deadline: float,
) -> tuple[float, Proposal]:
    """Changes a design step by step towards good proportions. Returns its penalty, and it."""
    space = context.space
    best = fit(space, choices, usage, context.smallest.choices, rng)
    least = proportion_penalty(best, resolution)
    for _ in range(_STEPS):
        if least == 0 or monotonic() > deadline:
            break
        other = propose(space, mutate(space, best.choices, best.used, rng), usage)
        if other is None:
            continue
        if not FULL_USAGE <= other.usage <= 1:
            other = fit(space, other.choices, usage, context.smallest.choices, rng)
        if (penalty := proportion_penalty(other, resolution)) <= least:
            least, best = penalty, other
    return least, best


def _quick_enough(
    context: SearchContext, ranked: list[Scored]
) -> tuple[Scored, Measurement | None, dict[str, Any]]:
    """Picks the first that is quicker than the MobileNetV2 of its size, or else the quickest."""
    largest = max((design.proposal for design in ranked), key=lambda design: design.costs.macs)
    task = TaskShape(largest.network.input, largest.network.classes)
    width = reference_width(task, largest.costs.macs)
    known, deployment = reference(task, width), context.deployment
    timed: list[tuple[float, Scored, Measurement | None, float]] = []
    for first in range(0, len(ranked), _TIMED_TOGETHER):
        group = ranked[first : first + _TIMED_TOGETHER]
        networks = [known, *(design.proposal.network for design in group)]
        measurements = deployment.measure(networks)
        allowed, *timings = (
            (measured or deployment.costs(network)).latency_ms or 0
            for measured, network in zip(measurements, networks, strict=True)
        )
        for design, measurement, ms in zip(group, measurements[1:], timings, strict=True):
            ratio = ms / allowed if allowed else 0  # A microcontroller may have no timings at all.
            timed.append((max(ratio, _LATENCY_MARGIN), design, measurement, allowed))
        if min(timings) <= _LATENCY_MARGIN * allowed:
            break
    _, chosen, measurement, allowed = min(timed, key=lambda row: row[0])
    reference_costs = {
        "name": "MobileNetV2" if width == 1 else f"MobileNetV2 x{width:g}",
        "input": list(task.input),
        **deployment.costs(known).counted(),
        "latency_ms" if measurement else "predicted_latency_ms": allowed or None,
    }
    return chosen, measurement, reference_costs
