"""Opens an NNI `ModelSpace` as a space. Each design is frozen by NNI, and then imported."""

import logging
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import lru_cache
from inspect import isfunction
from itertools import chain, islice
from random import Random
from typing import Any
from warnings import catch_warnings

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from search_spaces.errors import InputError, Unbuildable
from search_spaces.graph.network import Network
from search_spaces.graph.rewriting import as_logits, retargeted
from search_spaces.importing.models import checked_copy, input_channels
from search_spaces.importing.tracing import trace
from search_spaces.spaces.custom import MAX_OPTIONS
from search_spaces.spaces.resolution import resolutions
from search_spaces.spaces.space import Choose, Decisions, Option, Space, TaskShape
from search_spaces.user_code import blamed, needing_extra

# These four limits were chosen by hand.
_MIN_SIDE = 32  # NNI's networks keep their strides, so smaller images gain them little.
_GRANULARITY = 4  # At this granularity, NNI turns a continuous range into 15 points.
_MAX_CHECKS = 8  # This many designs are compared with their imports when a space is opened.
_DRAWS = 200  # This many random choices are tried against the space's constraints.
_RANDOM_FILLS = {"uniform_", "normal_", "kaiming_uniform_", "erfinv_"}


def hub_space(name: str) -> Any:
    # On import, NNI binds its log to stdout as it then is, and warns of torch's newer classes.
    with needing_extra("nni"), redirect_stdout(sys.stderr), catch_warnings(action="ignore"):
        from nni.nas.hub import pytorch as hub
    spaces = {key: kind for key, kind in vars(hub).items() if isinstance(kind, type)}
    if name not in spaces:
        raise InputError(f"NNI's hub has no space {name!r}; choose from: {', '.join(spaces)}")
    return spaces[name]


def nni_space(name: str, source: Any, task: TaskShape) -> Space:
    """Returns the space of `source`: a `ModelSpace`, its class, or a function that makes one."""
    space = source
    if isinstance(source, type) or (isfunction(source) and not _needs_arguments(source)):
        with blamed(name), torch.random.fork_rng(devices=[]):
            space = source()
    if "ModelSpace" not in {kind.__name__ for kind in type(space).__mro__}:
        raise InputError(
            f"{name} is neither a function under @nas.space nor an NNI ModelSpace; to resize one "
            f"model, use --space scale:{name}"
        )
    from nni.mutable import Categorical, CategoricalMultiple, Numerical
    from nni.nas.space import model_context

    logging.getLogger("nni").setLevel(logging.WARNING)  # Some spaces log every design.
    values = {
        label: _values(label, mutable)
        for label, mutable in space.simplify().items()
        if isinstance(mutable, Categorical | CategoricalMultiple | Numerical)
    }
    if "resolution" in values:
        raise InputError(f"{name} has a choice labelled 'resolution', which is ours; rename it")
    decisions: Decisions = {label: tuple(options) for label, options in values.items()}

    def sample(options: tuple[Option, ...]) -> dict[str, Any]:
        return {label: values[label][option] for label, option in zip(values, options, strict=True)}

    def frozen(options: tuple[Option, ...]) -> nn.Module:
        if problem := space.check_contains(sample(options)):
            raise Unbuildable(f"the choices break a constraint of {name}: {problem}")
        # This gives what `space.freeze` does, without copying every option first.
        with blamed(name), torch.random.fork_rng(devices=[]), model_context(sample(options)):
            module: nn.Module = space.trace_symbol(*space.trace_args, **space.trace_kwargs)
        return module.eval()

    @lru_cache(maxsize=4096)
    def network(resolution: int, options: tuple[Option, ...]) -> Network:
        with _WithoutRandomWeights():
            module = frozen(options)
        shape = task.at(resolution)
        traced = trace(module, (input_channels(module), *shape[1:])).network
        return retargeted(as_logits(traced), shape, task.classes)

    examples = _examples(decisions, lambda options: space.contains(sample(options)))
    sizes = _sizes(name, task, lambda size: network(size, examples[0]))
    for options in examples:  # An unsupported operation is then refused before the search starts.
        module = frozen(options)
        checked_copy(module, (input_channels(module), *task.at(sizes[0])[1:]))

    def assemble(choose: Choose, task: TaskShape) -> Network:
        return network(choose("resolution"), tuple(map(choose, values)))

    return Space(name, task, {"resolution": sizes, **decisions}, assemble)


def _needs_arguments(function: Callable[..., Any]) -> bool:
    return function.__code__.co_argcount > len(function.__defaults__ or ())


def _values(label: str, mutable: Any) -> dict[Option, Any]:
    """Returns NNI's values, by the plain options that stand for them. Numbers are sorted."""
    values = list(islice(mutable.grid(granularity=_GRANULARITY), MAX_OPTIONS + 1))
    if len(values) > MAX_OPTIONS:
        raise InputError(f"the choice {label!r} has over {MAX_OPTIONS:,} options; split it")
    if all(type(value) in (bool, int, float) for value in values):
        return {value: value for value in sorted(values)}
    return {_text(value): value for value in values}


def _text(value: Any) -> str:
    """Returns a value as text without commas, which separate options on the command line."""
    if isinstance(value, list | tuple):
        return "+".join(map(_text, value)) or "none"
    return str(getattr(value, "__name__", value))


def _examples(
    decisions: Decisions, allowed: Callable[[tuple[Option, ...]], bool]
) -> list[tuple[Option, ...]]:
    """Returns a few designs: all first options, then all second ones, and so on.

    Random designs replace those that break a constraint.
    """
    rng = Random(0)
    lists = list(decisions.values())
    count = min(_MAX_CHECKS, max(map(len, lists), default=1))
    in_turn = [tuple(options[at % len(options)] for options in lists) for at in range(count)]
    drawn = (tuple(map(rng.choice, lists)) for _ in range(_DRAWS))
    examples = list(islice(filter(allowed, chain(in_turn, drawn)), count))
    if not examples:
        raise InputError(f"none of {_DRAWS} random choices meets the space's constraints")
    return examples


def _sizes(name: str, task: TaskShape, build: Callable[[int], Network]) -> tuple[int, ...]:
    sizes = []
    failure = None
    for size in resolutions(task, _MIN_SIDE):
        try:
            build(size)
            sizes.append(size)
        except Unbuildable as error:
            failure = error
    if not sizes:
        raise InputError(f"{name} does not run at the data's size; give --input. Here {failure}")
    return tuple(sizes)


class _WithoutRandomWeights(TorchFunctionMode):
    """Skips drawing weights, which takes most of the time of freezing a design."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ in _RANDOM_FILLS:
            return (args[0] if args else kwargs["tensor"]).detach().zero_()
        return func(*args, **(kwargs or {}))
