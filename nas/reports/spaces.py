"""What a space offers for a task."""

from collections import defaultdict
from typing import Any

from nas.samplers.extremes import reachable
from search_spaces.spaces.random_choices import role
from search_spaces.spaces.space import Decisions, Space


def describe_space(space: Space) -> dict[str, Any]:
    return {
        "name": space.name,
        "size": space.size,
        "macs": reachable(space, "macs"),
        "params": reachable(space, "params"),
        "decisions": space.decisions,
        "patterns": _patterns(space.decisions),
    }


def _patterns(decisions: Decisions) -> Decisions:
    """Joins the decisions that differ only in their numbers under one wildcard name."""
    groups: dict[str, Decisions] = defaultdict(dict)
    for name, options in decisions.items():
        groups[role(name)][name] = options
    patterns: Decisions = {}
    for pattern, members in groups.items():
        alike = len(members) > 1 and len(set(members.values())) == 1
        patterns |= {pattern: next(iter(members.values()))} if alike else members
    return patterns
