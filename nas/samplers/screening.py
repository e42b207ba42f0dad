"""From many proposals to the one worth training: first by the graph alone, then by score."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, count, islice
from math import log
from random import Random

from evaluators.scores.proxy import Scores
from nas.samplers.budget_fitting import Proposal, Usage, fit
from nas.samplers.context import Scored, SearchContext
from nas.samplers.proportions import heuristic_prior
from nas.samplers.random_choices import draw, draw_styled
from search_spaces.graph.costs import activations
from search_spaces.graph.network import Network
from search_spaces.spaces.space import Choices

_SCORED_SHARE = 0.33
_FRESH_DRAWS = 32  # tried when everything proposed has been trained already


def prior(network: Network, scores: Scores) -> float:
    """A guess, in points of accuracy, at how networks compare after equal training time.

    Activations take most of that time, so what counts is the capacity got from each. The weights
    come from a fit to 59 short trainings on CIFAR-10, and `promise` holds it to sound proportions.
    It is never shown.
    """
    written = log(1 + activations(network))
    learnt = 4.5 * scores.capacity + 3 * scores.flow + 2 * scores.trainability - 5 * written
    return learnt + 0.7 * heuristic_prior(network)


def styled(context: SearchContext, rng: Random) -> Iterator[Choices]:
    """Endless draws, in each of the space's styles by turns."""
    for number in count():
        yield draw_styled(context.space, number, rng)


def most_promising(
    context: SearchContext,
    pool: Iterable[Choices],
    usage: Usage,
    rng: Random,
    tried: Collection[str] = (),
) -> list[Proposal]:
    """The pool fitted to the limit, without repeats, best first. Empty if nothing new is found."""
    fresh = (draw(context.space, rng) for _ in range(context.affordable(_FRESH_DRAWS, seconds=1)))
    found: dict[str, Proposal] = {}
    for source in (pool, chain(fresh, [context.smallest.choices])):
        for choices in source:
            proposal = fit(context.space, choices, usage, context.smallest.choices, rng)
            if proposal.network.fingerprint not in tried:
                found[proposal.network.fingerprint] = proposal
        if found:
            break
    return sorted(found.values(), key=lambda one: heuristic_prior(one.network), reverse=True)


def scored_count(proposals: int) -> int:
    """How many of them get a training-free score."""
    return max(1, round(proposals * _SCORED_SHARE))


def best_scored(ranked: list[Proposal]) -> Scored:
    """The training-free score decides among the most promising."""
    shortlist = map(Scored.of, islice(ranked, scored_count(len(ranked))))
    return max(shortlist, key=lambda one: prior(one.proposal.network, one.scores))
