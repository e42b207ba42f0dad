"""What every step of a search needs to propose and score networks."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from evaluators.data.dataset import resize
from evaluators.scores.nwot import nwot
from nas.budgets.budget import Budget
from nas.sampling.fitting import Proposal
from nas.targets.deployment import Deployment
from search_spaces.spaces.space import Space

_BUILDS_PER_FIT = 8


class Scored(NamedTuple):
    proposal: Proposal
    score: float


@dataclass(frozen=True)
class Ground:
    space: Space
    budget: Budget  # less its margins
    deployment: Deployment
    metrics: tuple[str, ...]  # the costs to minimise
    smallest: Proposal
    images: Tensor  # the batch that training-free scores see
    seed: int
    build_seconds: float  # of one network; foreign spaces take hundreds of times longer than ours

    def affordable(self, most: int, seconds: float) -> int:
        """How many proposals, up to `most`, can be fitted to a limit in about that time."""
        return min(most, max(2, round(seconds / (_BUILDS_PER_FIT * self.build_seconds))))

    def score(self, proposal: Proposal) -> float:
        network = proposal.network
        return nwot(network, resize(self.images, network.input[1:]), self.seed)
