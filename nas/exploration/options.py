"""An exploration's options, checked and resolved."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from evaluators.data import named_set
from nas.budgets.units import COUNTED, format_cost, format_shape
from nas.exploration import LATENCY
from nas.models.networks import label
from nas.models.options import named
from nas.models.spaces import relative_to
from nas.study.evaluating import AUTO, EVALUATORS, PROXY
from nas.study.settings import DEFAULT_SPACE, Settings, data_name, default_out, resolve
from nas.targets.lookup import names_file
from search_spaces.errors import InputError
from search_spaces.graph.network import Network
from search_spaces.spaces.space import Choices
from search_spaces.user_code import load_object, names_code

EXPLORE = "explore"
MAX_SPACES, MAX_SAMPLES = 12, 10_000

_OPTIONS = {"budget", "data", "time", "target", "trials", "input", "classes", "decisions"}
_OPTIONS |= {"device", "workers", "ray", "seed", "out", "objective"}

OwnEvaluator = Callable[[Network, Choices], float]


class Request(NamedTuple):
    each: list[Settings]  # they differ only in their spaces
    sources: list[str | None]  # what to call each space from anywhere; None for a Python object
    evaluator: str
    own: OwnEvaluator | None
    repeated: dict[str, Any]  # the options that a search of the narrowed space needs


def resolve_exploration(options: Mapping[str, Any]) -> Request:
    if unknown := sorted(options.keys() - _OPTIONS - {"space", "evaluator"}):
        raise InputError(f"{unknown[0].rstrip('_')} is an option of search, not of explore")
    given = options.get("space", DEFAULT_SPACE)
    spaces = list(given) if isinstance(given, list | tuple) else [given]
    shared = {name: value for name, value in options.items() if name in _OPTIONS}
    if not 0 < len(spaces) <= MAX_SPACES:
        raise InputError(f"explore takes 1 to {MAX_SPACES} spaces")
    each = [resolve(space=one, **shared) for one in spaces]
    first, names = each[0], [one.space for one in each]
    short = [one.rpartition(":")[2] if names_code(one) else one for one in names]
    names = short if len(set(short)) == len(short) else names
    each = [replace(one, space=name) for one, name in zip(each, names, strict=True)]
    if len(set(names)) < len(names):
        raise InputError(f"two of the spaces have one name: {', '.join(names)}")
    if (first.trials or 0) * len(each) > MAX_SAMPLES:
        raise InputError(f"explore takes up to {MAX_SAMPLES:,} samples in all; lower --trials")
    evaluator, own = options.get("evaluator", AUTO), None
    if callable(evaluator) or names_code(str(evaluator)):
        own, evaluator = (
            evaluator if callable(evaluator) else load_object(evaluator),
            label(evaluator),
        )
    else:
        evaluator = named("evaluator", evaluator, [AUTO, *EVALUATORS, LATENCY])
        if evaluator == LATENCY and first.minimize[0] not in COUNTED:
            raise InputError("latency is compared at equal cost, so give a first --budget of MACs")
        if first.data is None and evaluator not in (AUTO, PROXY.name, LATENCY):
            raise InputError(f"the {evaluator} evaluator needs images; give --data, or use proxy")
    if "out" not in options:
        subject = format_shape(first.input or ()) if first.data is None else data_name(first.data)
        amounts = [format_cost(*limit) for limit in first.budget.limits.items()]
        out = default_out(EXPLORE, *names, subject, *amounts)
        each = [replace(one, out=out) for one in each]
    sources = [relative_to(Path.cwd(), one) if isinstance(one, str) else None for one in spaces]
    return Request(each, sources, evaluator, own, _repeated(options, first))


def _repeated(options: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    kept = {"budget": options["budget"], "classes": settings.classes, "seed": settings.seed}
    kept["objective"] = options.get("objective")
    kept["input"] = settings.input and format_shape(settings.input)
    kept = {name: value for name, value in kept.items() if value}
    for name in (one for one in ("data", "target") if one in options):
        kept[name] = None  # unless it has a name
        if isinstance(value := options.get(name), str | os.PathLike):
            is_path = not named_set(value) if name == "data" else names_file(value, Path.cwd())
            kept[name] = str(Path(value).resolve() if is_path else value)
    return kept
