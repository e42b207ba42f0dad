"""A search's options, checked and resolved, from arguments or a study file."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from evaluators.data import DEMO, named_set
from evaluators.hardware.profile import Profile
from evaluators.hardware.target import Target
from nas.budgets.budget import Budget
from nas.budgets.units import format_cost, parse_duration, parse_metric, parse_shape
from nas.models.networks import TIMM, find_run, label, network_relative_to
from nas.models.options import named
from nas.models.spaces import find_space, relative_to, space_label
from nas.runs.run import BALANCED, PLAIN_ACCURACY, Pick, Run
from nas.study.evaluating import AUTO, EVALUATORS, PROXY
from nas.study.recipes import Lesson, Recipe
from nas.targets.lookup import TargetName, find_target, names_file
from nas.workers.config import MAX_WORKERS, WorkerConfig
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import Space, TaskShape
from search_spaces.text_files import read_text
from search_spaces.user_code import names_code

DEFAULT_SECONDS, DEFAULT_SPACE = 300.0, "mobile"
SEARCH, COMPRESS = "search", "compress"
FRONT, RANDOM = "front", "random"
SAMPLERS: tuple[str, ...] = (FRONT, "tpe", "nsga2", "gp", RANDOM, "nni-tpe", "nni-evolution")
TUNE = "ray:"
SAMPLERS += tuple(TUNE + name for name in ("random", "optuna", "hyperopt", "bayesopt"))
MAX_OBJECTIVES = 3
MAX_CLASSES = 100_000

_KEYS: dict[str, tuple[type, ...]] = {
    "space": (str, list),
    "budget": (str, list),
    "data": (str,),
    "time": (str,),
    "minimize": (str, list),
    "objective": (str,),
    "target": (str,),
    "sampler": (str,),
    "evaluator": (str,),
    "trials": (int,),
    "input": (str, list),
    "classes": (int,),
    "device": (str,),
    "workers": (int,),
    "ray": (str,),
    "seed": (int,),
    "out": (str,),
    "decisions": (dict,),
    "from": (str, list),
    "pick": (str, int),
    "method": (str, list),
    **dict.fromkeys(("criterion", "ranks", "schedule", "teacher", "distil", "unlabelled"), (str,)),
}


@dataclass(frozen=True)
class Settings:
    space: str
    make_space: Callable[[TaskShape], Space]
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
    worker_config: WorkerConfig
    seed: int
    out: Path
    lesson: Lesson
    sources: tuple[Any, ...]  # trained models to start from, in place of the space
    pick: Pick  # of the runs among those
    recipe: Recipe
    objective: str
    command: str = SEARCH
    epochs: int | None = None  # in place of `seconds`
    start: str | None = None  # why it starts as it does, if the user left that open


def resolve(
    *,
    space: Any = None,
    from_: Any = (),
    pick: Pick = None,
    budget: str | Sequence[str] = (),
    data: Any = None,
    time: str | float | None = None,
    minimize: str | Sequence[str] = (),
    objective: str | None = None,
    target: TargetName = None,
    sampler: str = FRONT,
    evaluator: str = AUTO,
    trials: int | None = None,
    input: str | Shape | None = None,
    classes: int | None = None,
    decisions: Mapping[str, Any] | None = None,
    device: str = "auto",
    workers: int | None = None,
    ray: str | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    teacher: Any = None,
    distil: str | None = None,
    unlabelled: str | os.PathLike[str] | None = None,
    method: str | Sequence[str] = (),
    criterion: str | None = None,
    ranks: str | None = None,
    schedule: str | None = None,
) -> Settings:
    if isinstance(space, list | tuple):
        raise InputError("a search takes one space; `nas explore` compares several")
    sources = tuple(from_) if isinstance(from_, list | tuple) else (from_,)
    for_spaces = {"space": space, "decision": decisions, "classes": classes}
    for_spaces |= {"sampler": sampler != FRONT, "evaluator": evaluator != AUTO}
    for_sources = {
        "method": method,
        "criterion": criterion,
        "ranks": ranks,
        "schedule": schedule,
        "pick": pick,
    }
    for name, value in (for_spaces if sources else for_sources).items():
        if value:
            fault = "is for searching a space, not with" if sources else "needs"
            raise InputError(f"--{name} {fault} --from")
    device_name = [Path(target).stem] if isinstance(target, str | os.PathLike) else []
    lesson = Lesson.parse(teacher, distil, unlabelled, has_own_teacher=bool(sources))
    parent = None
    if sources or teacher is not None:
        runs = (find_run(one) for one in (*sources, teacher) if one != AUTO)
        parent = next(filter(None, runs), None)
        if parent and sources and target is None:
            target = parent.profile or str(parent.target)
        own = [label(one) for one in sources if _is_users_own(one)]
        if own and data is None and parent is None:
            raise InputError(f"give --data, the labelled images to train {own[0]} on")
        data = data_source(data, parent)
    space = DEFAULT_SPACE if space is None else space
    name = "+".join(label(one).removeprefix(TIMM) for one in sources) or space_label(space)
    how, profile = find_target(target)
    limits = Budget.parse(budget, how.batch)
    shape = None if input is None else parse_shape(input)
    if data is not None and classes is not None:
        raise InputError("--classes is for designing without data; with --data, leave it out")
    if data is None and (shape is None) != (classes is None):
        raise InputError("to design without data, give both --input and --classes")
    check_range("classes", classes, 2, MAX_CLASSES)
    check_range("trials", trials, 1, 10**6)
    check_range("workers", workers, 1, MAX_WORKERS)
    check_seed(seed)
    data = DEMO if data is None and shape is None else data
    evaluator = named("evaluator", evaluator, [AUTO, *EVALUATORS])
    if data is None and evaluator not in (AUTO, PROXY.name):
        raise InputError(f"the {evaluator} evaluator needs images; give --data, or use proxy")
    names = minimize.split(",") if isinstance(minimize, str) else minimize
    metrics = tuple(dict.fromkeys(parse_metric(str(name)) for name in names))
    if len(metrics) > MAX_OBJECTIVES:
        raise InputError(f"--minimize takes up to {MAX_OBJECTIVES} costs; make the others budgets")
    subject = data_name(data) if data is not None else "x".join(map(str, shape or ()))
    amounts = [format_cost(metric, limit) for metric, limit in limits.limits.items()]
    amounts += device_name
    return Settings(
        space_label(space),
        find_space(space),
        limits,
        data,
        None if time is None else parse_duration(time),
        metrics or (next(iter(limits.limits)),),
        how,
        profile,
        named("sampler", sampler, SAMPLERS),
        evaluator,
        trials,
        shape,
        classes,
        flattened(decisions or {}),
        WorkerConfig(workers, ray, device).checked(),
        seed,
        Path(out) if out else default_out(name, subject, *amounts),
        lesson,
        sources,
        pick,
        Recipe.parse(limits, how, method, criterion, ranks, schedule),
        objective_of(objective, parent),
    )


def _is_users_own(model: Any) -> bool:
    """Such a model was not made for the demo's images."""
    is_name = isinstance(model, str | os.PathLike)
    return not is_name or names_code(os.fspath(model)) or Path(model).is_dir()


def objective_of(given: str | None, run: Run | None) -> str:
    """As given, or else as in the run that this one starts from."""
    if given is None:
        return str(run.settings["objective"]) if run else PLAIN_ACCURACY
    return named("objective", given, (PLAIN_ACCURACY, BALANCED))


def check_range(name: str, value: int | None, least: int, most: int) -> None:
    if value is not None and not (isinstance(value, int) and least <= value <= most):
        raise InputError(f"--{name} must be a whole number from {least} to {most:,}, not {value!r}")


def check_seed(seed: int) -> None:
    check_range("seed", seed, 0, 2**32 - 1)


def data_source(given: Any, run: Run | None) -> Any:
    """The data that was given, or else a run's own, or else the demo's."""
    if given is not None:
        return given
    if run is None:
        return DEMO
    if run.settings["data"] is None:
        raise InputError(f"{run.path} does not record where any data is; give --data")
    return run.settings["data"]


def data_name(data: Any) -> str:
    if not isinstance(data, str | os.PathLike):
        return "dataset"
    return named_set(data) or Path(data).resolve().stem.removesuffix(".tar")


def default_out(*parts: str) -> Path:
    return Path("runs", re.sub(r"[^\w.]+", "-", "-".join(parts)))


def read_study_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Its keys are the options of `resolve`. Paths in it are relative to the file."""
    try:
        options = tomllib.loads(read_text(Path(path)))
    except (OSError, ValueError, RecursionError) as error:
        hint = "; put a Windows path in 'single quotes'" * bool(
            re.search("Unescaped|hex value", str(error))
        )
        raise InputError(f"cannot read the study file {path} as TOML: {error}{hint}") from None
    options = {key.lower(): value for key, value in options.items()}
    for key, value in options.items():
        if key not in _KEYS:
            close = get_close_matches(key.lower(), _KEYS, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"use: {', '.join(_KEYS)}"
            raise InputError(f"{path} has an unknown key {key!r}; {hint}")
        if type(value) not in _KEYS[key]:
            wanted = {str: "text in quotes", int: "a whole number", dict: "a table"}[_KEYS[key][0]]
            raise InputError(f"{path}: {key} must be {wanted}, not {value!r}")
    for key in {"data", "out", "unlabelled"} & options.keys():
        if not (key == "data" and named_set(options[key], Path(path).parent)):
            options[key] = Path(path).parent / Path(options[key].replace("\\", "/")).expanduser()
    if "target" in options and names_file(options["target"], Path(path).parent):
        options["target"] = Path(path).parent / Path(options["target"]).expanduser()
    if "space" in options:
        given, find = options["space"], partial(relative_to, Path(path).parent)
        options["space"] = [*map(find, map(str, given))] if type(given) is list else find(given)
    if names_code(options.get("evaluator", "")):
        options["evaluator"] = relative_to(Path(path).parent, options["evaluator"])
    if "teacher" in options:
        options["teacher"] = network_relative_to(Path(path).parent, options["teacher"])
    if "from" in options:
        names = given if isinstance(given := options.pop("from"), list) else [given]
        options["from_"] = [
            one if one == AUTO else network_relative_to(Path(path).parent, str(one))
            for one in names
        ]
    return options


def flattened(decisions: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads `stage1.depth = 2` as nested tables."""
    flat: dict[str, Any] = {}
    for name, value in decisions.items():
        nested = isinstance(value, Mapping)
        flat |= flattened(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat
