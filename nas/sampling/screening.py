"""From many proposals to the one worth training: first by the graph alone, then by NWOT."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, count, islice
from random import Random

from evaluators.scores.nwot import BATCH
from nas.sampling.drawing import draw, draw_styled
from nas.sampling.fitting import Proposal, Usage, fit
from nas.sampling.ground import Ground, Scored
from nas.sampling.proportions import promise
from search_spaces.spaces.space import Choices

_SCORED_SHARE = 0.25
_SCORE_WEIGHT = 0.6 / BATCH  # points of accuracy per unit of NWOT, at equal training time
_FRESH_DRAWS = 32  # tried when everything proposed has been trained already


def styled(ground: Ground, rng: Random, style: int | None = None) -> Iterator[Choices]:
    """Endless draws in one of the space's styles, or in each by turns."""
    for number in count():
        yield draw_styled(ground.space, number if style is None else style, rng)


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
    return sorted(found.values(), key=promise, reverse=True)


def best_scored(ground: Ground, ranked: list[Proposal]) -> Scored:
    """NWOT decides among the most promising."""
    shortlist = islice(ranked, max(1, round(len(ranked) * _SCORED_SHARE)))
    scored = [Scored(proposal, ground.score(proposal)) for proposal in shortlist]
    return max(scored, key=lambda one: promise(one.proposal) + _SCORE_WEIGHT * one.score)
