"""The networks that a profile is measured on, drawn as a search draws its candidates."""

from functools import partial
from random import Random

from evaluators.hardware.sample_networks import varied_networks
from nas.samplers.random_choices import draw, draw_styled
from search_spaces.spaces.space import Choices, Space


def _draw_choices(space: Space, rng: Random) -> Choices:
    """A quarter come from a space's known good regions, a share that was chosen by hand."""
    return draw_styled(space, rng.randrange(6), rng) if rng.random() < 0.25 else draw(space, rng)


sample_networks = partial(varied_networks, _draw_choices)
