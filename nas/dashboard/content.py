"""All that the page shows of its runs, but for the details of each network."""

from collections.abc import Iterator, Sequence

from nas.budgets.units import COUNTED, LATENCY, METRICS, format_duration, format_quantity
from nas.dashboard.charts import COLOURS, MAX_POINTS, Json, panel
from nas.dashboard.checks import check_panels, progress_panel
from nas.dashboard.figure import front_chart
from nas.dashboard.picks import answers, cards
from nas.dashboard.table import candidate_table
from nas.dashboard.view import MISSING, RunView
from nas.reports.summary import summarize
from nas.reports.tables import before_and_after
from nas.runs.activity import FINISHED, LIVE, STOPPED, UNKNOWN
from nas.runs.results import Results

_STATUS = {
    FINISHED: "✓ Finished",
    LIVE: "● Running",
    STOPPED: "■ Stopped before it finished. The command that started it resumes it.",
    UNKNOWN: "Unfinished",
    MISSING: "■ Its folder is gone or cannot be read. This is its last state.",
}


def page_content(views: Sequence[RunView], awaited: Sequence[str] = ()) -> Json:
    """`awaited` has the names of the folders in which no search has started yet."""
    summaries = [summarize(view.run, every_candidate=False) for view in views]
    candidates = [candidate for view in views for candidate in view.run.candidates]
    trained = sum(candidate.result is not None for candidate in candidates)
    names = ", ".join([*(view.name for view in views), *awaited])
    facts = [names, f"{format_quantity(len(candidates), 'candidate')}, {trained:,} trained"]
    title = format_quantity(len(views) + len(awaited), "run") if views else names
    if len(views) == 1 and not awaited:
        title = summaries[0].title
        facts.append(format_duration(views[0].run.elapsed or 0))
    # An exploration that trains nothing has no front.
    charted = [view for view in views if view.run.best or not view.exploration]
    costs = [view.run.minimize[0] for view in charted[:1]]
    costs += [c for c in METRICS if charted and any(getattr(each.costs, c) for each in candidates)]
    return {
        "names": names,
        "title": title,
        "subtitle": " · ".join(facts),
        "status": [
            *statuses(views),
            *(f"Waiting for a search to start in {name}." for name in awaited),
        ],
        "colours": COLOURS,
        "costs": {cost: _in_one_cost(charted, cost) for cost in METRICS if cost in costs},
        "first_cost": next(iter(costs), None),
        "first_network": next(_first_networks(views), None),
        "changes": [
            panel(view.titled(table.title), table=table)
            for view in views
            if view.run.best
            for table in before_and_after(view.run)
        ],
        "table": candidate_table(views),
        "checks": list(check_panels(views)),
        "explorations": list(_explorations(views)),
        "findings": [
            {
                "title": view.titled(summary.title) if view.is_overlaid else "",
                "lines": [] if view.exploration else summary.findings + _estimates(view.run),
                "code": summary.next_steps,
            }
            for view, summary in zip(views, summaries, strict=True)
        ],
    }


def statuses(views: Sequence[RunView]) -> list[str]:
    """Runs are named only if their states differ."""
    lines = []
    for view in views:
        lines.append(_STATUS[view.activity])
        if view.activity == FINISHED and view.exploration:
            from nas.reports.exploration import shortfall

            lines[-1] = shortfall(view.exploration) or lines[-1]
    if len(set(lines)) == 1:
        return lines[:1]
    return [view.titled(line) for view, line in zip(views, lines, strict=True)]


def _first_networks(views: Sequence[RunView]) -> Iterator[str]:
    for view in views:
        run = view.run
        if first := run.best or run.at_budget or next(iter(run.candidates), None):
            yield view.key(first)


def _explorations(views: Sequence[RunView]) -> Iterator[Json]:
    for view in views:
        if view.exploration:
            from nas.dashboard.exploration import exploration_content  # It is slow to import.

            yield exploration_content(view, view.exploration)


def _in_one_cost(views: Sequence[RunView], cost: str) -> Json:
    objective = views[0].run.objective
    direction = "" if objective.higher_is_better else " (lower is better)"
    has_candidates = any(view.run.candidates for view in views)
    return {
        "name": METRICS[cost].title,
        "title": f"{objective.label[0].upper()}{objective.label[1:]}{direction} against cost",
        "cards": [card for view in views for card in cards(view, cost)],
        "figure": front_chart(views, cost) if has_candidates else None,
        "note": " ".join(_front_notes(views, cost)) if has_candidates else "No candidates yet.",
        "answers": answers(views, cost),
        "progress": progress_panel(views, cost),
    }


def _front_notes(views: Sequence[RunView], cost: str) -> Iterator[str]:
    runs = [view.run for view in views]
    candidates = [candidate for run in runs for candidate in run.candidates]
    if not any(candidate.result for candidate in candidates):
        yield "Nothing has been trained."
    if missing := sum(not getattr(candidate.costs, cost) for candidate in candidates):
        yield f"This cost is unknown for {format_quantity(missing, 'candidate')}."
        if cost == LATENCY:
            yield "`nas profile RUN` times the best of those that were trained."
    if len(candidates) - missing > MAX_POINTS:
        yield "Points that would hide each other are drawn once."
    if len({run.settings.data_digest for run in runs} - {None}) > 1:
        yield "These runs have different data or splits, so their results are not comparable."
    if len({run.objective for run in runs}) > 1:
        yield "These runs are ranked by different metrics."
    if cost not in COUNTED and len({(str(run.target), run.state.hardware) for run in runs}) > 1:
        yield "These runs have different targets."
    yield "Click a point to see its network. Drag to zoom, and double-click to go back."


def _estimates(run: Results) -> list[str]:
    """Says how well the cheap estimates foretold the trained results."""
    first = "the supernet" if run.state.supernet else "training"
    words = {
        "score": ("The training-free score", first),
        "trial": ("The supernet" if run.state.supernet else "Trials", "longer training"),
    }
    findings = []
    for agreement in run.agreement if run.state.design else ():
        if not agreement.decided:
            continue
        estimate, training = words[agreement.estimate]
        findings.append(
            f"{estimate} ordered {agreement.agreed} of {format_quantity(agreement.decided, 'pair')}"
            f" of networks as {training} did (MACs alone: {agreement.macs_agreed}). Another "
            f"{format_quantity(agreement.tied, 'pair')} tied within the noise."
        )
    return findings
