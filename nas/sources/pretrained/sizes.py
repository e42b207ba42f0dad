"""The input sizes that a trained network can take with the weights that it has."""

from contextlib import suppress

from search_spaces.errors import Unbuildable
from search_spaces.graph.costs import costs
from search_spaces.graph.network import Network
from search_spaces.graph.rewriting import retargeted
from search_spaces.spaces.space import TaskShape

MIN_PHOTO_SIDE = 64  # pixels; networks pretrained on photos have next to nothing to see in fewer
_PHOTO_STEP, _THUMBNAIL_STEP = 16, 4
_RANGE = 3.5  # the largest side over the smallest


def resolution(network: Network) -> int:
    return max(network.input[1:])


def for_photos(task: TaskShape) -> TaskShape:
    """A model from the hub needs colour images that are not too small for it."""
    _, *sides = task.at(max(MIN_PHOTO_SIDE, *task.input[1:]))
    return task._replace(input=(3, *sides))


def at_lower_sizes(network: Network) -> list[Network]:
    """Returns the network itself, and then at smaller and smaller inputs."""
    side, sizes = resolution(network), [network]
    step = _PHOTO_STEP if side >= MIN_PHOTO_SIDE else _THUMBNAIL_STEP
    least = max(3 * step, side / _RANGE)
    for size in range((side - step // 2) // step * step, int(least) - 1, -step):
        with suppress(Unbuildable):
            smaller = retargeted(network, TaskShape(network.input, 0).at(size), None)
            if costs(smaller).weight_bytes == costs(network).weight_bytes:
                sizes.append(smaller)
    return sizes
