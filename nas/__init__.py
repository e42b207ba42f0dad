"""Hardware-aware neural architecture search for CNNs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from search_spaces.errors import InputError

if TYPE_CHECKING:
    from nas.analysis.inspection import inspect
    from nas.api import plan, search, train
    from nas.runs.run import Run, open_run

__all__ = ["InputError", "Run", "inspect", "open_run", "plan", "search", "train"]

# Imported on first use, so that `nas --help` stays instant.
_HOMES = {
    "Run": "nas.runs.run",
    "inspect": "nas.analysis.inspection",
    "open_run": "nas.runs.run",
    "plan": "nas.api",
    "search": "nas.api",
    "train": "nas.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nas' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
