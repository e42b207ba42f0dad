"""The networks that a profile is measured on.

The sources take turns, so the sample is varied wherever a profile's time cuts it off. Every list
and probability here was chosen by hand, to cover what searches and users' models contain.
"""

from collections.abc import Iterator
from functools import cache
from itertools import count
from random import Random

from search_spaces.blocks.heads import pooled_classifier
from search_spaces.blocks.layers import conv_norm
from search_spaces.errors import Unbuildable
from search_spaces.graph import ops
from search_spaces.graph.builder import start
from search_spaces.graph.costs import costs
from search_spaces.graph.network import Network
from search_spaces.graph.ops.pointwise import ACTIVATIONS
from search_spaces.graph.rewriting import retargeted
from search_spaces.references import REFERENCES
from search_spaces.scaling.depth import deepened
from search_spaces.scaling.strides import adapted
from search_spaces.scaling.width import Widths
from search_spaces.spaces.catalogue import SPACES
from search_spaces.spaces.random_choices import draw, draw_styled
from search_spaces.spaces.space import Space, TaskShape

PRIMITIVES = "primitives"
REFERENCE = "reference"

# The default space, "mobile", has the most turns.
_SOURCES = (
    *("mobile", "plain", "residual", "hybrid", "mobile", "inception", "dense", PRIMITIVES),
    *("mobile", "shuffle", "regnet", REFERENCE, "mobile", "residual", "plain", "nb201"),
    *("mobile", "inception", "shuffle", "dense", "hybrid", "regnet", PRIMITIVES, "macro"),
    *("mobile", "nb201", PRIMITIVES, REFERENCE),
)
_TASKS = (
    *(TaskShape((1, 28, 28), 10), TaskShape((3, 32, 32), 10), TaskShape((3, 96, 96), 100)),
    *(TaskShape((3, 120, 160), 5), TaskShape((3, 224, 224), 10), TaskShape((3, 224, 224), 1000)),
)
_REFERENCES = (
    *("resnet18", "resnet34", "lenet5", "alexnet_2012", "vgg11", "nin", "googlenet", "resnet18"),
    *("resnet20", "resnet50"),
    *("resnext50_32x4d", "squeezenet1_1", "mobilenet_v1", "mobilenet_v2", "mobilenet_v3_small"),
    *("shufflenet_v1", "shufflenet_v2_x1_0", "efficientnet_b0"),
)
# No built-in space has these operations, but users' networks may.
_RARE_OPS: tuple[ops.Op, ...] = (
    *(ops.LayerNorm(), ops.GroupNorm(4), ops.Gain(), ops.Power(0.5), ops.Softmax(), ops.ELU()),
    *(ops.PReLU(), ops.LeakyReLU(), ops.Pad((0, 1), (1, 0)), ops.Resize((24, 24)), ops.Shuffle(4)),
    *(
        ops.ResponseNorm(),
        ops.ChannelPool(groups=8),
        ops.Affine(0.5, 1),
        *map(ops.Activation, ACTIVATIONS[3:8]),
    ),
)
_TRIES = 12


def sample_networks(
    seed: int,
    max_macs: float,
    max_params: float,
    min_macs: float = 2e5,
) -> Iterator[Network]:
    """Yields distinct networks without end, with MACs over several orders of magnitude."""
    rng = Random(seed)
    seen = set()
    for number in count():
        source = _SOURCES[number % len(_SOURCES)]
        # This is log-uniform, but for a lean towards large networks.
        macs = min_macs * (max_macs / min_macs) ** rng.random() ** 0.7
        for _ in range(_TRIES):
            network = _drawn(source, macs, rng)
            if network and network.fingerprint not in seen:
                cost = costs(network)
                if cost.macs <= max_macs and cost.params <= max_params:
                    seen.add(network.fingerprint)
                    yield network
                    break


@cache
def _space(name: str, task: TaskShape) -> Space:
    return SPACES[name](task)


def _drawn(source: str, macs: float, rng: Random) -> Network | None:
    task = rng.choice(_TASKS)
    if source == PRIMITIVES:
        return _of_primitives(rng)
    if source == REFERENCE:
        return _from_reference(task, macs, rng)
    space = _space(source, task)
    # A quarter come from a space's known good regions, as a search's first proposals do.
    choices = draw_styled(space, rng.randrange(6), rng) if rng.random() < 0.25 else draw(space, rng)
    network = space.build(choices).network
    if "width" not in choices:
        return network
    # MACs go with about the square of the width.
    width = float(choices["width"]) * (macs / costs(network).macs) ** 0.5
    nearest = min(space.decisions["width"], key=lambda option: abs(float(option) - width))
    return space.build(choices | {"width": nearest}).network


def _from_reference(task: TaskShape, macs: float, rng: Random) -> Network | None:
    build, published = REFERENCES[rng.choice(_REFERENCES)]
    try:
        network = adapted(deepened(build(published), rng.choice((0.3, 0.5, 1))), task.input)
        if rng.random() < 0.4:  # With its strides kept, the last maps have only a few pixels.
            network = retargeted(
                network, task.at(max(task.input[1:]) // rng.choice((2, 4, 7))), None
            )
        return Widths(network).scaled(min(1.4, (macs / costs(network).macs) ** 0.5))
    except Unbuildable:
        return None


def _of_primitives(rng: Random) -> Network:
    side = rng.choice((8, 16, 28, 48))
    channels = rng.choice((16, 32, 64, 96))
    chosen = rng.sample(_RARE_OPS, 2)
    x = start((3, side, side))
    for number in range(rng.randint(2, 6)):
        x = conv_norm(x, f"conv{number}", channels, activation="relu")
        if rng.random() < 0.3:  # Widths that fill no register take slower kernels.
            x = conv_norm(x, f"narrow{number}", rng.randrange(3, 32), rng.choice((1, 3)))
            x = conv_norm(x, f"ragged{number}", channels, rng.choice((1, 3, 3)), activation="relu")
        if rng.random() < 0.3:
            x = conv_norm(x, f"wide{number}", channels, 7, groups=channels, activation="relu")
        x = x.apply(f"rare{number}", chosen[number % 2])
    return pooled_classifier(x, 10).finish()
