"""Where each candidate stands among those of its size, and which of them train on."""

from collections.abc import Sequence
from math import ceil, isnan, nan
from typing import NamedTuple

from nas.budgets.budget import Budget
from nas.runs.candidate import FAILED, TRIAL, Candidate
from nas.samplers.history import Outcome

HALVING = 3  # One in this many is promoted, to this many times the images.

# These two were chosen by hand, on short CIFAR-10 searches.
_SCORE_POINTS = 2.0  # for each unit of training-free score; each longer training halves it
_RISE_WEIGHT = 0.3  # of what a network gained from its last promotion


class Entry(NamedTuple):
    candidate: Candidate
    outcome: Outcome  # what samplers are told of it
    rungs: int  # how many trials and promotions it has had
    rank_score: float  # NaN if it has failed, is over the budget, or is still on trial


def entry_of(candidate: Candidate, outcome: Outcome, budget: Budget) -> Entry:
    rungs = len(candidate.rungs)
    is_within = budget.usage(candidate.costs) <= 1
    now = _rank_score_at(rungs, candidate, outcome.prior) if is_within else nan
    outcome = outcome._replace(value=_rank_score_at(1, candidate, outcome.prior))
    # Without trials, having been a finalist is what sets a candidate apart.
    was_trained = any(done.images for done in candidate.finished)
    return Entry(candidate, outcome, rungs or int(was_trained), now)


def rank_score(results: Sequence[float], score: float) -> float:
    """Returns points, from the validation result at each rung and the training-free score.

    Short training favours fast learners. The score, which is blind to speed, offsets that at
    first. Later, a network that is still rising steeply is credited with some of its rise.
    """
    rise = results[-1] - results[-2] if len(results) > 1 else 0
    trust = _SCORE_POINTS * 0.5 ** (len(results) - 1)
    return 100 * (results[-1] + _RISE_WEIGHT * rise) + trust * score


def _rank_score_at(rung: int, candidate: Candidate, prior: float) -> float:
    if any(done.state == FAILED for done in candidate.evaluations):
        return nan
    if results := [done.val_score for done in candidate.rungs[:rung]]:
        return rank_score(results, candidate.score or 0)
    return nan if any(queued.phase == TRIAL for queued in candidate.evaluations) else prior


def leading(entries: Sequence[Entry], tier: int) -> list[Entry]:
    """Returns the tier's sound candidates, best first. Only those on one rung compare by result."""
    sound = [e for e in entries if e.outcome.tier == tier and not isnan(e.rank_score)]
    return sorted(sound, key=lambda entry: (-entry.rungs, -entry.rank_score, entry.candidate.id))


def promoted(entries: Sequence[Entry], tier: int, rung: int) -> list[Candidate]:
    """Returns those that are yet to go from `rung` to the next, rung 1 being the trial.

    Each tier has a race of its own, so that large networks do not crowd the cheap ones out.
    """
    reached = [entry for entry in leading(entries, tier) if entry.rungs >= rung]
    if len(reached) < HALVING:
        return []
    reached.sort(key=lambda entry: -_rank_score_at(rung, entry.candidate, entry.outcome.prior))
    kept = reached[: max(2, ceil(len(reached) / HALVING))]
    return [entry.candidate for entry in kept if entry.rungs == rung]
