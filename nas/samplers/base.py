"""A `Sampler` chooses among the candidates of a `Domain`: a search space, or a finite list."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from math import nan
from random import Random
from typing import Generic, NamedTuple, Protocol, TypeVar

from nas.samplers.budget_fitting import Proposal, Usage, fit
from nas.samplers.context import Scored, SearchContext
from nas.samplers.history import Outcome, graph_features
from nas.samplers.proportions import heuristic_prior
from nas.samplers.screening import most_promising, prior, scored_count, styled
from search_spaces.graph.network import Network
from search_spaces.spaces.random_choices import completed, mutate
from search_spaces.spaces.space import Choices, Option

T = TypeVar("T")

_MAX_MUTATIONS = 3  # of one parent; chosen by hand


class Offer(NamedTuple, Generic[T]):
    """An untried candidate, with what is known of it before its trial."""

    candidate: T
    outcome: Outcome
    seconds: float = 1.0  # that its trial would take; only the ratios matter


class Domain(Protocol[T]):
    """Where candidates come from. Every candidate that it gives is untried and within its limit."""

    decisions: Mapping[str, Sequence[Option]]
    metrics: Sequence[str]  # the costs to minimise
    tiers: int  # the size classes that share the history

    def sample(self, share: float, rng: Random) -> list[Offer[T]]:
        """Fills this share of a pool without regard to any result, most promising first."""

    def nearest(self, choices: Choices, rng: Random) -> T | None:
        """Returns the candidate that stands for these choices, or None if it has been tried."""

    def variations(self, parents: Sequence[Choices], share: float, rng: Random) -> list[Offer[T]]:
        """Fills this share of a pool with changed copies of the parents, if it can make any."""
        return []

    def shortlist_size(self, offered: int) -> int:
        """Returns how many candidates of a pool it can afford to pass to `scored`."""
        return 1

    def scored(self, offer: Offer[T]) -> Offer[T]:
        """Returns the offer with its outcome's `prior`, which is slow to compute."""
        return offer


class Sampler(Protocol):
    def choose(self, domain: Domain[T], history: Sequence[Outcome], rng: Random) -> T | None:
        """Returns the candidate to try next, or None if the domain has no untried one.

        It keeps nothing between calls, so a resumed run proposes what an unbroken one would.
        """


@dataclass
class ListDomain(Domain[int]):
    """A finite list of untried options, most promising first. A candidate is an index into it."""

    decisions: Mapping[str, Sequence[Option]]
    metrics: Sequence[str]
    options: Sequence[Outcome]
    tiers: int = 1

    def sample(self, share: float, rng: Random) -> list[Offer[int]]:
        return [Offer(index, option) for index, option in enumerate(self.options)]

    def nearest(self, choices: Choices, rng: Random) -> int | None:
        def disagreement(index: int) -> float:
            own = self.options[index].choices
            return sum(choices.get(name) != own[name] for name in own) / max(1, len(own))

        shuffled = rng.sample(range(len(self.options)), len(self.options))  # to break ties
        return min(shuffled, key=disagreement, default=None)


class Chosen(NamedTuple):
    proposal: Proposal
    scores: Sequence[float] = ()  # training-free; empty if the choice did not need them


@dataclass
class SpaceDomain(Domain[Chosen]):
    """The networks of a search space, each scaled onto the limit of one tier."""

    context: SearchContext
    usage: Usage  # of the tier's limit
    tier: int
    tiers: int
    tried: Collection[str]  # fingerprints
    pool_size: int
    seconds: Callable[[Network], float]

    def __post_init__(self) -> None:
        self.decisions = self.context.space.decisions
        self.metrics = self.context.metrics

    def sample(self, share: float, rng: Random) -> list[Offer[Chosen]]:
        draws = islice(styled(self.context, rng), max(1, round(share * self.pool_size)))
        proposals = most_promising(self.context, draws, self.usage, rng, self.tried)
        return [self._offer(Chosen(proposal)) for proposal in proposals]

    def nearest(self, choices: Choices, rng: Random) -> Chosen | None:
        context = self.context
        proposal = fit(context.space, choices, self.usage, context.smallest.choices, rng)
        return None if proposal.network.fingerprint in self.tried else Chosen(proposal)

    def variations(
        self, parents: Sequence[Choices], share: float, rng: Random
    ) -> list[Offer[Chosen]]:
        children = {}
        for parent in rng.choices(parents, k=round(share * self.pool_size)):
            choices = completed(self.context.space, parent, rng)
            for _ in range(rng.randint(1, _MAX_MUTATIONS)):
                choices = mutate(self.context.space, choices, parent, rng)
            if child := self.nearest(choices, rng):
                children[child.proposal.network.fingerprint] = child
        return [self._offer(child) for child in children.values()]

    def shortlist_size(self, offered: int) -> int:
        return scored_count(offered)

    def scored(self, offer: Offer[Chosen]) -> Offer[Chosen]:
        proposal, scores = Scored.of(offer.candidate.proposal)
        outcome = offer.outcome._replace(prior=prior(proposal.network, scores))
        return Offer(Chosen(proposal, scores), outcome, offer.seconds)

    def _offer(self, chosen: Chosen) -> Offer[Chosen]:
        _, used, network, costs, _ = chosen.proposal
        features = graph_features(network, costs)
        outcome = Outcome(used, costs, self.tier, features, heuristic_prior(network), nan, nan)
        return Offer(chosen, outcome, self.seconds(network))
