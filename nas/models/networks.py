"""Finding the network that a name means. PyTorch is imported only for a foreign one."""

import os
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from nas.budgets.units import format_shape
from nas.runs.run import Pick, Run, open_run
from search_spaces.errors import InputError, Unbuildable
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape
from search_spaces.graph.rewriting import retargeted
from search_spaces.graph.serialization import from_json
from search_spaces.references import REFERENCES
from search_spaces.spaces.resolution import LADDER
from search_spaces.spaces.space import TaskShape
from search_spaces.user_code import load_object, names_code

if TYPE_CHECKING:
    from torch import Tensor

    from search_spaces.importing.models import Foreign

TIMM = "timm:"
NETWORK_FILE = "network.json"  # in an export
_LARGEST_FILE = 16_000_000


class Found(NamedTuple):
    network: Network
    weights: "dict[str, Tensor] | None" = None  # those that a foreign model came with
    trained: bool = False
    credit: str = ""  # for those weights

    def with_classes(self, classes: int | None) -> "Found":
        """Another number of classes leaves the classifier without weights."""
        if classes in (None, self.network.classes):
            return self
        network = retargeted(self.network, None, classes)
        return self._replace(network=network).without_classifier()

    def without_classifier(self) -> "Found":
        nodes = self.network.nodes
        last = tuple(f"{node.name}." for node in nodes[self.network.classifier or len(nodes) :])
        kept = {
            key: value for key, value in (self.weights or {}).items() if not key.startswith(last)
        }
        return self._replace(weights=kept or None)


class Source(NamedTuple):
    """A network that can be had for several inputs."""

    name: str
    input: Shape  # its own
    at: Callable[[Shape], Found]  # may raise `Unbuildable`
    keeps_channels: bool = False  # its weights need them
    sized: bool = False  # its input was chosen for the user's images

    def sized_for(self, shape: Shape | None) -> Found:
        try:
            return self.at(shape or self.input)
        except Unbuildable as error:
            size = format_shape(shape or self.input)
            raise InputError(
                f"{self.name} cannot take {size} images; give another --input ({error})"
            ) from None

    def for_scaling(self, task: TaskShape) -> Found:
        """For its own input or, if that was only a guess, for the task's."""
        try:
            return self.at(self.input)
        except Unbuildable:
            return self.nearest_to(task)

    def nearest_to(self, task: TaskShape) -> Found:
        """For the task's input if it runs on that, or else for the next usual size that it does."""
        if self.sized:
            return self.sized_for(None)
        task = (
            task._replace(input=(self.input[0], *task.input[1:])) if self.keeps_channels else task
        )
        longest, channels = max(task.input[1:]), task.input[0]
        sizes = sorted(
            {*LADDER, self.input[1]}, key=lambda size: (size < longest, abs(size - longest))
        )
        for shape in (task.input, *((channels, size, size) for size in sizes)):
            try:
                return self.at(shape)
            except Unbuildable:
                continue
        return self.sized_for(task.input)


def find_run(name: Any) -> Run | None:
    if isinstance(name, Run):
        return name
    if not isinstance(name, str | os.PathLike) or name in REFERENCES:
        return None
    is_export = Path(name, NETWORK_FILE).exists()
    return open_run(name) if Path(name).is_dir() and not is_export else None


def find_source(name: Any, pick: Pick = None, *, weights: bool = False) -> Source:
    """A run's pick, a reference, a network or its file, `timm:NAME`, `FILE.py:NAME` or a module.

    timm's weights are downloaded only if `weights` are wanted.
    """
    if run := find_run(name):
        return _stored(str(run.path), run.network(pick))
    if pick is not None:
        raise InputError(f"--pick chooses from a run, and {label(name)} is not one")
    if isinstance(name, Network):
        return _stored(label(name), name)
    if not isinstance(name, str | os.PathLike):
        from search_spaces.importing.models import own_model

        return _foreign(label(name), own_model(lambda: name, label(name)))
    name = os.fspath(name)
    if reference := REFERENCES.get(name.lower().replace("-", "_")):
        classes = reference.task.classes
        return Source(
            name, reference.task.input, lambda at: Found(reference.build(TaskShape(at, classes)))
        )
    if name.startswith(TIMM):
        from search_spaces.importing.models import timm_model

        return _foreign(name, timm_model(name.removeprefix(TIMM), weights))
    if names_code(name):
        from search_spaces.importing.models import own_model

        return _foreign(name, own_model(lambda: load_object(name), name))
    return _stored(name, read_network(Path(name)))


def label(source: Any) -> str:
    """A short name, without folders."""
    if isinstance(source, str | os.PathLike):
        return Path(source).name.removesuffix(".json") or Path(source).resolve().name
    if isinstance(source, Run):
        return source.path.resolve().name
    return str(getattr(source, "__name__", type(source).__name__))


def network_relative_to(folder: Path, name: str) -> str:
    is_path = name.lower() not in REFERENCES and not name.startswith(TIMM)
    return str(folder / Path(name).expanduser()) if is_path else name


def _stored(name: str, network: Network) -> Source:
    return Source(name, network.input, lambda at: Found(retargeted(network, at, None)), sized=True)


def _foreign(name: str, foreign: "Foreign") -> Source:
    def at(shape: Shape) -> Found:
        module = foreign.imported(shape)
        return Found(module.network, module.state_dict(), foreign.trained, foreign.credit)

    return Source(name, foreign.input, at, keeps_channels=True)


def read_network(path: Path) -> Network:
    path = path / NETWORK_FILE if path.is_dir() else path
    if not path.is_file():
        close = get_close_matches(path.name.lower(), REFERENCES, n=3)
        hint = (
            f"did you mean {' or '.join(close)}?" if close else "`nas inspect` lists the references"
        )
        raise InputError(
            f"{path} is no run, network file, reference network, timm:NAME or FILE.py:NAME; {hint}"
        )
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{path} is over 16 MB, too large for a network's JSON file")
    try:
        return from_json(path.read_bytes())
    except InputError as error:
        raise InputError(f"{path}: {error}; give an export's network.json") from None
