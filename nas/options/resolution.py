"""Checking options against each other, and filling in those that depend on others."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from evaluators.compression import names
from evaluators.data import DEMO, named_set
from evaluators.hardware.target import FP32
from evaluators.tasks import TASKS
from evaluators.training import SOFT
from nas.budgets.budget import Budget
from nas.budgets.units import COUNTED, format_cost, format_shape
from nas.models.names import TIMM, find_run, is_users_own, label
from nas.models.spaces import space_label
from nas.options.declaration import (
    AUTO,
    COMPRESS,
    DEFAULT_SPACE,
    EXPLORE,
    NONE,
    OPTIONS,
    SIZE,
    TRAIN,
    Options,
    parsed,
)
from nas.options.parsing import one_of
from nas.runs.results import Results
from nas.targets.lookup import find_target
from search_spaces.errors import InputError
from search_spaces.surgery.factors import DECOMPOSITIONS
from search_spaces.user_code import names_code

_EVALUATORS = (AUTO, "proxy", "train", "supernet")
_MAX_SPACES, _MAX_SAMPLES = 12, 10_000  # of an exploration


def resolve(command: str, given: Mapping[str, Any]) -> Options:
    """Returns the checked options. `given` holds the values that the user wrote, and no others."""
    options = Options(
        command, given, **{name: parsed(name, value) for name, value in given.items()}
    )
    if options.from_ == (NONE,):
        options = replace(options, from_=())
    if not (options.space or options.from_):
        options = replace(options, space=(DEFAULT_SPACE,))
    if options.time and options.epochs:
        raise InputError("give --time or --epochs, not both")
    runs = [find_run(name) for name in (*options.from_, options.teacher) if name != AUTO]
    parent = next(filter(None, runs), None)  # Its data and its objective are the defaults.
    options = _with_data(options, parent)
    options = _with_budget(options, next(filter(None, runs[:-1]), None))
    options = _with_objective(options, parent)
    options = _with_evaluator(_with_distillation(options))
    if command == TRAIN and parent and "seed" not in options.given:
        options = replace(options, seed=parent.settings.split_seed)
    _check_networks(options)
    _check_compression(options)
    return replace(options, out=options.out or _default_out(options, runs[0]))


def resume_key(options: Options) -> dict[str, Any]:
    """Returns the options that a run must be given again to resume, as JSON."""
    key = {name: getattr(options, name) for name, option in OPTIONS.items() if option.fixed}
    spaces = space_names(options)
    samples = options.profile and options.profile.samples.encode()
    return {"command": options.command} | {
        **{name: value for name, value in key.items() if name != "from_"},
        "space": spaces if len(spaces) > 1 else next(iter(spaces), None),
        "from": [label(model) for model in options.from_],
        "budget": options.budget.limits,
        "target": str(options.target),
        "evaluator": label(options.evaluator),
        "profile_digest": samples and hashlib.sha256(samples).hexdigest()[:16],
    }


def space_names(options: Options) -> list[str]:
    """An exploration calls a space from a file by its function, unless two then have one name."""
    labels = [space_label(space) for space in options.space]
    short = [name.rpartition(":")[2] if names_code(name) else name for name in labels]
    return short if options.command == EXPLORE and len(set(short)) == len(short) else labels


def data_name(options: Options) -> str:
    if options.data is None:
        return format_shape(options.input or ())
    if not isinstance(options.data, str | os.PathLike):
        return "dataset"
    return named_set(options.data) or Path(options.data).resolve().stem.removesuffix(".tar")


def _with_data(options: Options, parent: Results | None) -> Options:
    """Without --data, it is that of the run to start from, or else the demo's."""
    if options.classes is not None and (options.data is not None or options.from_ or parent):
        raise InputError("--classes is for designing without data; with data, leave it out")
    if options.data is not None:
        return options
    if parent:
        location = parent.settings.data
        if location is None or not (named_set(location) or Path(location).exists()):
            fault = f"is no longer at {location}" if location else "is not recorded"
            raise InputError(f"the data of {parent.path} {fault}; give it with --data")
        columns = ("label", "group", "split")
        kept = {name: getattr(options, name) or getattr(parent.settings, name) for name in columns}
        return replace(options, data=location, **kept)
    if options.command != TRAIN and (own := [*filter(is_users_own, options.from_)]):
        raise InputError(f"give --data, the labelled images to train {label(own[0])} on")
    if options.from_ or options.teacher is not None or not (options.input or options.classes):
        return replace(options, data=DEMO)
    if not (options.input and options.classes and options.classes > 1):
        raise InputError("to design without data, give both --input and --classes, of 2 or more")
    return options


def _with_budget(options: Options, parent: Results | None) -> Options:
    """A run to start from gives its target. To `train`, it also gives its budget."""
    inherits = parent is not None and "target" not in options.given
    target, profile = find_target(options.given.get("target"))
    if parent and inherits:
        target, profile = parent.target, parent.profile
    if options.command != TRAIN or "budget" in options.given:
        budget = Budget.parse(options.given.get("budget", ()), target.batch)
    elif parent and _keeps_budget(parent, options):
        # Latency and energy would mean something else on another target.
        limits = parent.budget.limits.items()
        budget = Budget({key: limit for key, limit in limits if inherits or key in COUNTED})
    else:
        budget = Budget({})
    first = "macs" if options.command == TRAIN else next(iter(budget.limits))
    minimize = options.minimize or (first,)
    return replace(options, target=target, profile=profile, budget=budget, minimize=minimize)


def _keeps_budget(parent: Results, options: Options) -> bool:
    """Training makes packed weights dense again, and cannot make a slow network quicker."""
    pick = parent.pick(options.pick)
    return not (pick.origin.is_packed or parent.is_over_budget(pick))


def _with_objective(options: Options, parent: Results | None) -> Options:
    task = parent.settings.task if parent and "task" not in options.given else options.task
    objectives = [metric.name.replace("_", "-") for metric in TASKS[task].metrics]
    usual = parent.settings.objective if parent and parent.settings.task == task else objectives[0]
    objective = one_of("objective", options.objective or usual, objectives)
    return replace(options, task=task, objective=objective)


def _with_evaluator(options: Options) -> Options:
    is_exploring, evaluator = options.command == EXPLORE, options.evaluator
    if is_exploring and (callable(evaluator) or names_code(str(evaluator))):
        return options
    offered = (*_EVALUATORS, "latency") if is_exploring else _EVALUATORS
    evaluator = one_of("evaluator", evaluator, offered)
    if evaluator == "latency" and options.minimize[0] not in COUNTED:
        raise InputError("latency is compared at equal cost, so give a first --budget of MACs")
    if options.data is None and evaluator in ("train", "supernet"):
        raise InputError(f"the {evaluator} evaluator needs images; give --data, or use proxy")
    return replace(options, evaluator=evaluator)


def _with_distillation(options: Options) -> Options:
    is_asked_for = options.teacher is not None or options.unlabelled is not None
    if options.distil == NONE and is_asked_for:
        raise InputError("--distil none leaves no use for --teacher or --unlabelled")
    # A model that is being compressed can teach its own cuts.
    has_teacher = options.teacher is not None or (options.from_ and options.command != TRAIN)
    if not has_teacher and (options.unlabelled or options.distil not in (None, NONE)):
        raise InputError(f"--{'unlabelled' if options.unlabelled else 'distil'} needs a --teacher")
    if options.unlabelled and not options.unlabelled.is_dir():
        raise InputError(
            f"there is no folder {options.unlabelled}; --unlabelled takes one of images"
        )
    return replace(options, distil=options.distil or (SOFT if is_asked_for else None))


def _check_networks(options: Options) -> None:
    spaces = space_names(options)
    if len(spaces) > (_MAX_SPACES if options.command == EXPLORE else 1):
        raise InputError(f"a search takes one space, and `nas explore` up to {_MAX_SPACES}")
    if len(set(spaces)) < len(spaces):
        raise InputError(f"two of the spaces have one name: {', '.join(spaces)}")
    if options.command == EXPLORE and (options.trials or 0) * len(spaces) > _MAX_SAMPLES:
        raise InputError(f"explore takes up to {_MAX_SAMPLES:,} samples in all; lower --trials")
    if options.pick is not None and not any(find_run(m) for m in options.from_ if m != AUTO):
        raise InputError("--pick chooses from a run, and none is given to start from")
    defaults = Options(options.command)
    for needed, is_given, dependents in (
        ("--space", options.space, ("decisions", "evaluator")),
        ("--from", options.from_, ("method", "criterion", "ranks", "schedule")),
    ):
        for name in dependents:
            if not is_given and getattr(options, name) != getattr(defaults, name):
                raise InputError(f"--{name.replace('decisions', 'decision')} needs {needed}")


def _check_compression(options: Options) -> None:
    methods = options.method
    packing = options.methods_among(names.PACKING)
    masks = options.methods_among((names.KERNELS, names.WEIGHTS))
    if packing and SIZE not in options.budget.limits:
        raise InputError(
            f"--method {packing[0]} shrinks only the stored file, not MACs or latency; "
            "give a size, as in --budget 200KB"
        )
    if packing and options.target.precision != FP32:
        raise InputError(f"--method {packing[0]} would not shrink an int8 target's file")
    if len(masks) > 1:
        raise InputError("give --method kernels or weights, not both")
    if options.methods_among(names.GROWING) not in ((), methods):
        raise InputError("--method wider and deeper grow a network, and go with no other")
    only_decomposes = methods and methods == options.methods_among(DECOMPOSITIONS)
    if options.ranks != names.BUDGET and not only_decomposes:
        raise InputError(
            f"--ranks {options.ranks} needs a --method from {', '.join(DECOMPOSITIONS)} alone"
        )
    if options.criterion and methods and names.CHANNELS not in methods:
        if not masks:
            raise InputError("--criterion needs --method channels, kernels or weights")
        if options.criterion not in names.MASK_CRITERIA:
            raise InputError(
                f"--criterion {options.criterion} ranks whole channels; for {masks[0]}, "
                f"choose from: {', '.join(names.MASK_CRITERIA)}"
            )


def _default_out(options: Options, first_run: Results | None) -> Path:
    models = [label(model).removeprefix(TIMM) for model in options.from_]
    amounts = [format_cost(metric, limit) for metric, limit in options.budget.limits.items()]
    if options.command == EXPLORE:
        parts = [EXPLORE, *space_names(options), data_name(options), *amounts]
    elif options.command == TRAIN and first_run:
        is_same_data = data_name(options) == first_run.settings.data_name
        number = str(first_run.pick(options.pick).id)
        parts = [*models, number, "trained" if is_same_data else data_name(options)]
    elif options.command == TRAIN:
        parts = [*models, data_name(options)]
    else:
        parts = ["+".join([*space_names(options), *models]), data_name(options), *amounts]
        if isinstance(options.given.get("target"), str | os.PathLike):
            parts.append(Path(options.given["target"]).stem)
        if options.command == COMPRESS:
            parts += options.method or ["compressed"]
    return Path("runs", re.sub(r"[^\w.]+", "-", "-".join(parts)))
