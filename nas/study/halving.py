"""Where each candidate stands among those of its size, and which of them train on."""

from collections.abc import Sequence
from math import ceil, isnan, log, nan
from typing import NamedTuple

from evaluators.scores.proxy import Scores
from nas.budgets.budget import Budget
from nas.runs.record import FAILED, TRIAL, Candidate
from nas.samplers.history import Outcome, graph_features
from nas.samplers.proportions import heuristic_prior
from nas.samplers.screening import prior
from nas.study.planning import HALVING, Tier

_SCORE_POINTS = 2.0  # for each unit of score, beside a first trial; each longer one halves it
_RISE_WEIGHT = 0.3  # of what a network gained from its last promotion
_USUAL_FILL = 0.75  # networks fall a little short of their tier's limit


class Entry(NamedTuple):
    candidate: Candidate
    outcome: Outcome
    rungs: int  # its trial and promotions
    standing: float


def standing(accuracies: Sequence[float], score: float) -> float:
    """In points, from the accuracy at each rung and the training-free score.

    Short training favours fast learners. The score, which is blind to speed, offsets that at
    first; later, a network that is still rising steeply is credited with some of its rise.
    """
    rise = accuracies[-1] - accuracies[-2:][0]
    trust = _SCORE_POINTS * 0.5 ** (len(accuracies) - 1)
    return 100 * (accuracies[-1] + _RISE_WEIGHT * rise) + trust * score


def _standing_at(rung: int, candidate: Candidate, prior: float) -> float:
    if any(done.state == FAILED for done in candidate.evaluations):
        return nan
    accuracies = [done.merit or 0 for done in candidate.rungs[:rung]]
    if accuracies:
        return standing(accuracies, candidate.score or 0)
    return nan if any(one.phase == TRIAL for one in candidate.evaluations) else prior


class Standings:
    def __init__(self, tiers: Sequence[Tier], metric: str, budget: Budget) -> None:
        self._tiers, self._metric, self._budget = tiers, metric, budget
        self._entries: dict[int, Entry] = {}

    def entry(self, candidate: Candidate) -> Entry:
        """The record gives the same object until the candidate changes."""
        known = self._entries.get(candidate.id)
        if known is None or known.candidate is not candidate:
            # Reading a network's graph is slow.
            is_read = known and known.candidate.scores == candidate.scores
            outcome = known.outcome if known and is_read else self._untried(candidate)
            known = self._entries[candidate.id] = self._placed(candidate, outcome)
        return known

    def _placed(self, candidate: Candidate, outcome: Outcome) -> Entry:
        rungs = len(candidate.rungs)
        first, now = (_standing_at(rung, candidate, outcome.prior) for rung in (1, rungs))
        now = now if self._budget.usage(candidate.costs) <= 1 else nan
        # Without trials, having been a finalist is what sets a candidate apart.
        rungs = rungs or min(1, len(candidate.finished))
        return Entry(candidate, outcome._replace(value=first), rungs, now)

    def _untried(self, candidate: Candidate) -> Outcome:
        network, costs = candidate.network, candidate.costs
        cost = getattr(costs, self._metric)
        tier = min(self._tiers, key=lambda tier: abs(log(_USUAL_FILL * tier.cost / cost)))
        return Outcome(
            candidate.choices,
            costs,
            self._tiers.index(tier),
            graph_features(network, costs),
            heuristic_prior(network),
            prior(network, Scores(*candidate.scores)) if candidate.scores else nan,
            nan,
        )


def leading(entries: Sequence[Entry], tier: int) -> list[Entry]:
    """The tier's sound candidates, best first. Only those on one rung are compared by accuracy."""
    sound = [one for one in entries if one.outcome.tier == tier and not isnan(one.standing)]
    return sorted(sound, key=lambda one: (-one.rungs, -one.standing, one.candidate.id))


def promoted(entries: Sequence[Entry], tier: int, rung: int) -> list[Candidate]:
    """Those that are yet to go from `rung` to the next, rung 1 being the trial.

    Each tier has a race of its own, so that large networks do not crowd the cheap ones out.
    """
    reached = [one for one in leading(entries, tier) if one.rungs >= rung]
    if len(reached) < HALVING:
        return []
    reached.sort(key=lambda one: -_standing_at(rung, one.candidate, one.outcome.prior))
    kept = reached[: max(2, ceil(len(reached) / HALVING))]
    return [one.candidate for one in kept if one.rungs == rung]
