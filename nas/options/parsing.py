"""Turning one option's value, as a user writes it, into a checked one."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from search_spaces.errors import InputError

_SPELLINGS = {
    "nsgaii": "nsga2",
    "frontsampler": "front",
    "tucker2": "tucker",
    "fitnet": "hints",
    "balanced": "balancedaccuracy",
}


def one_of(kind: str, given: str, names: Iterable[str]) -> str:
    """Finds the name that is meant, whatever its case and punctuation."""
    plain = re.sub("[-_: ]", "", str(given).lower())
    names = list(names)
    for name in names:
        if re.sub("[-_:]", "", name) == _SPELLINGS.get(plain, plain):
            return name
    raise InputError(f"there is no {kind} {given!r}; choose from: {', '.join(names)}")


def whole_number(name: str, least: int, most: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if isinstance(value, int) and least <= value <= most:
            return value
        raise InputError(f"--{name} must be a whole number from {least} to {most:,}, not {value!r}")

    return parse


def as_tuple(value: Any) -> tuple[Any, ...]:
    """A repeatable option may be given once, without a list."""
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def comma_separated(value: Any) -> list[str]:
    return [word for word in ",".join(map(str, as_tuple(value))).split(",") if word.strip()]


def flattened(decisions: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads `stage1.depth = 2` as nested tables, which this joins again."""
    flat: dict[str, Any] = {}
    for name, value in decisions.items():
        is_nested = isinstance(value, Mapping)
        flat |= flattened(value, f"{prefix}{name}.") if is_nested else {prefix + name: value}
    return flat
