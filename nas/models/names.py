"""Telling what kind of thing a model's name stands for, without loading it."""

import os
from pathlib import Path
from typing import Any

from nas.runs.results import Results
from search_spaces.references import REFERENCES
from search_spaces.user_code import names_code

TIMM = "timm:"
NETWORK_FILE = "network.json"  # Every export has this.


def find_run(name: Any) -> Results | None:
    if not isinstance(name, str | os.PathLike) or name in REFERENCES:
        return None
    is_run = Path(name).is_dir() and not Path(name, NETWORK_FILE).exists()
    return Results(name) if is_run else None


def label(source: Any) -> str:
    """Returns a short name, without folders."""
    if isinstance(source, str | os.PathLike):
        return Path(source).name.removesuffix(".json") or Path(source).resolve().name
    return str(getattr(source, "__name__", type(source).__name__))


def is_users_own(model: Any) -> bool:
    """Such a model was not made for the demo's images."""
    is_name = isinstance(model, str | os.PathLike)
    return not is_name or names_code(os.fspath(model)) or Path(model).is_dir()


def model_relative_to(folder: Path, name: str) -> str:
    is_path = name.lower() not in REFERENCES and not name.startswith(TIMM)
    return str(folder / Path(name).expanduser()) if is_path else name
