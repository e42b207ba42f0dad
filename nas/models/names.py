"""Telling what kind of thing a model's name stands for, without loading it."""

import os
import re
from pathlib import Path
from typing import Any

from nas.runs.results import Results
from search_spaces.references import REFERENCES
from search_spaces.user_code import names_code

TIMM, TORCHVISION = "timm:", "torchvision:"
NETWORK_FILE = "network.json"  # Every export has this.
# A model's name may be followed by these, as in timm:resnet18,weights=best.pth,classes=dog,cat.
SETTINGS = ("weights", "key", "classes", "mean", "std", "output")
_SETTING = re.compile(r",\s*(\w+)=")


def split_settings(name: str) -> tuple[str, dict[str, str]]:
    """Returns the name without its settings, and those. A path that exists has none."""
    if os.path.exists(name):
        return name, {}
    model, *parts = _SETTING.split(name)
    return model, dict(zip(parts[::2], parts[1::2], strict=True))


def names_onnx(name: str) -> bool:
    return name.lower().endswith(".onnx")


def find_run(name: Any) -> Results | None:
    if not isinstance(name, str | os.PathLike) or name in REFERENCES:
        return None
    is_run = os.path.isdir(name) and not Path(name, NETWORK_FILE).exists()
    return Results(name) if is_run else None


def label(source: Any) -> str:
    """Returns a short name, without folders. A checkpoint goes by the name of its file."""
    if isinstance(source, str | os.PathLike):
        model, settings = split_settings(os.fspath(source))
        source = settings.get("weights", model)
        return Path(source).name.removesuffix(".json") or Path(source).resolve().name
    return str(getattr(source, "__name__", type(source).__name__))


def is_users_own(model: Any) -> bool:
    """Such a model was not made for the demo's images."""
    if not isinstance(model, str | os.PathLike):
        return True
    name, settings = split_settings(os.fspath(model))
    return "weights" in settings or names_code(name) or names_onnx(name) or os.path.isdir(name)


def model_relative_to(folder: Path, name: str) -> str:
    model, settings = split_settings(name)
    if model.lower() not in REFERENCES and not model.startswith((TIMM, TORCHVISION)):
        model = str(folder / Path(model).expanduser())
    for setting, value in settings.items():
        is_path = setting == "weights" or (setting == "classes" and "," not in value)
        model += f",{setting}={folder / Path(value).expanduser() if is_path else value}"
    return model
