"""A search's options, checked and resolved, from arguments or a study file."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from evaluators.data import DEMO
from evaluators.hardware.profile import Profile
from evaluators.hardware.target import Target
from nas.budgets.budget import Budget
from nas.budgets.units import format_cost, parse_duration, parse_metric, parse_shape
from nas.naming.spaces import find_space, relative_to, space_label
from nas.naming.targets import TargetName, find_target, names_file
from nas.study.evaluating import AUTO, EVALUATORS, PROXY
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import Space, Task

DEFAULT_SECONDS = 300.0
FRONT, RANDOM = "front", "random"
SAMPLERS = (FRONT, "tpe", "nsga2", "gp", RANDOM, "nni-tpe", "nni-evolution")
MOST_OBJECTIVES = 3
MOST_CLASSES = 100_000

_SPELLINGS = {"nsgaii": "nsga2", "frontsampler": FRONT}
_KEYS: dict[str, tuple[type, ...]] = {
    "space": (str,),
    "budget": (str, list),
    "data": (str,),
    "time": (str,),
    "minimize": (str, list),
    "target": (str,),
    "sampler": (str,),
    "evaluator": (str,),
    "trials": (int,),
    "input": (str, list),
    "classes": (int,),
    "device": (str,),
    "seed": (int,),
    "out": (str,),
    "decisions": (dict,),
}


@dataclass(frozen=True)
class Settings:
    space: str
    make_space: Callable[[Task], Space]
    budget: Budget
    data: Any  # a path, DEMO, (image, label) pairs, or None to design without data
    seconds: float | None  # None: what the run was last given, or else the default
    minimize: tuple[str, ...]
    target: Target
    profile: Profile | None  # if the target was given as one
    sampler: str
    evaluator: str
    trials: int | None
    input: Shape | None
    classes: int | None
    decisions: Mapping[str, Any]
    device: str
    seed: int
    out: Path


def resolve(
    *,
    space: Any = "mobile",
    budget: str | Sequence[str] = (),
    data: Any = None,
    time: str | float | None = None,
    minimize: str | Sequence[str] = (),
    target: TargetName = None,
    sampler: str = FRONT,
    evaluator: str = AUTO,
    trials: int | None = None,
    input: str | Shape | None = None,
    classes: int | None = None,
    decisions: Mapping[str, Any] | None = None,
    device: str = "auto",
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
) -> Settings:
    how, profile = find_target(target)
    limits = Budget.parse(budget, how.batch)
    shape = None if input is None else parse_shape(input)
    if data is not None and classes is not None:
        raise InputError("--classes is for designing without data; with --data, leave it out")
    if data is None and (shape is None) != (classes is None):
        raise InputError("to design without data, give both --input and --classes")
    check_range("classes", classes, 2, MOST_CLASSES)
    check_range("trials", trials, 1, 10**6)
    check_seed(seed)
    data = DEMO if data is None and shape is None else data
    evaluator = _named("evaluator", evaluator, [AUTO, *EVALUATORS])
    if data is None and evaluator not in (AUTO, PROXY.name):
        raise InputError(f"the {evaluator} evaluator needs images; give --data, or use proxy")
    names = minimize.split(",") if isinstance(minimize, str) else minimize
    metrics = tuple(dict.fromkeys(parse_metric(str(name)) for name in names))
    if len(metrics) > MOST_OBJECTIVES:
        raise InputError(f"--minimize takes up to {MOST_OBJECTIVES} costs; make the others budgets")
    subject = data_name(data) if data is not None else "x".join(map(str, shape or ()))
    amounts = [format_cost(metric, limit) for metric, limit in limits.limits.items()]
    amounts += [Path(target).stem] if isinstance(target, str | os.PathLike) else []
    return Settings(
        space_label(space),
        find_space(space),
        limits,
        data,
        None if time is None else parse_duration(time),
        metrics or (next(iter(limits.limits)),),
        how,
        profile,
        _named("sampler", sampler, SAMPLERS),
        evaluator,
        trials,
        shape,
        classes,
        flattened(decisions or {}),
        device,
        seed,
        Path(out) if out else default_out(space_label(space), subject, *amounts),
    )


def _named(kind: str, given: str, names: Sequence[str]) -> str:
    plain = re.sub("[-_: ]", "", str(given).lower())
    for name in names:
        if name.replace("-", "") == _SPELLINGS.get(plain, plain):
            return name
    raise InputError(f"there is no {kind} {given!r}; choose from: {', '.join(names)}")


def check_range(name: str, value: int | None, least: int, most: int) -> None:
    if value is not None and not (isinstance(value, int) and least <= value <= most):
        raise InputError(f"--{name} must be a whole number from {least} to {most:,}, not {value!r}")


def check_seed(seed: int) -> None:
    check_range("seed", seed, 0, 2**32 - 1)


def data_name(data: Any) -> str:
    return Path(data).resolve().stem if isinstance(data, str | os.PathLike) else "dataset"


def default_out(*parts: str) -> Path:
    return Path("runs", re.sub(r"[^\w.]+", "-", "-".join(parts)))


def read_study_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Its keys are the options of `resolve`. Paths in it are relative to the file."""
    try:
        options = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read the study file {path} as UTF-8 TOML: {error}") from None
    for key, value in options.items():
        if key not in _KEYS:
            close = get_close_matches(key.lower(), _KEYS, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"use: {', '.join(_KEYS)}"
            raise InputError(f"{path} has an unknown key {key!r}; {hint}")
        if type(value) not in _KEYS[key]:
            wanted = {str: "text in quotes", int: "a whole number", dict: "a table"}[_KEYS[key][0]]
            raise InputError(f"{path}: {key} must be {wanted}, not {value!r}")
    for key in {"data", "out"} & options.keys():
        if (key, options[key]) != ("data", DEMO):
            options[key] = Path(path).parent / Path(options[key]).expanduser()
    if "target" in options and names_file(options["target"], Path(path).parent):
        options["target"] = Path(path).parent / Path(options["target"]).expanduser()
    if "space" in options:
        options["space"] = relative_to(Path(path).parent, options["space"])
    return options


def flattened(decisions: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads `stage1.depth = 2` as nested tables."""
    flat: dict[str, Any] = {}
    for name, value in decisions.items():
        nested = isinstance(value, Mapping)
        flat |= flattened(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat
