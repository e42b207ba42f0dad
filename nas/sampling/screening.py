"""From many proposals to the one worth training: first by the graph alone, then by score."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, count, islice
from random import Random

from nas.sampling.drawing import draw, draw_styled
from nas.sampling.fitting import Proposal, Usage, fit
from nas.sampling.ground import Ground, Scored
from nas.sampling.proportions import promise
from search_spaces.graph.network import Network
from search_spaces.spaces.space import Choices

SCORED_SHARE = 0.25

_SCORE_WEIGHT = (
    1.0  # points of accuracy per unit of the training-free score, at equal training time
)
_FRESH_DRAWS = 32  # tried when everything proposed has been trained already


def prior(network: Network, score: float) -> float:
    """What is believed of a network before any training, in points of accuracy. Never shown."""
    return promise(network) + _SCORE_WEIGHT * score


def styled(ground: Ground, rng: Random) -> Iterator[Choices]:
    """Endless draws, in each of the space's styles by turns."""
    for number in count():
        yield draw_styled(ground.space, number, rng)


def most_promising(
    ground: Ground,
    pool: Iterable[Choices],
    usage: Usage,
    rng: Random,
    tried: Collection[str] = (),
) -> list[Proposal]:
    """The pool fitted to the limit, without repeats, best first. Empty if nothing new is found."""
    fresh = (draw(ground.space, rng) for _ in range(ground.affordable(_FRESH_DRAWS, seconds=1)))
    found: dict[str, Proposal] = {}
    for source in (pool, chain(fresh, [ground.smallest.choices])):
        for choices in source:
            proposal = fit(ground.space, choices, usage, ground.smallest.choices, rng)
            if proposal.network.fingerprint not in tried:
                found[proposal.network.fingerprint] = proposal
        if found:
            break
    return sorted(found.values(), key=lambda one: promise(one.network), reverse=True)


def best_scored(ranked: list[Proposal]) -> Scored:
    """The training-free score decides among the most promising."""
    shortlist = map(Scored.of, islice(ranked, max(1, round(len(ranked) * SCORED_SHARE))))
    return max(shortlist, key=lambda one: prior(one.proposal.network, one.score))
