"""Lists the built-in spaces by name."""

from collections.abc import Callable
from functools import partial

from search_spaces.spaces.benchmarks import macro_space, nb201_space
from search_spaces.spaces.classic import classic_space
from search_spaces.spaces.mobile import mobile_space
from search_spaces.spaces.regnet import regnet_space
from search_spaces.spaces.space import Space, TaskShape

SPACES: dict[str, Callable[[TaskShape], Space]] = {
    "mobile": mobile_space,
    **{
        name: partial(classic_space, name)
        for name in ("plain", "inception", "residual", "dense", "shuffle")
    },
    "regnet": regnet_space,
    "hybrid": partial(classic_space, "hybrid"),
    "macro": macro_space,
    "nb201": nb201_space,
}
