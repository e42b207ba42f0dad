"""Loads a state dict or a training checkpoint into a module, and runs none of the file's code."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from search_spaces.errors import InputError

State = dict[str, Tensor]

_WRAPPERS = {"module", "_orig_mod"}  # DataParallel and torch.compile add these to the keys.
# These counters take no part in inference. The last two are left behind by the thop profiler.
_COUNTERS = ("num_batches_tracked", "total_ops", "total_params")
CLASS_NAME_KEYS = ("class_to_idx", "classes", "class_names")


class _Inert:
    """Stands in for every class and function that a checkpoint names, and only keeps its state."""

    state: Any = None

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


# PyTorch's restricted reader fills only plain dictionaries.
_STAND_INS: dict[str, Any] = {"collections.defaultdict": lambda *_: {}}


def load_checkpoint(module: nn.Module, path: Path, key: str | None = None) -> Any:
    """Gives the module the file's weights, and returns any class names that the file holds.

    `key` says where in the checkpoint the weights lie, for one that holds several sets.
    """
    content = _read(path)
    own = {_bare(name): name for name in module.state_dict() if not name.endswith(_COUNTERS)}
    stored = _with_pruning_applied(dict(_tensors(content, "", set())), own)
    state = _matching_set(stored, [*own], path, key)
    if missing := [name for name in own if name not in state]:
        raise _other_architecture(path, f"it lacks {_some(missing)}")
    children = {name.partition(".")[0] for name in own}
    # A wrapper's own vectors, such as a loss's class weights, are no sign of another architecture.
    if extra := [
        name
        for name, value in state.items()
        if name not in own and (value.ndim > 1 or name.partition(".")[0] in children)
    ]:
        raise _other_architecture(path, f"it also has {_some(extra)}")
    _assign(module, {full: state[name] for name, full in own.items()}, path)
    facts = content if isinstance(content, Mapping) else {}
    return next((facts[name] for name in CLASS_NAME_KEYS if name in facts), None)


def _read(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"there is no file of weights at {path}")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        is_zip = zipfile.is_zipfile(path)  # Files from before PyTorch 1.6 are not.
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else []
        stand_ins: list[Any] = [(_STAND_INS.get(name, _Inert), name) for name in named]
        with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # A damaged file can raise nearly anything, with advice that is unsafe.
        raise InputError(
            f"cannot read the tensors of {path}: it is damaged, is TorchScript, or cannot be "
            "opened without running its code. Save model.state_dict(), or load it in FILE.py:NAME"
        ) from None


def _tensors(content: Any, path: str, visited: set[int]) -> Iterator[tuple[str, Tensor]]:
    """Yields each tensor under its dotted path. A pickled module reads as its state dict."""
    if isinstance(content, Tensor) and not path.endswith(_COUNTERS):
        yield _bare(path), content
    elif isinstance(content, _Inert) and isinstance(content.state, dict):
        for part in ("_parameters", "_buffers", "_modules"):
            yield from _tensors(content.state.get(part), path, visited)
    elif isinstance(content, Mapping) and id(content) not in visited:
        for key, value in content.items():
            yield from _tensors(value, f"{path}.{key}", visited | {id(content)})


def _bare(name: str) -> str:
    return ".".join(part for part in name.split(".") if part and part not in _WRAPPERS)


def _with_pruning_applied(stored: State, own: Mapping[str, str]) -> State:
    """`torch.nn.utils.prune` saves a weight as its original and a mask."""
    if not any(name.endswith("_orig") for name in own):
        for name in [name.removesuffix("_orig") for name in stored if name.endswith("_orig")]:
            if f"{name}_mask" in stored:
                stored[name] = stored.pop(f"{name}_orig") * stored.pop(f"{name}_mask")
    return stored


def _matching_set(stored: State, own: list[str], path: Path, key: str | None) -> State:
    """Returns the tensors under the prefix that holds the architecture's first weight."""
    prefixes = [name.removesuffix(own[0]) for name in stored if f".{name}".endswith(f".{own[0]}")]
    if not prefixes:
        raise _other_architecture(path, f"it has no {own[0]}, but {_some([*stored])}")
    sets = {
        prefix.rstrip("."): _with_plain_classifier(_under(prefix, stored), own)
        for prefix in prefixes
    }
    matches = {prefix: len(state.keys() & own) for prefix, state in sets.items()}
    sets = {prefix: sets[prefix] for prefix in sets if matches[prefix] == max(matches.values())}
    first, *others = sets.values()
    if key is None and all(_are_equal(first, other) for other in others):
        return first
    if key is None or _bare(key) not in sets:
        options = " or ".join(f",key={prefix}" for prefix in sets)
        raise InputError(f"say which weights of {path} to use: add {options} to the name")
    return sets[_bare(key)]


def _under(prefix: str, stored: State) -> State:
    return {
        name.removeprefix(prefix): value
        for name, value in stored.items()
        if name.startswith(prefix)
    }


def _with_plain_classifier(state: State, own: list[str]) -> State:
    """Tutorials replace `fc` with `Sequential(Dropout, Linear)`, which saves it as `fc.1`."""
    scope = own[-1].rpartition(".")[0]
    nested = [name for name in state if re.fullmatch(rf"{re.escape(scope)}\.\d+\.\w+", name)]
    if len({name.rpartition(".")[0] for name in nested}) != 1:
        return state
    renamed = {name: f"{scope}.{name.rpartition('.')[2]}" for name in nested}
    return {renamed.get(name, name): value for name, value in state.items()}


def _are_equal(state: State, other: State) -> bool:
    return state.keys() == other.keys() and all(state[name].equal(other[name]) for name in state)


def _assign(module: nn.Module, state: State, path: Path) -> None:
    """The number of classes and of the image's channels follow the file. No other size may."""
    own = module.state_dict()
    kernels = [name for name, value in own.items() if value.ndim > 1]
    for name, value in state.items():
        expected = list(own[name].shape)
        if value.ndim == len(expected) > 0 and kernels:
            if expected[0] == len(own[kernels[-1]]):
                expected[0] = len(value)
            if name == kernels[0]:
                expected[1] = value.shape[1]
        if list(value.shape) != expected:
            sizes = f"{tuple(value.shape)} in place of {tuple(own[name].shape)}"
            raise _other_architecture(path, f"its {name} has the shape {sizes}")
    for name, tensor in module.state_dict(keep_vars=True).items():
        if name in state:
            tensor.data = state[name].detach().to(tensor.dtype).clone()


def _other_architecture(path: Path, reason: str) -> InputError:
    return InputError(
        f"{path} is for another architecture: {reason}. Name the one that it was trained in, or "
        "build that in FILE.py:NAME"
    )


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more if names else "no tensors"
