"""A study file that searches only the part of a space that an exploration found best."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from nas.exploration.factors import WIDTHS, factors_of
from nas.runs.run import Run
from search_spaces.spaces.space import Option

FROM_PYTHON = "given in Python; pass it again"


def narrowed_study(run: Run, space: Mapping[str, Any], best: Mapping[str, Sequence[Option]]) -> str:
    options = {"space": space["source"], **run.facts["exploration"]["options"]}
    # As a value that is refused, so that the file cannot quietly search something else.
    lines = [
        f"{key} = {_toml(FROM_PYTHON if value is None else value)}"
        for key, value in options.items()
    ]
    decisions = {name: space["decisions"][name] for name in space["pinned"]}
    for factor in factors_of(space["decisions"]):
        # A search needs every width. Narrowing some decisions would pin those that they hang on.
        is_free = all(
            len(space["decisions"][one]) == 1 for one in space["implied"].get(factor.name, ())
        )
        if factor.name in best and is_free and not (space["scale"] and factor.name in WIDTHS):
            decisions = {k: v for k, v in decisions.items() if k not in factor.members}
            decisions |= dict.fromkeys(factor.patterns, best[factor.name])
    lines += ["", "[decisions]", *(f"{_toml(k)} = {_toml(v)}" for k, v in decisions.items())]
    return "\n".join(lines) + "\n"


def _toml(value: object) -> str:
    """JSON's text, numbers and lists are TOML's too."""
    return json.dumps(value, ensure_ascii=False)
