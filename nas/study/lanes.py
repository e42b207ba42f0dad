"""Dividing a run's time among its sources."""

from collections.abc import Iterator, Sequence
from math import inf

from nas.execution.open_run import OpenRun
from nas.runs.results import Results
from nas.runs.state import HEAT_SHARE, Lane
from nas.sources.base import CandidateSource


def lanes(
    run: OpenRun, sources: Sequence[CandidateSource]
) -> Iterator[tuple[CandidateSource, Lane]]:
    """Yields each source with its turn, once the turn before has ended."""
    stored = run.state.lanes
    if run.inputs.options.has_heats:
        for source in sources:
            name = f"{source.name} heat"
            results = (c.result for c in run.record.candidates() if c.origin.source == source.name)
            if name in stored or not any(results):  # An extended run has had its heats.
                end = run.clock.elapsed + HEAT_SHARE * run.length.seconds
                yield source, stored.setdefault(name, Lane(end, is_heat=True))
        # Once the leader's turn has begun, later results do not change who has it.
        sources = [source for source in sources if source.name in stored] or [_leader(run, sources)]
    for done, source in enumerate(sources):
        yield source, stored.setdefault(source.name, next_lane(run, len(sources) - done))


def next_lane(run: OpenRun, sources_left: int) -> Lane:
    """The sources share the time equally. What one leaves unused goes to those after it."""
    if run.length.epochs:
        return Lane(inf)
    # Each has set time aside for testing its networks, which happens after all have trained.
    earlier = [(lane.end, lane.schedule) for lane in run.state.lanes.values() if not lane.is_heat]
    reserved = sum(max(0, end - schedule.deadline) for end, schedule in earlier if schedule)
    return Lane(run.clock.elapsed + (run.seconds_left - reserved) / sources_left)


def _leader(run: OpenRun, sources: Sequence[CandidateSource]) -> CandidateSource:
    """Returns the first source whose best network is within the noise of the best of all.

    Earlier sources start from trained weights, and so have more to gain from the time.
    """
    results = Results(run.folder.path)
    if results.best is None:
        return sources[0]
    best = results.result_of(results.best)
    level = {
        candidate.origin.source
        for candidate in filter(results.is_eligible, results.candidates)
        if candidate.result and results.is_tie(candidate.result, best)
    }
    return next(source for source in sources if source.name in level)
