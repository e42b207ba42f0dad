"""From many proposals to the one worth training: first by the graph alone, then by score."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, count, islice
from math import log
from random import Random

from evaluators.scores.proxy import Scores
from nas.samplers.budget_fitting import Proposal, Usage, fit
from nas.samplers.context import Scored, SearchContext
from nas.samplers.proportions import heuristic_prior
from search_spaces.graph.costs import activations
from search_spaces.graph.network import Network
from search_spaces.spaces.random_choices import draw, draw_styled
from search_spaces.spaces.space import Choices

# The weights of `prior` are from a fit to 59 short trainings on CIFAR-10, which were not kept.
# studies/fit_prior.py fits them again. The other constants were chosen by hand.
PRIOR_WEIGHTS = {"capacity": 4.5, "flow": 3.0, "trainability": 2.0, "activations": -5.0}
HEURISTIC_WEIGHT = 0.7
_SCORED_SHARE = 0.33
_FRESH_DRAWS = 32  # tried when everything proposed has been trained already


def prior(network: Network, scores: Scores) -> float:
    """Guesses, in points of accuracy, how networks compare after equal training time.

    Activations take most of that time, so what counts is the capacity got from each.
    `heuristic_prior` holds the guess to sound proportions. Users never see it.
    """
    terms = scores._asdict() | {"activations": log(1 + activations(network))}
    fitted: float = sum(weight * terms[name] for name, weight in PRIOR_WEIGHTS.items())
    return fitted + HEURISTIC_WEIGHT * heuristic_prior(network)


def styled(context: SearchContext, rng: Random) -> Iterator[Choices]:
    """Yields endless draws, in each of the space's styles by turns."""
    for number in count():
        yield draw_styled(context.space, number, rng)


def most_promising(
    context: SearchContext,
    pool: Iterable[Choices],
    usage: Usage,
    rng: Random,
    tried: Collection[str] = (),
) -> list[Proposal]:
    """Returns the pool's distinct untried networks, fitted to the limit, best first."""
    fresh = (draw(context.space, rng) for _ in range(context.affordable(_FRESH_DRAWS, seconds=1)))
    untried: dict[str, Proposal] = {}
    for source in (pool, chain(fresh, [context.smallest.choices])):
        for choices in source:
            proposal = fit(context.space, choices, usage, context.smallest.choices, rng)
            if proposal.network.fingerprint not in tried:
                untried[proposal.network.fingerprint] = proposal
        if untried:
            break
    return sorted(untried.values(), key=lambda proposal: -heuristic_prior(proposal.network))


def scored_count(proposals: int) -> int:
    """Returns how many of these proposals get a training-free score."""
    return max(1, round(proposals * _SCORED_SHARE))


def best_scored(ranked: list[Proposal]) -> Scored:
    """Returns the best by `prior` among the first few proposals."""
    shortlist = map(Scored.of, islice(ranked, scored_count(len(ranked))))
    return max(shortlist, key=lambda scored: prior(scored.proposal.network, scored.scores))
