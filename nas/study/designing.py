"""Choosing the `at-budget` architecture without training anything."""

from math import inf
from random import Random
from time import monotonic
from typing import Any

from evaluators.hardware.measurement import Measurement
from nas.progress import Progress
from nas.runs.record import Record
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
from nas.samplers.random_choices import draw_styled, mutate
from search_spaces.errors import InputError
from search_spaces.spaces.space import Choices, TaskShape

_STEPS = 400  # changes tried on each design
_USUAL_SECONDS = 1.5  # for each design
_MISFIT_SLACK = 0.15  # designs this close to the best proportioned are ranked by score alone
_TIMED_TOGETHER = 4
_REFIT_SECONDS = 0.5
_LATENCY_MARGIN = 0.93  # for the noise of measurement


def design(
    context: SearchContext,
    record: Record,
    progress: Progress,
    count: int,
    seconds: float,
    repeatable: bool = False,
) -> None:
    """Refines up to `count` designs, and records the best as `at_budget`.

    To be `repeatable`, it leaves no choice to the clock, if the space builds quickly enough.
    """
    if repeatable := repeatable and context.affordable(_STEPS, seconds=12) == _STEPS:
        count, seconds = max(1, min(count, int(seconds / _USUAL_SECONDS))), inf
    record.set_hardware(**context.deployment.describe())
    began = monotonic()
    refine_until = began + 0.6 * seconds
    found: dict[str, tuple[float, Proposal]] = {}
    resolution = usual_resolution(context.space, context.budget)
    for number in range(count):
        progress.status(f"Designing for the whole budget: {number + 1} of {count}")
        strayed, proposal = _refined(context, resolution, number, refine_until)
        found[proposal.network.fingerprint] = strayed, proposal
        if monotonic() > refine_until:
            break
    least = min(strayed for strayed, _ in found.values())
    scored: list[Scored] = []
    for strayed, proposal in sorted(found.values(), key=lambda pair: pair[0]):
        if strayed > least + _MISFIT_SLACK or (scored and monotonic() > began + 0.85 * seconds):
            break
        progress.status(f"Scoring designs: {len(scored) + 1}")
        scored.append(Scored.of(proposal))
    scored.sort(key=lambda one: -one.scores.combined)
    progress.status("Timing the best designs")
    first, measurement, yardstick = _quick_enough(context, scored[: 1 if repeatable else None])
    rng = Random(f"{context.seed} design again")

    def refit(usage: Usage) -> Proposal:
        return _climbed(
            context, resolution, first.proposal.choices, usage, rng, monotonic() + _REFIT_SECONDS
        )[1]

    if not (found_again := confirmed(context, first.proposal, budget_usage(context.budget), refit)):
        raise InputError(
            f"even the smallest network was measured over {context.budget}, which is the budget "
            "less its margin. Raise the budget or, if the machine was busy, run again"
        )
    proposal, checked = found_again
    scores = (first if proposal is first.proposal else Scored.of(proposal)).scores
    with record.transaction():
        chosen = record.add_candidate(proposal.network, proposal.costs, proposal.used, scores)
        record.set_measurement(chosen, checked or measurement)
        record.set_fact("design", {"id": chosen, "refined": len(found), "scored": len(scored)})
        record.set_fact("reference", yardstick)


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
    """The design, changed step by step towards good proportions, and how far it stays from them."""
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
        if (strayed := proportion_penalty(other, resolution)) <= least:
            least, best = strayed, other
    return least, best


def _quick_enough(
    context: SearchContext, ranked: list[Scored]
) -> tuple[Scored, Measurement | None, dict[str, Any]]:
    """The first that is quicker than the reference of its size, or else the quickest."""
    largest = max((one.proposal for one in ranked), key=lambda one: one.costs.macs)
    task = TaskShape(largest.network.input, largest.network.classes)
    width = reference_width(task, largest.costs.macs)
    known, deployment = reference(task, width), context.deployment
    timed: list[tuple[float, Scored, Measurement | None, float]] = []
    for first in range(0, len(ranked), _TIMED_TOGETHER):
        group = ranked[first : first + _TIMED_TOGETHER]
        networks = [known, *(one.proposal.network for one in group)]
        found = deployment.measure(networks)
        allowed, *timings = (
            (one or deployment.costs(network)).latency_ms or 0
            for one, network in zip(found, networks, strict=True)
        )
        for one, measurement, ms in zip(group, found[1:], timings, strict=True):
            timed.append((max(ms / allowed, _LATENCY_MARGIN), one, measurement, allowed))
        if min(timings) <= _LATENCY_MARGIN * allowed:
            break
    _, chosen, measurement, allowed = min(timed, key=lambda row: row[0])
    yardstick = {
        "name": "MobileNetV2" if width == 1 else f"MobileNetV2 x{width:g}",
        "input": task.input,
        **deployment.costs(known).counted(),
        "latency_ms" if measurement else "predicted_latency_ms": allowed,
    }
    return chosen, measurement, yardstick
