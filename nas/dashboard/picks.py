"""The picks in one cost: the cards above the front, and the best network within each limit."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import inf

from nas.budgets.units import LATENCY, format_limit
from nas.dashboard.charts import Json
from nas.dashboard.view import RunView
from nas.reports.tables import cost_in_words
from nas.runs.candidate import Candidate


def cards(view: RunView, cost: str) -> Iterator[Json]:
    """A card leads with the validation result, because the picks are chosen by that."""
    run, objective = view.run, view.run.objective
    roles = {"best": run.best}
    if not (view.is_overlaid and run.best):
        roles |= {"cheapest tie": _cheapest_tie(view, cost), "at-budget": run.at_budget}
    for pick in dict.fromkeys(filter(None, [*roles.values(), *view.originals.values()])):
        result, names = pick.result, [role for role in roles if roles[role] is pick]
        known = [key for key in dict.fromkeys([cost, "macs", LATENCY]) if getattr(pick.costs, key)]
        lines = [" · ".join(cost_in_words(pick, key) for key in known)]
        if result and result.test:
            lines.insert(0, f"{objective.format(result.test[objective.name])} on test")
        yield {
            "key": view.key(pick),
            "title": " · ".join([view.label(pick), *names]),
            "result": f"{objective.format(view.value(result))} on validation"
            if result
            else view.training(pick),
            "lines": lines,
        }


def _cheapest_tie(view: RunView, cost: str) -> Candidate | None:
    """Returns the cheapest in this cost that validation cannot tell from `best`, if not `best`."""
    run, best = view.run, view.run.best
    ties = (c for c in view.fronts[cost] if best and run.is_tie(*map(run.result_of, (c, best))))
    tie = next(ties, None)
    return None if tie is best else tie


def answers(views: Sequence[RunView], cost: str) -> list[Json]:
    """Returns every network that is the best of its run within some limit, best first.

    The first one that fits a limit is then what `--pick` gives for that limit.
    """
    steps = [
        (view, next(equals), amount)
        for view in views
        for amount, equals in groupby(view.contenders[cost], lambda c: getattr(c.costs, cost))
    ]
    steps.sort(key=lambda step: -step[1].val_score)
    amounts = [amount for _, _, amount in steps]
    return [
        {
            "key": view.key(candidate),
            "run": view.number,
            "cost": amount,
            "limit": format_limit(cost, amount, min([inf, *(a for a in amounts if a > amount)])),
            "name": view.label(candidate),
            "text": _answer(view, candidate, cost),
        }
        for view, candidate, amount in steps
    ]


def _answer(view: RunView, candidate: Candidate, cost: str) -> str:
    objective, result = view.run.objective, view.run.result_of(candidate)
    low, high = map(objective.format, view.run.val_interval(result))
    return (
        f": {objective.format(view.value(result))} {objective.label} on validation ({low} to "
        f"{high}) at {cost_in_words(candidate, cost)}, after {view.epochs(result)}."
    )
