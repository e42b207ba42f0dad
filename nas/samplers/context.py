"""What every step of a search needs to propose networks."""

from dataclasses import dataclass
from typing import NamedTuple

from evaluators.scores.proxy import Scores, training_free_scores
from nas.budgets.budget import Budget
from nas.samplers.budget_fitting import Proposal
from nas.targets.deployment import Deployment
from search_spaces.spaces.space import Space

_BUILDS_PER_FIT = 8  # roughly what `fit` takes to bisect a space's widths


class Scored(NamedTuple):
    proposal: Proposal
    scores: Scores

    @classmethod
    def of(cls, proposal: Proposal) -> "Scored":
        return cls(proposal, training_free_scores(proposal.network))


@dataclass(frozen=True)
class SearchContext:
    space: Space
    budget: Budget  # less its margins
    deployment: Deployment
    metrics: tuple[str, ...]  # the costs to minimise
    smallest: Proposal
    seed: int
    build_seconds: float  # of one network; foreign spaces take hundreds of times longer than ours

    def affordable(self, most: int, seconds: float) -> int:
        """Returns how many proposals, up to `most`, can be fitted to a limit in that time."""
        return min(most, max(2, round(seconds / (_BUILDS_PER_FIT * self.build_seconds))))
