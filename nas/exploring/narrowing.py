"""A study file that searches only the part of a space that an exploration found best."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from nas.exploring.factors import factors_of
from nas.runs.run import Run
from search_spaces.spaces.space import Option


def narrowed_study(run: Run, space: Mapping[str, Any], best: Mapping[str, Sequence[Option]]) -> str:
    if space["source"] is None:
        heading = ["# The space was given in Python: pass it again, as nas.search(FILE, space=…)."]
    else:
        heading = [f"space = {_toml(space['source'])}"]
    options = run.facts["exploration"]["options"]
    lines = [*heading, *(f"{key} = {_toml(value)}" for key, value in options.items())]
    decisions = {name: space["decisions"][name] for name in space["pinned"]}
    for factor in factors_of(space["decisions"]):
        if factor.name in best:
            decisions = {k: v for k, v in decisions.items() if k not in factor.members}
            decisions |= dict.fromkeys(factor.patterns, best[factor.name])
    lines += ["", "[decisions]", *(f"{_toml(k)} = {_toml(v)}" for k, v in decisions.items())]
    return "\n".join(lines) + "\n"


def _toml(value: object) -> str:
    """JSON's text, numbers and lists are TOML's too."""
    return json.dumps(value, ensure_ascii=False)
