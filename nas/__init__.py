"""Hardware-aware neural architecture search for CNNs."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from search_spaces.errors import InputError

# Read when PyTorch is first imported. Threads that spin for long, waiting for one that another
# program has displaced, train many times slower than one thread alone.
os.environ.setdefault("GOMP_SPINCOUNT", "300")

if TYPE_CHECKING:
    from nas import blocks, ops
    from nas.api.dashboard import write_dashboard
    from nas.api.data import data
    from nas.api.evaluator import Evaluator
    from nas.api.networks import export, inspect, load, open_space, space
    from nas.api.predictor import Predictor, evaluate, predict
    from nas.api.run import Run, open_run
    from nas.api.studies import compress, explore, plan, search, train
    from nas.api.targets import profile, verify, write_kit
    from nas.samplers.front.sampler import FrontSampler
    from nas.workers.ray_session import local_ray
    from search_spaces.graph.builder import Value, block

__version__ = "0.2.0"

__all__ = [
    "Evaluator",
    "FrontSampler",
    "InputError",
    "Predictor",
    "Run",
    "Value",
    "block",
    "blocks",
    "compress",
    "data",
    "evaluate",
    "explore",
    "export",
    "inspect",
    "load",
    "local_ray",
    "open_run",
    "open_space",
    "ops",
    "plan",
    "predict",
    "profile",
    "search",
    "space",
    "train",
    "verify",
    "write_dashboard",
    "write_kit",
]

# Each name is imported on first use, so that `import nas` stays instant.
_HOMES = {
    "nas.api.dashboard": ("write_dashboard",),
    "nas.api.data": ("data",),
    "nas.api.evaluator": ("Evaluator",),
    "nas.api.networks": ("export", "inspect", "load", "open_space", "space"),
    "nas.api.predictor": ("Predictor", "evaluate", "predict"),
    "nas.api.run": ("Run", "open_run"),
    "nas.api.studies": ("compress", "explore", "plan", "search", "train"),
    "nas.api.targets": ("profile", "verify", "write_kit"),
    "nas.samplers.front.sampler": ("FrontSampler",),
    "nas.workers.ray_session": ("local_ray",),
    "search_spaces.graph.builder": ("Value", "block"),
}


def __getattr__(name: str) -> Any:
    if name in ("blocks", "ops"):
        return import_module(f"nas.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module 'nas' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
