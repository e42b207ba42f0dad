"""The one loader of networks and their weights. PyTorch is imported only where it is needed."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evaluators.model import Model, read_weights
from nas.budgets.units import format_shape
from nas.models.class_order import with_two_logits
from nas.models.names import (
    NETWORK_FILE,
    TIMM,
    TORCHVISION,
    find_run,
    label,
    names_onnx,
    split_settings,
)
from nas.progress import Progress
from nas.runs.results import Pick, Results
from search_spaces.errors import InputError, Unbuildable
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape
from search_spaces.graph.rewriting import retargeted
from search_spaces.graph.serialization import from_json
from search_spaces.references import REFERENCES
from search_spaces.spaces.resolution import LADDER
from search_spaces.spaces.space import TaskShape
from search_spaces.user_code import names_code

if TYPE_CHECKING:
    from evaluators.data.provenance import Provenance
    from search_spaces.importing.models import Foreign

PROVENANCE_FILE = "provenance.bin"  # Runs and exports both have it.
TESTED_FILE = "test_digests.txt"  # An export has it, in place of a run's split.
_MAX_NETWORK_BYTES = 16_000_000
_WEIGHT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar", ".pkl")

Normalization = tuple[Sequence[float], Sequence[float]]  # the mean and the standard deviation


@dataclass(frozen=True)
class LoadedModel:
    """A network that can be had for several inputs, and what is known of its weights."""

    name: str
    input: Shape  # its own
    at: Callable[[Shape], Model]  # This may raise `Unbuildable`.
    is_stored: bool = False  # It comes from a run or a file, and so keeps its input by default.
    keeps_channels: bool = False  # Its weights need as many as its own input has.

    trained: bool = False
    credit: str = ""
    classes: Sequence[str] | None = None  # in the order of its outputs, if it names them
    preprocessing: Mapping[str, Any] = field(default_factory=dict)
    # This is built in, but is only a guess: the user may have normalised otherwise.
    assumed_normalization: Normalization | None = None
    has_merged_norms: bool = False  # Its batch norms were merged into its convolutions.
    is_imported: bool = False  # It was trained elsewhere, so its class names are no proof of fit.

    provenance: "Provenance | None" = None  # the images that it has seen, if they are known
    tested: frozenset[str] = frozenset()  # the digests of the images that it was tested on
    caveats: Sequence[str] = ()  # those of the run that trained it
    split_seed: int | None = None
    data_digest: str | None = None
    run: Results | None = None

    def sized_for(self, shape: Shape | None) -> Model:
        try:
            return self.at(shape or self.input)
        except Unbuildable as error:
            size = format_shape(shape or self.input)
            raise InputError(
                f"{self.name} cannot take {size} images; give another --input ({error})"
            ) from None

    def nearest_to(self, task: TaskShape) -> Model:
        """Returns it for the task's input if it runs on that, or else for the next usual size."""
        if self.is_stored:
            return self.sized_for(None)
        channels = self.input[0] if self.keeps_channels else task.input[0]
        own, longest = (channels, *task.input[1:]), max(task.input[1:])
        sides = sorted({*LADDER, self.input[1]}, key=lambda s: (s < longest, abs(s - longest)))
        for shape in (own, *((channels, side, side) for side in sides)):
            try:
                return self.at(shape)
            except Unbuildable:
                continue
        return self.sized_for(own)


def load_model(
    name: Any, pick: Pick = None, *, weights: bool = False, progress: Progress | None = None
) -> LoadedModel:
    """Loads a run's pick, an export, a reference, a network or its file, or a foreign model.

    Stored weights are read, and published ones are downloaded, only if `weights` are wanted.
    """
    if run := find_run(name):
        return _from_run(run, pick, weights)
    if pick is not None:
        raise InputError(f"--pick chooses from a run, and {label(name)} is not one")
    if isinstance(name, Network):
        return _stored(label(name), Model(name, {}))
    if not isinstance(name, str | os.PathLike):
        return _from_module(name, weights)
    name, settings = split_settings(os.fspath(name))
    if name.startswith((TIMM, TORCHVISION)) or names_code(name) or names_onnx(name):
        return _from_name(name, settings, weights, progress or Progress(quiet=True))
    if settings or Path(name).suffix.lower() in _WEIGHT_SUFFIXES:
        raise InputError(_needs_architecture(name, settings))
    if reference := REFERENCES.get(name.lower().replace("-", "_")):
        shape, classes = reference.task
        return LoadedModel(
            name, shape, lambda at: Model(reference.build(TaskShape(at, classes)), {})
        )
    if weights and Path(name).is_dir():
        return _from_export(Path(name))
    return _stored(label(name), Model(read_network(Path(name)), {}))


def _needs_architecture(name: str, settings: Mapping[str, str]) -> str:
    if Path(name).suffix.lower() in _WEIGHT_SUFFIXES:
        return (
            f"{name} holds weights, so name their architecture too, as in "
            f"torchvision:resnet18,weights={name}; timm:NAME and FILE.py:NAME also take weights="
        )
    is_reference = name.lower() in REFERENCES
    hint = f"; say whose {name} it is, as in torchvision:{name} or timm:{name}" * is_reference
    return (
        f"{next(iter(settings))}= can follow only timm:NAME, torchvision:NAME, FILE.py:NAME or "
        f"FILE.onnx{hint}"
    )


def read_network(path: Path) -> Network:
    path = path / NETWORK_FILE if path.is_dir() else path
    if not path.is_file():
        close = " or ".join(get_close_matches(path.name.lower(), REFERENCES, n=3))
        hint = f"did you mean {close}?" if close else "`nas inspect` lists the references"
        raise InputError(
            f"{path} is no run, network file, reference network, FILE.onnx, timm:NAME, "
            f"torchvision:NAME or FILE.py:NAME; {hint}"
        )
    if path.stat().st_size > _MAX_NETWORK_BYTES:
        raise InputError(f"{path} is over 16 MB, too large for a network's JSON file")
    try:
        return from_json(path.read_bytes())
    except InputError as error:
        raise InputError(f"{path}: {error}; give an export's network.json") from None


def run_provenance(run: Results) -> "Provenance":
    """A run of format 1 has only the digests of its own images, which match no altered copy."""
    from evaluators.data.provenance import Provenance

    if (file := run.folder.provenance_file).exists():
        return _read_provenance(file)
    split = run.folder.read_split()
    return Provenance.from_digests(split["train"].values(), split["val"].values())


def _read_provenance(file: Path) -> "Provenance":
    from evaluators.data.provenance import Provenance

    try:
        return Provenance.from_bytes(file.read_bytes())
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _stored(name: str, model: Model) -> LoadedModel:
    def at(shape: Shape) -> Model:
        return Model(retargeted(model.network, shape, None), model.weights)

    return LoadedModel(name, model.network.input, at, is_stored=True)


def _from_run(run: Results, pick: Pick, weights: bool) -> LoadedModel:
    candidate, settings, name = run.pick(pick), run.settings, label(run.path)
    is_trained = weights and candidate.result is not None
    model = run.model(candidate) if is_trained else Model(candidate.network, {})
    loaded = replace(_stored(name, model), run=run, split_seed=settings.split_seed)
    if not is_trained:
        return loaded
    return replace(
        loaded,
        trained=True,
        credit=_credit(f"the run {name}", candidate.origin.credit),
        classes=settings.class_names,
        preprocessing=settings.preprocessing,
        provenance=run_provenance(run),
        tested=run.folder.read_tested(),
        caveats=settings.caveats,
        data_digest=settings.data_digest,
    )


def _from_export(folder: Path) -> LoadedModel:
    from evaluators.compression.packing import unpack
    from search_spaces.backends.module import NetworkModule

    network, seen = read_network(folder), folder / PROVENANCE_FILE
    weights, tested = read_weights(folder / "model.safetensors"), folder / TESTED_FILE
    try:
        card = json.loads((folder / "model.json").read_bytes())
        if not (card["trained"] or card["weights_from"]):
            return _stored(label(folder), Model(network, {}))
        names = [*map(str, card["classes"])]  # A network without names has numbers.
        if card["packed"]:
            weights = unpack(weights, NetworkModule(network).state_dict())
        return replace(
            _stored(label(folder), Model(network, Model(network, weights).module().state_dict())),
            trained=card["trained"],
            credit=_credit(f"the export {label(folder)}", card["weights_from"]),
            classes=names if card["data"] or names != [*map(str, range(len(names)))] else None,
            preprocessing=card.get("preprocessing", {}),
            provenance=_read_provenance(seen) if seen.exists() else None,
            tested=frozenset(tested.read_text("ascii").split() if tested.exists() else ()),
            caveats=card["caveats"],
            split_seed=card.get("split_seed"),
            data_digest=card.get("data_digest"),
        )
    except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{folder} is not a whole export ({reason}); export it again") from None


def _from_name(
    name: str, settings: Mapping[str, str], weights: bool, progress: Progress
) -> LoadedModel:
    """Loads a model from a library, a Python file or an ONNX file."""
    from evaluators.data.provenance import Provenance
    from nas.models.foreign import open_foreign

    foreign = open_foreign(name, settings, weights, progress)
    title = label(settings["weights"]) if "weights" in settings else label(name)
    if name.startswith((TIMM, TORCHVISION)) and not settings:  # Its publisher says how to use it.
        seen = Provenance.imagenet() if foreign.saw_imagenet else None
        return replace(_imported(name, foreign, weights), provenance=seen)
    file = Path(name.rpartition(":")[0]).expanduser()
    is_export = file.name == "model.py" and (file.parent / NETWORK_FILE).exists() and not settings
    loaded = _own(title, foreign, weights, (file.parent, None) if is_export else None)
    if foreign.is_fixed_size:
        loaded = replace(loaded, at=_stored(title, loaded.sized_for(None)).at, is_stored=True)
    is_given = "mean" in settings or "std" in settings
    return replace(loaded, assumed_normalization=None) if is_given else loaded


def _from_module(module: Any, weights: bool) -> LoadedModel:
    from search_spaces.importing.models import own_model

    # A module from `Run.module` or `nas.load` says where its weights came from.
    name, origin = label(module), getattr(module, "loaded_from", None)
    return _own(name, own_model(lambda: module, name), weights, origin)


def _own(name: str, foreign: "Foreign", weights: bool, origin: Any) -> LoadedModel:
    """Loads the user's model. `origin` is the run or export and the pick that it came from."""
    loaded = _imported(name, foreign, weights)
    if not (weights and origin and Path(origin[0]).is_dir()):
        return replace(loaded, assumed_normalization=(foreign.mean, foreign.std))
    past = load_model(*origin, weights=True)
    stored, own = past.sized_for(None).weights, foreign.module.state_dict()
    if not all(
        key in stored and value.to(stored[key]).equal(stored[key]) for key, value in own.items()
    ):
        # The user has changed it since, perhaps by training on other images.
        return replace(loaded, provenance=past.provenance, caveats=[unknown_past(name)])
    return replace(past, name=name, at=loaded.at, run=None)


def unknown_past(name: str) -> str:
    return (
        f"It is not known which images {name} has learned. If any are among those held out, these "
        "accuracies are too high; train, val and test folders keep your own split."
    )


def _imported(name: str, foreign: "Foreign", weights: bool) -> LoadedModel:
    @cache
    def at(shape: Shape) -> Model:
        module = foreign.imported(shape)
        model = Model(module.network, module.state_dict())
        if foreign.classes and len(foreign.classes) == 2:
            model = with_two_logits(model)
        if foreign.classes and len(foreign.classes) != model.network.classes:
            raise InputError(
                f"{name} has {model.network.classes:,} outputs, but {len(foreign.classes):,} "
                "class names; give one name for each output"
            )
        return model if weights else Model(model.network, {})

    trained = weights and foreign.trained
    credit = (foreign.credit or name) if weights else ""
    return LoadedModel(
        name,
        foreign.input,
        at,
        keeps_channels=True,
        trained=trained,
        credit=credit,
        classes=foreign.classes,
        has_merged_norms=foreign.has_merged_norms,
        is_imported=True,
    )


def _credit(name: str, earlier: str | None) -> str:
    return f"{name}, from {earlier}" if earlier else name
