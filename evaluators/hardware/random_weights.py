"""Random weights and images, on which a network runs as fast as it would on real ones."""

from functools import cache
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray

from search_spaces.backends.torch_layers import Layer, torch_form
from search_spaces.graph import ops
from search_spaces.graph.network import Network, Node

_PERIODS = (211, 223, 227, 229, 233, 239, 241, 251)  # Primes fit no layer's sizes evenly.


def noise(count: int, shape: ops.Shape) -> NDArray[np.float32]:
    """Returns `count` images with values in [0, 1]."""
    return np.resize(_pool() / 2 + 0.5, (count, *shape))


def noise_pixels(count: int, shape: ops.Shape) -> torch.Tensor:
    return torch.from_numpy(255 * noise(count, shape)).to(torch.uint8)


@cache
def _pool() -> NDArray[np.float32]:
    """Tiling these numbers is far quicker than drawing new ones for every layer."""
    return np.random.default_rng(0).uniform(-1, 1, 1_000_003).astype(np.float32)


def random_weights(network: Network) -> dict[str, torch.Tensor]:
    """Their scale keeps activations from fading to denormals, which some processors run slowly.

    Each kernel repeats a short pattern of two values, so that a kit's files compress well.
    """
    weights = {}
    offset = 0
    for node in network.nodes[1:]:
        for role, shape in _shapes(network, node).items():
            # Each tensor starts elsewhere in the pool, since a runtime may merge equal ones.
            offset = (offset + 7919) % 500_000
            period = _PERIODS[offset % len(_PERIODS)]
            signs = np.resize(np.sign(_pool()[offset : offset + period]), shape)
            if role == "weight" and len(shape) > 1:
                values = signs / prod(shape[1:]) ** 0.5
            elif role in ("bias", "mean", "running_mean"):
                values = 0.1 + 0.05 * signs
            else:  # A factor that differed by channel would break the pattern of a folded kernel.
                values = np.ones_like(signs)
            weights[f"{node.name}.{role}"] = torch.from_numpy(values)
    return weights


def _shapes(network: Network, node: Node) -> dict[str, ops.Shape]:
    op = node.op
    source = network.source_shape(node)
    if isinstance(op, ops.Conv):  # These vary too much for the cache, and are slow to construct.
        weight = (op.channels, source[0] // op.groups, *op.kernel)
        return {"weight": weight} | ({"bias": (op.channels,)} if op.bias else {})
    form = torch_form(network, node)
    if not (isinstance(form, Layer) and op.params(source) + op.buffers(source)):
        return {}
    return _layer_shapes(form.kind, **form.arguments)  # type: ignore[arg-type]


@cache
def _layer_shapes(kind: type, **arguments: object) -> dict[str, ops.Shape]:
    with torch.device("meta"):
        state = kind(**arguments).state_dict()
    return {role: tuple(value.shape) for role, value in state.items() if value.ndim}
