"""How well a run's cheap estimates foretold what its longer trainings then showed."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from nas.runs.record import Candidate, Evaluation
from nas.runs.uncertainty import ties

_MAX_COMPARED = 300  # pairs grow with the square of it
_ALIKE = 1.3  # trainings are comparable if their images differ by less than this factor


class Agreement(NamedTuple):
    """Counts of pairs of networks that saw about as many images."""

    estimate: str  # "score", or "trial"
    agreed: int
    disagreed: int
    tied: int  # their accuracies are within the noise, or their estimates equal
    macs_agreed: int  # for comparison: the pairs in which the one with more MACs was better

    @property
    def decided(self) -> int:
        return self.agreed + self.disagreed


def agreements(candidates: Sequence[Candidate], val_images: int) -> list[Agreement]:
    """Of the training-free score with first trainings, and of trials with later ones."""
    trained = [one for one in candidates if one.finished][-_MAX_COMPARED:]
    scored = [(one, one.score, one.finished[0]) for one in trained if one.score is not None]
    continued = [
        (one, one.trial.merit or 0, later)
        for one in trained
        if one.trial
        for later in [done for done in one.finished if done.id > one.trial.id][:1]
    ]
    found = (_counted("score", scored, val_images), _counted("trial", continued, val_images))
    return [one for one in found if one.decided or one.tied]


def _counted(
    estimate: str, rows: Sequence[tuple[Candidate, float, Evaluation]], val_images: int
) -> Agreement:
    agreed = disagreed = tied = macs_agreed = 0
    rising = sorted(rows, key=lambda row: row[2].merit or 0)
    for (worse, low, below), (better, high, above) in combinations(rising, 2):
        fewer, more = sorted((below.images or 0, above.images or 0))
        if more > _ALIKE * fewer:
            continue
        if high == low or ties(below.merit or 0, above.merit or 0, val_images):
            tied += 1
            continue
        agreed += high > low
        disagreed += high < low
        macs_agreed += better.costs.macs > worse.costs.macs
    return Agreement(estimate, agreed, disagreed, tied, macs_agreed)
