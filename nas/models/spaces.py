"""Finding the space that a name means."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

from nas.models.loader import LoadedModel, load_model
from nas.models.names import label, model_relative_to
from search_spaces.errors import InputError, Unbuildable
from search_spaces.graph.network import Network
from search_spaces.spaces.catalogue import SPACES
from search_spaces.spaces.custom import CustomSpace
from search_spaces.spaces.scaled import scaled_space
from search_spaces.spaces.space import Space, TaskShape
from search_spaces.user_code import load_object, names_code

SCALE, NNI = "scale:", "nni:"
FORMS = (f"{SCALE}NETWORK", "FILE.py:NAME", f"{NNI}NAME")

DIGESTED_NETWORKS = 3


def find_space(source: Any) -> Callable[[TaskShape], Space]:
    """Refuses a wrong name now; the space itself is made once the task is known."""
    name = space_label(source)
    if isinstance(source, str):
        if name in SPACES:
            return SPACES[name]
        if source.startswith(SCALE) and source != SCALE:
            loaded = load_model(source.removeprefix(SCALE))
            return lambda task: scaled_space(name, _network_to_scale(loaded, task), task)
        if source.startswith(NNI):
            from search_spaces.importing.nni_spaces import hub_space

            source = hub_space(source.removeprefix(NNI))
        elif names_code(source):
            source = load_object(source)
        else:
            choices = ", ".join([*SPACES, *FORMS])
            raise InputError(f"there is no space named {source!r}; choose from: {choices}")
    if isinstance(source, CustomSpace):
        return lambda task: source.for_task(name, task)
    from search_spaces.importing.nni_spaces import nni_space

    return lambda task: nni_space(name, source, task)


def _network_to_scale(loaded: LoadedModel, task: TaskShape) -> Network:
    """Returns it for its own input or, if that was only a guess, for the task's."""
    try:
        return loaded.at(loaded.input).network
    except Unbuildable:
        return loaded.nearest_to(task).network


def space_label(source: Any) -> str:
    """Returns a name without folders, so that a run resumes from any of them."""
    if not isinstance(source, str):
        return label(source.function if isinstance(source, CustomSpace) else source)
    if source.startswith(SCALE):
        return SCALE + label(source.removeprefix(SCALE))
    return source.lower() if source.lower() in SPACES else label(source)


def space_relative_to(folder: Path, name: str) -> str:
    """Returns the name of a space, with any path in it taken as relative to `folder`."""
    if name.startswith(SCALE):
        return SCALE + model_relative_to(folder, name.removeprefix(SCALE))
    return str(folder / Path(name).expanduser()) if names_code(name) else name


def space_digest(space: Space) -> str:
    """The digest changes with the space's decisions, and with most changes to what they build."""
    rng, parts = Random(0), [repr(space.decisions)]
    for _ in range(DIGESTED_NETWORKS):
        choices = {name: rng.choice(options) for name, options in space.decisions.items()}
        try:
            parts.append(space.build(choices).network.fingerprint)
        except Unbuildable:
            continue
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]
