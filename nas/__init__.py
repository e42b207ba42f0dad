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
    from nas.api import compress, explore, export, load, open_space, plan, search, space, train
    from nas.dashboard.page import write_dashboard
    from nas.evaluator import Evaluator
    from nas.reports.inspection import inspect
    from nas.runs.run import Run, open_run
    from nas.samplers.front.sampler import FrontSampler
    from nas.targets.api import profile, verify, write_kit
    from nas.workers.ray_session import local_ray
    from search_spaces.graph.builder import Value, block

__all__ = [
    "Evaluator",
    "FrontSampler",
    "InputError",
    "Run",
    "Value",
    "block",
    "blocks",
    "compress",
    "explore",
    "export",
    "inspect",
    "load",
    "local_ray",
    "open_run",
    "open_space",
    "ops",
    "plan",
    "profile",
    "search",
    "space",
    "train",
    "verify",
    "write_dashboard",
    "write_kit",
]

# Imported on first use, so that `nas --help` stays instant.
_HOMES = {
    **dict.fromkeys(
        ("compress", "export", "load", "open_space", "plan", "search", "space", "train"), "nas.api"
    ),
    **dict.fromkeys(("Run", "open_run"), "nas.runs.run"),
    **dict.fromkeys(("Value", "block"), "search_spaces.graph.builder"),
    **dict.fromkeys(("profile", "verify", "write_kit"), "nas.targets.api"),
    "Evaluator": "nas.evaluator",
    "local_ray": "nas.workers.ray_session",
    "FrontSampler": "nas.samplers.front.sampler",
    "explore": "nas.api",
    "write_dashboard": "nas.dashboard.page",
    "inspect": "nas.reports.inspection",
}


def __getattr__(name: str) -> Any:
    if name in ("blocks", "ops"):
        return import_module(f"nas.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'nas' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
