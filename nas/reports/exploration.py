"""An exploration in words and plain tables."""

from collections.abc import Sequence
from typing import Any

from nas.budgets.units import format_cost
from nas.exploration import ERROR, LATENCY, SCORE
from nas.exploration.exploration import Exploration
from nas.exploration.importance import MIN_SAMPLES
from nas.reports.tables import Table

_NAMES = {ERROR: "error", SCORE: "training-free score", LATENCY: "latency"}
_MIN_COMPARED = 8
_SLOW = 1.25
_MAX_BLOCKS = 3


def exploration_tables(found: Exploration) -> list[Table]:
    if found.samples.empty:
        return []
    shown = {ERROR: "{:.1%}", SCORE: "{:.2f}", LATENCY: "{:.3g} ms"}[found.outcome].format
    spaces = [
        [one.space, str(one.samples), shown(one.median), _span(one, shown), shown(one.best), ""]
        for one in found.spaces.itertuples()
    ]
    share = "{:.0%}".format
    effects = found.options.groupby(["space", "decision"]).effect
    spread = effects.max() - effects.min()
    decisions = [
        [
            f"{one.space}: {one.decision}",
            share(one.importance),
            _span(one, share),
            shown(spread[one.space, one.decision]),
            listed(one.best),
        ]
        for one in found.decisions.itertuples()
        if one.matters
    ]
    two = "{:.2f}".format
    scaling = [
        [f"{one.space}: {one.dimension}", two(one.exponent), _span(one, two), two(one.per_doubling)]
        for one in found.scaling.itertuples()
        if one.settled
    ]
    tables = [
        Table(
            f"The {_NAMES[found.outcome]} at matched cost",
            ["Space", "Networks", "Median", "95% interval", "Best", ""],
            spaces,
        ),
        Table(
            "Decisions that matter at equal cost",
            ["Decision", "Importance", "95% interval", "Best to worst", "Best options"],
            decisions,
        ),
        Table(
            "How the best shape grows with cost",
            ["Dimension", "Exponent", "95% interval", "For twice the cost"],
            scaling,
        ),
    ]
    return [one for one in tables if one.rows]


def listed(options: Sequence[Any]) -> str:
    words = [str(one).lower() if isinstance(one, bool) else str(one) for one in options]
    is_long = len(words) > 6 and not isinstance(options[0], str)
    return f"{len(words)} from {words[0]} to {words[-1]}" if is_long else ", ".join(words)


def _span(row: Any, shown: Any) -> str:
    return f"{shown(row.low)} to {shown(row.high)}"


def exploration_findings(found: Exploration) -> list[str]:
    if found.samples.empty:
        return ["No network has been judged yet."]
    costs, metric = found.samples.cost, found.results.minimize[0]
    findings = [
        f"{len(costs):,} networks of {format_cost(metric, costs.min())} to "
        f"{format_cost(metric, costs.max())}{' (predicted)' * ('cost' in found.predicted)} "
        f"were judged by {found.plan.judge}."
    ]
    first, *others = found.spaces.itertuples()
    weights = found.samples.groupby("space").weight
    effective = weights.sum() ** 2 / weights.agg(lambda one: (one**2).sum())
    if others and not (effective >= _MIN_COMPARED).all():
        findings.append("There are too few networks of matching cost to compare the spaces.")
    elif tied := [one.space for one in others if one.low <= first.high and first.low <= one.high]:
        findings.append(f"{first.space} leads, but cannot be told from {' or '.join(tied)}.")
    elif others:
        findings.append(f"{first.space} is the best space at this cost.")
    for space in found.spaces.itertuples():
        own = found.decisions[found.decisions.space == space.space]
        if space.samples < MIN_SAMPLES:
            findings.append(f"{space.space} has too few networks to judge its decisions by.")
        elif len(own) and not own.matters.any():
            findings.append(f"No decision of {space.space} stands out from the noise.")
        elif len(own):
            findings.append(
                f"In {space.space}, {own.decision.iloc[0]} matters most; {own.matters.sum()} of "
                f"its {len(own)} decisions had an effect beyond their cost."
            )
    if len(found.scaling) and not found.scaling.settled.any():
        findings.append(
            "How the best shape grows with cost is too uncertain: it takes more samples."
        )
    if slow := [*found.blocks[found.blocks.low > _SLOW].itertuples()][:_MAX_BLOCKS]:
        names = ", ".join(f"{one.block} ({one.slowness:.1f} times)" for one in slow)
        verb = "Predicted to be slower" if "blocks" in found.predicted else "Slower"
        findings.append(f"{verb} on the target than their MACs suggest: {names}.")
    return findings
