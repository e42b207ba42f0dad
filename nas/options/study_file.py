"""Options in a TOML file. Paths in it are relative to the file."""

import re
import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from evaluators.data import named_set
from evaluators.data.text_files import read_text
from nas.files import PathLike
from nas.models.names import model_relative_to
from nas.models.spaces import space_relative_to
from nas.options.declaration import AUTO, NONE, OPTIONS
from nas.options.parsing import as_tuple, flattened
from nas.targets.lookup import names_file
from search_spaces.errors import InputError
from search_spaces.user_code import names_code

_OTHER_TYPES = {"decisions": dict, "pick": int, "input": list, "minimize": list, "augment": list}


def with_study_file(path: PathLike, given: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """Returns the file's options, overridden by those given. The file may hold only these keys."""
    written = _read(Path(path), keys)
    if {"space", "from_"} & given.keys():  # Either one replaces the file's choice of networks.
        written = {key: value for key, value in written.items() if key not in ("space", "from_")}
    decisions = flattened(written.get("decisions", {})) | flattened(given.get("decisions", {}))
    return written | given | {"decisions": decisions}


def _read(path: Path, keys: Collection[str]) -> dict[str, Any]:
    try:
        table = tomllib.loads(read_text(path))
    except (OSError, ValueError, RecursionError) as error:
        message = f"cannot read the study file {path} as TOML: {error}"
        if re.search("Unescaped|hex value", str(error)):
            message += "; put a Windows path in 'single quotes'"
        raise InputError(message) from None
    names = {key.rstrip("_"): key for key in keys if key in OPTIONS and OPTIONS[key].metavar}
    options = {}
    for key, value in table.items():
        if key.lower() not in names:
            close = get_close_matches(key.lower(), names, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"use: {', '.join(names)}"
            raise InputError(f"{path} has an unknown key {key!r}; {hint}")
        name = names[key.lower()]
        _check_type(f"{path}: {key}", name, value)
        options[name] = _relative_to(path.parent, name, value)
    return options


def _check_type(place: str, name: str, value: Any) -> None:
    option = OPTIONS[name]
    usual = dict if name == "decisions" else int if option.is_number else str
    if type(value) not in (usual, _OTHER_TYPES.get(name, list if option.repeatable else usual)):
        wanted = {str: "text in quotes", int: "a whole number", dict: "a table"}[usual]
        raise InputError(f"{place} must be {wanted}, not {value!r}")
    if value == "":
        raise InputError(f"{place} is empty; give it a value, or remove the line")


def _relative_to(folder: Path, name: str, value: Any) -> Any:
    if name in ("out", "unlabelled") or (name == "data" and not named_set(value, folder)):
        return folder / Path(value.replace("\\", "/")).expanduser()
    if name == "target" and names_file(value, folder):
        return folder / Path(value).expanduser()
    if name == "space":
        return [space_relative_to(folder, str(space)) for space in as_tuple(value)]
    if name == "from_":
        return [
            m if m in (AUTO, NONE) else model_relative_to(folder, str(m)) for m in as_tuple(value)
        ]
    if name == "teacher" or (name == "evaluator" and names_code(value)):
        return model_relative_to(folder, value)
    return value
