"""What each space offers for a task."""

import re
from collections import defaultdict
from typing import Any

from nas.sampling.fitting import reachable
from search_spaces.spaces import SPACES
from search_spaces.spaces.space import Decisions, Space, Task


def describe_spaces(task: Task) -> list[dict[str, Any]]:
    return [_describe(make(task)) for make in SPACES.values()]


def _describe(space: Space) -> dict[str, Any]:
    return {
        "name": space.name,
        "macs": reachable(space, "macs"),
        "params": reachable(space, "params"),
        "decisions": space.decisions,
        "patterns": _patterns(space.decisions),
    }


def _patterns(decisions: Decisions) -> Decisions:
    """Decisions that differ only in their numbers, under one wildcard name."""
    groups: dict[str, Decisions] = defaultdict(dict)
    for name, options in decisions.items():
        groups[re.sub(r"\d+", "*", name)][name] = options
    patterns: Decisions = {}
    for pattern, members in groups.items():
        alike = len(members) > 1 and len(set(members.values())) == 1
        patterns |= {pattern: next(iter(members.values()))} if alike else members
    return patterns
