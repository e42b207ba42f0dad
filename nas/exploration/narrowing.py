"""A study file that searches only the part of a space that an exploration found best."""

import json
import zlib
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

from nas.files import write_atomically
from nas.runs.state import ExplorationPlan
from search_spaces.errors import InputError
from search_spaces.spaces.space import Option

FROM_PYTHON = "given in Python; pass it again"


def narrowed_study(plan: ExplorationPlan, name: str, best: Mapping[str, Sequence[Option]]) -> str:
    from nas.exploration.factors import WIDTHS, factors_of

    space = plan.spaces[name]
    options = {"space": space.source, **plan.options}
    # A Python object gets a value that is refused, so that the file cannot search something else.
    values = {key: FROM_PYTHON if value is None else value for key, value in options.items()}
    lines = [f"{key} = {_toml(value)}" for key, value in values.items()]
    decisions: dict[str, Sequence[Option]] = {key: space.decisions[key] for key in space.pinned}
    for factor in factors_of(space.decisions):
        # A search needs every width. Narrowing some decisions would pin those they depend on.
        is_free = all(len(space.decisions[key]) == 1 for key in space.implied.get(factor.name, ()))
        if factor.name in best and is_free and not (space.scale and factor.name in WIDTHS):
            decisions = {k: v for k, v in decisions.items() if k not in factor.members}
            decisions |= dict.fromkeys(factor.patterns, best[factor.name])
    lines += ["", "[decisions]", *(f"{_toml(k)} = {_toml(v)}" for k, v in decisions.items())]
    body = "\n".join(lines) + "\n"
    return _heading(body) + body


def narrowed_file(folder: Path) -> Path:
    """Returns narrowed.toml or, if the user has edited that, the next name that they have not."""
    files = (folder / f"narrowed{f'-{n}' if n > 1 else ''}.toml" for n in count(1))
    return next(filter(_is_replaceable, files))


def write_study(file: Path, study: str) -> None:
    if not _is_replaceable(file):
        raise InputError(f"{file} exists, and is not as nas wrote it; choose another name")
    write_atomically(file, study.encode())


def _is_replaceable(file: Path) -> bool:
    if not file.exists():
        return True
    heading, _, body = file.read_text("utf-8", "replace").partition("\n")
    return heading + "\n" == _heading(body)


def _heading(body: str) -> str:
    checksum = zlib.crc32(body.encode())
    return f"# From `nas explore`. Once edited, it is never replaced ({checksum:x}).\n"


def _toml(value: object) -> str:
    """JSON's text, numbers and lists are TOML's too."""
    return json.dumps(value, ensure_ascii=False)
