"""The entry points for one network or one space, outside any study."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evaluators.hardware.measurement import Measurement
from evaluators.hardware.target import FP32
from nas.api import entry_point
from nas.api.run import Run
from nas.files import PathLike, check_free
from nas.models.loader import load_model
from nas.models.names import find_run
from nas.models.spaces import find_space
from nas.options.declaration import parsed
from nas.options.parsing import whole_number
from nas.progress import Progress
from nas.reports.inspection import describe
from nas.runs.results import Pick
from nas.targets.lookup import TargetName, find_target
from search_spaces.errors import InputError
from search_spaces.graph.builder import Value
from search_spaces.graph.ops import Shape
from search_spaces.references import IMAGENET
from search_spaces.spaces.custom import Ask, CustomSpace
from search_spaces.spaces.space import Space, TaskShape

if TYPE_CHECKING:
    from torch import nn


@entry_point
def inspect(
    network: Any,
    *,
    pick: Pick = None,
    input: str | Shape | None = None,
    classes: int | None = None,
    target: TargetName = None,
) -> dict[str, Any]:
    """Returns a network's costs, in all and by stage.

    With a `target`, it adds the latency: predicted by a profile, and measured if that is here.
    """
    model = load_model(network, pick).sized_for(parsed("input", input))
    graph = model.with_classes(parsed("classes", classes)).network
    if target is None:
        return describe(graph)
    from nas.targets.deployment import open_deployment

    with Progress() as progress:
        deployment = open_deployment(*find_target(target), set(), 0, progress)
        progress.status("Measuring latency")
        expected, (measured,) = deployment.costs(graph), deployment.measure([graph])
    return describe(graph) | {
        **expected.counted(),
        "target": str(deployment.target),
        **deployment.describe(),
        **(measured._asdict() if measured else dict.fromkeys(Measurement._fields)),
        "predicted_latency_ms": expected.latency_ms,
        "predicted_energy_mj": expected.energy_mj,
    }


@entry_point
def load(
    network: Any,
    *,
    pick: Pick = None,
    input: str | Shape | None = None,
    classes: int | None = None,
    weights: bool = True,
) -> "nn.Module":
    """Returns any network as a module in eval mode, with any weights it has.

    It takes images in [0, 1]. Another number of `classes` gives it a new classifier.
    """
    from nas.exports.module import plain_module

    if find_run(network) and weights:
        if input or classes:
            raise InputError("a run's weights are for its own input and classes; use weights=False")
        return Run(network).module(pick)
    with Progress() as progress:
        loaded = load_model(network, pick, weights=weights, progress=progress)
    own = loaded.sized_for(parsed("input", input))
    model = own.with_classes(parsed("classes", classes))
    names = loaded.classes if model is own else None
    module = plain_module(model.network, model.weights or None, names, loaded.preprocessing)
    if loaded.is_stored and loaded.trained:  # It is an export, which knows what it has learned.
        vars(module)["loaded_from"] = (str(Path(network).resolve()), None)
    return module


@entry_point
def export(
    network: Any,
    out: PathLike,
    *,
    pick: Pick = None,
    input: str | Shape | None = None,
    classes: int | None = None,
    scratch: bool = False,
    precision: str | None = None,
    data: Any = None,
    format: str | Sequence[str] | None = None,
    max_loss: int | None = None,
) -> Path:
    """Writes a run's pick, or any network, as PyTorch source, device files and a model card."""
    if find_run(network):
        if input or classes or scratch:
            raise InputError(
                "a pick is exported as it was trained, without --input, --classes or --scratch"
            )
        return Run(network).export(out, pick, precision, data, format=format, max_loss=max_loss)
    if (precision or FP32).lower() != FP32 or data is not None:
        raise InputError("only a run can be quantised, on its images; `nas train` makes one")
    formats = parsed("format", format) or ()
    check_free(Path(out))
    from nas.exports.writing import export_model

    with Progress() as progress:
        loaded = load_model(network, pick, weights=not scratch, progress=progress)
    own = loaded.sized_for(parsed("input", input))
    model = own.with_classes(parsed("classes", classes))
    if loaded.trained and model is not own:
        raise InputError("trained weights are for their own classes; `nas train` gives them others")
    return export_model(loaded, model, Path(out), formats)


def space(function: Callable[[Value, Ask, int], Value]) -> CustomSpace:
    """Makes a search space of `function(x, choose, classes)`, which returns logits."""
    return CustomSpace(function)


@entry_point
def open_space(
    space: Any,
    *,
    input: str | Shape = IMAGENET.input,
    classes: int = IMAGENET.classes,
    decisions: Mapping[str, Any] | None = None,
) -> Space:
    """Returns a space. Its `decisions` list the options, and `network(choices)` builds one."""
    task = TaskShape(parsed("input", input), whole_number("classes", 2, 100_000)(classes))
    return find_space(space)(task).narrowed(decisions or {})
