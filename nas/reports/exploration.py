"""An exploration in words and plain tables, for the terminal and the dashboard."""

from collections.abc import Callable
from typing import Any

from evaluators.tasks import Metric
from nas.budgets.units import format_cost, format_options, format_quantity
from nas.exploration import LATENCY, SCORE
from nas.exploration.exploration import Exploration
from nas.exploration.importance import MIN_SAMPLES
from nas.reports.tables import Table

# These were chosen by hand.
_MIN_COMPARED = 8  # Each space needs so many networks of matching cost to be ranked.
_SLOW = 1.25  # A block is named if it is surely this many times slower than its MACs suggest.
_MAX_BLOCKS = 3


def outcome_metric(exploration: Exploration) -> Metric:
    """Returns what the samples were judged by, as a metric with a label and a direction."""
    if exploration.outcome == SCORE:
        return Metric(SCORE, "training-free score", higher_is_better=True, is_share=False)
    if exploration.outcome == LATENCY:
        return Metric(LATENCY, "latency (ms)", higher_is_better=False, is_share=False)
    is_share = exploration.results.objective.is_share
    return Metric(exploration.outcome, "error", higher_is_better=False, is_share=is_share)


def exploration_tables(exploration: Exploration) -> list[Table]:
    if exploration.samples.empty:
        return []
    tables = [make(exploration) for make in (space_table, decision_table, scaling_table)]
    return [table for table in tables if table.rows]


def space_table(exploration: Exploration) -> Table:
    metric = outcome_metric(exploration)
    show = metric.format
    rows = [
        [row.space, str(row.samples), show(row.median), _interval(row, show), show(row.best), ""]
        for row in exploration.spaces.itertuples()
    ]
    header = ["Space", "Networks", "Median", "95% interval", "Best", ""]
    return Table(f"The {metric.label} at matched cost", header, rows)


def decision_table(exploration: Exploration) -> Table:
    effects = exploration.options.groupby(["space", "decision"]).effect
    spread = effects.max() - effects.min()
    rows = [
        [
            f"{row.space}: {row.decision}",
            f"{row.importance:.0%}",
            _interval(row, "{:.0%}".format),
            outcome_metric(exploration).format(spread[row.space, row.decision]),
            format_options(row.best),
        ]
        for row in exploration.decisions.itertuples()
        if row.matters
    ]
    header = ["Decision", "Importance", "95% interval", "Best to worst", "Best options"]
    return Table("Decisions that matter at equal cost", header, rows)


def option_table(exploration: Exploration, space: str) -> Table:
    """Lists the options of the space's decisions that matter, each against the average network."""
    metric, decisions = outcome_metric(exploration), exploration.decisions
    important = set(decisions.decision[decisions.matters & (decisions.space == space)])
    unit = " (points)" if metric.is_share else ""

    def show(change: float) -> str:
        return f"{100 * change:+.1f}" if metric.is_share else f"{change:+.2g}"

    rows = [
        [
            f"{row.decision}: {format_options(row.options)}",
            show(row.effect),
            _interval(row, show),
            "✓" if row.best else "",
        ]
        for row in exploration.options.itertuples()
        if row.space == space and row.decision in important
    ]
    header = ["Option", f"Change in {metric.label}{unit}", "95% interval", ""]
    return Table("Their options, at equal cost", header, rows)


def scaling_table(exploration: Exploration, space: str | None = None) -> Table:
    show = "{:.2f}".format
    rows = [
        [
            f"{row.space}: {row.dimension}",
            show(row.exponent),
            _interval(row, show),
            show(row.per_doubling),
        ]
        for row in exploration.scaling.itertuples()
        if row.settled and space in (None, row.space)
    ]
    header = ["Dimension", "Exponent", "95% interval", "For twice the cost"]
    return Table("How the best shape grows with cost", header, rows)


def _interval(row: Any, show: Callable[[float], str]) -> str:
    return f"{show(row.low)} to {show(row.high)}"


def shortfall(exploration: Exploration) -> str | None:
    """Says why a finished exploration judged fewer networks than it was meant to, if it did."""
    state, judged = exploration.results.state, exploration.samples.id.nunique()
    drawn = len(exploration.results.candidates)
    asked = ((state.length and state.length.trials) or 0) * len(exploration.plan.spaces)
    if not state.finished:
        return None
    if judged < drawn:
        return f"The time ran out with {judged:,} of {drawn:,} networks judged; give more --time."
    if len(exploration.samples) < asked:
        return (
            f"Only {len(exploration.samples):,} of {asked:,} networks were drawn: the time ran "
            "out, or a space has no more at this cost."
        )
    return None


def exploration_findings(exploration: Exploration) -> list[str]:
    if exploration.samples.empty:
        return ["No network has been judged yet."]
    costs, metric = exploration.samples.cost, exploration.results.minimize[0]
    span = f"{format_cost(metric, costs.min())} to {format_cost(metric, costs.max())}"
    if "cost" in exploration.predicted:
        span += " (predicted)"
    networks, verb = format_quantity(len(costs), "network"), "was" if len(costs) == 1 else "were"
    findings = [
        f"{networks} of {span} {verb} judged by {exploration.plan.judge}.",
        shortfall(exploration),
        _leader(exploration),
        *(_decisions(exploration, row) for row in exploration.spaces.itertuples()),
    ]
    if len(exploration.scaling) and not exploration.scaling.settled.any():
        findings.append(
            "How the best shape grows with cost is too uncertain: it takes more samples."
        )
    slow = exploration.blocks[exploration.blocks.low > _SLOW].head(_MAX_BLOCKS)
    if names := ", ".join(f"{row.block} ({row.slowness:.1f} times)" for row in slow.itertuples()):
        verb = "Predicted to be slower" if "blocks" in exploration.predicted else "Slower"
        findings.append(f"{verb} on the target than their MACs suggest: {names}.")
    return [finding for finding in findings if finding]


def _leader(exploration: Exploration) -> str | None:
    first, *others = exploration.spaces.itertuples()
    if not others:
        return None
    # This is Kish's effective sample size.
    weights = exploration.samples.groupby("space").weight
    effective = weights.sum() ** 2 / weights.agg(lambda values: (values**2).sum())
    if not (effective >= _MIN_COMPARED).all():
        return "There are too few networks of matching cost to compare the spaces."
    if tied := [row.space for row in others if row.low <= first.high and first.low <= row.high]:
        return f"{first.space} leads, but cannot be told from {' or '.join(tied)}."
    return f"{first.space} is the best space at this cost."


def _decisions(exploration: Exploration, standing: Any) -> str | None:
    space = standing.space
    decisions = exploration.decisions[exploration.decisions.space == space]
    if standing.samples < MIN_SAMPLES:
        return f"{space} has too few networks to judge its decisions by."
    if decisions.empty:
        return None
    if not decisions.matters.any():
        return f"No decision of {space} stands out from the noise."
    return (
        f"In {space}, {decisions.decision.iloc[0]} matters most; {decisions.matters.sum()} of "
        f"its {format_quantity(len(decisions), 'decision')} had an effect beyond their cost."
    )
