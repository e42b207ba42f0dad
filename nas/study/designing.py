"""Choosing the `at-budget` architecture without training anything."""

from random import Random
from time import monotonic
from typing import Any

from evaluators.hardware.latency import measure_latency
from nas.runs.record import Record
from nas.sampling.drawing import draw_styled, mutate
from nas.sampling.fitting import Proposal, budget_usage, fit, propose
from nas.sampling.ground import Ground, Scored
from nas.sampling.proportions import (
    FULL_USAGE,
    misfit,
    reference,
    reference_width,
    usual_resolution,
)
from nas.study.progress import Progress
from search_spaces.graph.costs import costs
from search_spaces.spaces.space import Task

_STEPS = 400  # changes tried on each design
_MISFIT_SLACK = 0.15  # designs this close to the best proportioned are ranked by score alone
_TIMED_TOGETHER = 4
_LATENCY_MARGIN = 0.93  # for the noise of measurement


def design(ground: Ground, record: Record, progress: Progress, count: int, seconds: float) -> None:
    """Refines up to `count` designs, and records the best as `at_budget`."""
    began = monotonic()
    refine_until = began + 0.6 * seconds
    found: dict[str, tuple[float, Proposal]] = {}
    for number in range(count):
        progress.status(f"Designing for the whole budget: {number + 1} of {count}")
        strayed, proposal = _refined(ground, number, refine_until)
        found[proposal.network.fingerprint] = strayed, proposal
        if monotonic() > refine_until:
            break
    least = min(strayed for strayed, _ in found.values())
    scored: list[Scored] = []
    for strayed, proposal in sorted(found.values(), key=lambda pair: pair[0]):
        if strayed > least + _MISFIT_SLACK or (scored and monotonic() > began + 0.85 * seconds):
            break
        progress.status(f"Scoring designs: {len(scored) + 1}")
        scored.append(Scored(proposal, ground.score(proposal)))
    scored.sort(key=lambda one: -one.score)
    progress.status("Timing the best designs")
    (proposal, score), latency_ms, yardstick = _quick_enough(scored)
    with record.transaction():
        chosen = record.add_candidate(proposal.network, proposal.used, score)
        record.set_latency(chosen, latency_ms)
        record.set_fact("design", {"id": chosen, "refined": len(found), "scored": len(scored)})
        record.set_fact("reference", yardstick)


def _refined(ground: Ground, number: int, deadline: float) -> tuple[float, Proposal]:
    """A random design, changed step by step towards good proportions."""
    space, usage = ground.space, budget_usage(ground.budget)
    rng = Random(f"{ground.seed} design {number}")
    resolution = usual_resolution(space, ground.budget)
    drawn = draw_styled(space, -1 - number, rng) | {"resolution": resolution}
    best = fit(space, drawn, usage, ground.smallest.choices, rng)
    least = misfit(best, resolution)
    for _ in range(_STEPS):
        if least == 0 or monotonic() > deadline:
            break
        other = propose(space, mutate(space, best.choices, best.used, rng), usage)
        if other is None:
            continue
        if not FULL_USAGE <= other.usage <= 1:
            other = fit(space, other.choices, usage, ground.smallest.choices, rng)
        if (strayed := misfit(other, resolution)) <= least:
            least, best = strayed, other
    return least, best


def _quick_enough(ranked: list[Scored]) -> tuple[Scored, float, dict[str, Any]]:
    """The first that is quicker than the reference of its size, or else the quickest."""
    largest = max((one.proposal for one in ranked), key=lambda one: one.costs.macs)
    task = Task(largest.network.input, largest.network.classes)
    width = reference_width(task, largest.costs.macs)
    known = reference(task, width)
    timed: list[tuple[Scored, float, float]] = []
    for first in range(0, len(ranked), _TIMED_TOGETHER):
        group = ranked[first : first + _TIMED_TOGETHER]
        allowed, *timings = measure_latency([known, *(one.proposal.network for one in group)])
        timed += [(one, ms, allowed) for one, ms in zip(group, timings, strict=True)]
        if min(timings) <= _LATENCY_MARGIN * allowed:
            break
    chosen, latency_ms, allowed = min(timed, key=lambda row: max(row[1] / row[2], _LATENCY_MARGIN))
    yardstick = {
        "name": "MobileNetV2" if width == 1 else f"MobileNetV2 x{width:g}",
        "input": task.input,
        **costs(known)._asdict(),
        "latency_ms": allowed,
    }
    return chosen, latency_ms, yardstick
