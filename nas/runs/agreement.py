"""How well a run's cheap estimates foretold what its longer trainings then showed."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

from nas.runs.candidate import Candidate, Evaluation

_MAX_COMPARED = 300  # The number of pairs grows with the square of this.
_ALIKE = 1.3  # Trainings are comparable if their images differ by less than this factor.

IsTie = Callable[[Evaluation, Evaluation], bool]  # It takes the worse result first.


class Agreement(NamedTuple):
    """Counts of pairs of networks that saw about as many images."""

    estimate: str  # "score", or "trial"
    agreed: int
    disagreed: int
    tied: int  # their results are within the noise, or their estimates are equal
    macs_agreed: int  # for comparison: the pairs in which the one with more MACs was better

    @property
    def decided(self) -> int:
        return self.agreed + self.disagreed


def agreements(candidates: Sequence[Candidate], is_tie: IsTie) -> list[Agreement]:
    """Compares the training-free score with first trainings, and trials with later ones."""
    trained = [candidate for candidate in candidates if candidate.finished][-_MAX_COMPARED:]
    scored = [(c, c.score, c.finished[0]) for c in trained if c.score is not None]
    continued = []
    for candidate in trained:
        if trial := candidate.trial:
            later = [done for done in candidate.finished if done.id > trial.id]
            continued += [(candidate, trial.val_score, done) for done in later[:1]]
    counts = (_count("score", scored, is_tie), _count("trial", continued, is_tie))
    return [agreement for agreement in counts if agreement.decided or agreement.tied]


def _count(
    estimate: str, rows: Sequence[tuple[Candidate, float, Evaluation]], is_tie: IsTie
) -> Agreement:
    agreed = disagreed = tied = macs_agreed = 0
    rising = sorted(rows, key=lambda row: row[2].val_score)
    for (worse, low, below), (better, high, above) in combinations(rising, 2):
        fewer, more = sorted((below.images, above.images))
        if more > _ALIKE * fewer:
            continue
        if high == low or is_tie(below, above):
            tied += 1
            continue
        agreed += high > low
        disagreed += high < low
        macs_agreed += better.costs.macs > worse.costs.macs
    return Agreement(estimate, agreed, disagreed, tied, macs_agreed)
