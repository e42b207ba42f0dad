"""Every option, declared once.

The command line, the study file and the check on resuming are all made from these declarations. A
command takes the options that its function in `nas.api` has as keywords.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from evaluators.compression import names
from evaluators.data import DOWNLOADS, DataSource
from evaluators.hardware.target import Target
from evaluators.runtimes import FORMATS
from evaluators.tasks import TASKS
from evaluators.training import AUGMENTATIONS, LESSONS, USUAL_AUGMENTATIONS
from nas.budgets.budget import Budget
from nas.budgets.units import parse_duration, parse_metric, parse_shape
from nas.options.parsing import as_tuple, comma_separated, flattened, one_of, whole_number
from nas.samplers import SAMPLERS
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape

SEARCH, COMPRESS, EXPLORE, TRAIN = "search", "compress", "explore", "train"
AUTO, NONE, ONE_SHOT, GRADUAL = "auto", "none", "one-shot", "gradual"
DEFAULT_SECONDS = 300.0
DEFAULT_SPACE = "mobile"
MAX_COSTS = 3
SIZE = "weight_bytes"  # the cost that a budget such as 4MB limits
SPACE_FORMS = "a name from `nas spaces`, scale:NETWORK, FILE.py:NAME or nni:NAME"
MODEL_FORMS = (
    "a run, an export, FILE.onnx, timm:NAME, torchvision:NAME or FILE.py:NAME (add ,weights=FILE "
    "for a checkpoint)"
)

# `--help` shows the options in these groups.
NETWORKS, DATA, BUDGET, TIME = "networks", "data", "budget and device", "time"
STRATEGY, COMPRESSION, TEACHER = (
    "search strategy and training",
    "changing a trained model",
    "teachers",
)
WORKERS, OUTPUT = "where to train", "output"


class Option(NamedTuple):
    group: str
    metavar: str | None  # A switch has none.
    help: str
    parse: Callable[[Any], Any] = lambda value: value
    repeatable: bool = False
    is_number: bool = False
    fixed: bool = False  # A run resumes only if this has not changed.


def _option(*arguments: Any, default: Any = None, **keywords: Any) -> Any:
    return field(
        default_factory=lambda: default, metadata={"option": Option(*arguments, **keywords)}
    )


def _number(name: str, least: int, most: int) -> dict[str, Any]:
    return {"parse": whole_number(name, least, most), "is_number": True}


def _parse_methods(value: Any) -> tuple[str, ...]:
    given = {one_of("method", word, [AUTO, *names.METHODS]) for word in comma_separated(value)}
    if AUTO in given and len(given) > 1:
        raise InputError("--method auto stands alone; name each method, or none")
    return tuple(method for method in names.METHODS if method in given)


def _parse_augmentations(value: Any) -> tuple[str, ...]:
    given = {one_of("augmentation", w, [*AUGMENTATIONS, NONE]) for w in comma_separated(value)}
    return tuple(name for name in AUGMENTATIONS if name in given)


def _parse_costs(value: Any) -> tuple[str, ...]:
    costs = tuple(dict.fromkeys(map(parse_metric, comma_separated(value))))
    if len(costs) > MAX_COSTS:
        raise InputError(f"--minimize takes up to {MAX_COSTS} costs; make the others budgets")
    return costs


def _parse_threshold(value: Any) -> float:
    with suppress(TypeError, ValueError):
        if 0 <= float(value) <= 1:
            return float(value)
    raise InputError(f"--threshold is a confidence from 0 to 1, such as 0.9, not {value!r}")


# fmt: off
@dataclass(frozen=True)
class Options:
    """The options of a command that writes a run. `resolve` makes them."""

    command: str
    given: Mapping[str, Any] = field(default_factory=dict)  # as the user wrote them
    start: str | None = None  # why it starts as it does, if the user left that open
    backbones: tuple[str, ...] = ()  # the pretrained ones that `from_=AUTO` stands for
    is_dry_run: bool = False

    space: tuple[Any, ...] = _option(
        NETWORKS, "NAME", f"{SPACE_FORMS}; explore takes several (default: {DEFAULT_SPACE})",
        as_tuple, default=(), repeatable=True, fixed=True)
    from_: tuple[Any, ...] = _option(
        NETWORKS, "MODEL", f"start from trained weights: auto, none, {MODEL_FORMS} (default: for "
        "photos, the space's pretrained members)",
        as_tuple, default=(), repeatable=True, fixed=True)
    pick: str | int | None = _option(
        NETWORKS, "P", "which network of a run: best (default), at-budget, an id, or a budget")
    decisions: Mapping[str, Any] = _option(
        NETWORKS, "NAME=A,B", "pin or narrow a decision: resolution=96,128 or 'stage*.kernel=3'",
        flattened, default={}, repeatable=True, fixed=True)
    scratch: bool = _option(NETWORKS, None, "leave the network's own weights unused", default=False)
    input: Shape | None = _option(
        NETWORKS, "CxHxW", "the image size, as in 3x224x224 (default: the data's or the network's)",
        parse_shape, fixed=True)
    classes: int | None = _option(
        NETWORKS, "N", "the number of classes, where there is no data",
        fixed=True, **_number("classes", 1, 100_000))

    data: Any = _option(
        DATA, "PATH", "a folder per class; a CSV, zip, tar, npz, Parquet, IDX or CIFAR file; or "
        f"{', '.join(DOWNLOADS)} (default: a run's own data, or else the demo's)")
    label: tuple[str, ...] = _option(
        DATA, "COLUMN", "the column of labels, or folder or subfolder; several columns are one-hot "
        "(default: found by its heading)",
        as_tuple, default=(), repeatable=True)
    group: str | None = _option(
        DATA, "COLUMN", "the column, such as a patient's id, whose images stay in one split; "
        "or none")
    split: str | None = _option(DATA, "COLUMN", "the column that says train, val or test; or none")
    task: str = _option(
        DATA, "T", f"what to predict: {', '.join(TASKS)} (default: classify)",
        lambda name: one_of("task", name, TASKS), default="classify", fixed=True)
    objective: str = _option(
        DATA, "O", "what to rank by: accuracy (default) or balanced-accuracy", fixed=True)

    budget: Budget = _option(
        BUDGET, "B", "a hard limit: 300M-MACs, 0.6GFLOPs, 2M-params, 5ms, 500fps, 4MB, 256KB-RAM "
        "or 20mJ", repeatable=True, fixed=True)
    minimize: tuple[str, ...] = _option(
        BUDGET, "COSTS", "the front's costs: up to three of macs,params,size,memory,latency,energy "
        "(default: the first budget's)", _parse_costs, default=(), fixed=True)
    target: Target = _option(
        BUDGET, "T", "a profile file, or this machine as in onnxruntime,int8,threads=2,batch=8; "
        "also litert, tflite-micro, openvino, torch or cuda "
        " (default: onnxruntime,fp32,threads=1,batch=1)", fixed=True)
    profile: Any = None  # the target's `Profile`, if it was given as one

    time: float | None = _option(
        TIME, "T", "the time for everything, as in 90s or 1h30m (default: 5m)", parse_duration)
    epochs: int | None = _option(
        TIME, "N", "train for N epochs, however long it takes", **_number("epochs", 1, 100_000))
    trials: int | None = _option(
        TIME, "N", "try N candidates, or for explore N of each space (default: as time allows)",
        **_number("trials", 1, 10**6))

    sampler: str = _option(
        STRATEGY, "S", f"what proposes candidates: {', '.join(SAMPLERS)} (default: front)",
        lambda name: one_of("sampler", name, SAMPLERS), default="front", fixed=True)
    evaluator: Any = _option(
        STRATEGY, "E", "what ranks a space's candidates: auto (default), proxy, train or supernet; "
        "for explore also latency or FILE.py:NAME", default=AUTO, fixed=True)

    augment: tuple[str, ...] = _option(
        STRATEGY, "A", f"how training changes images: any of {','.join(AUGMENTATIONS)}, or none "
        "(default: all but light)",
        _parse_augmentations, default=USUAL_AUGMENTATIONS, fixed=True)

    method: tuple[str, ...] = _option(
        COMPRESSION, "M", f"how to change the model: auto (default), {', '.join(names.METHODS)}",
        _parse_methods, default=(), repeatable=True, fixed=True)
    criterion: str | None = _option(
        COMPRESSION, "C", f"what ranks channels or weights: {', '.join(names.CRITERIA)} (default: "
        "novelty, or magnitude for weights)", partial(one_of, "criterion", names=names.CRITERIA),
        fixed=True)
    ranks: str = _option(
        COMPRESSION, "R", "what sets the ranks of decompositions: budget (default), energy or vbmf",
        partial(one_of, "rank rule", names=names.RANK_RULES), default=names.BUDGET, fixed=True)
    schedule: str | None = _option(
        COMPRESSION, "S", "one-shot (default for layers and channels) or gradual",
        partial(one_of, "schedule", names=(ONE_SHOT, GRADUAL)), fixed=True)

    teacher: Any = _option(TEACHER, "MODEL", f"also learn from {MODEL_FORMS}")
    distil: str | None = _option(
        TEACHER, "D", "what to learn from it: soft (default), logits, hints, attention or none",
        partial(one_of, "way to distil", names=(*LESSONS, NONE)), fixed=True)
    unlabelled: Path | None = _option(TEACHER, "DIR", "more images, for it to label", Path)

    device: str = _option(
        WORKERS, "D", "cpu, cuda, cuda:1, mps… (default: a GPU if one works)", default=AUTO)
    workers: int | None = _option(
        WORKERS, "N", "trainings at once (default: the quickest)", **_number("workers", 1, 1024))
    ray: str | None = _option(WORKERS, "ADDRESS", "train on Ray: local, auto, or a HOST:PORT")
    seed: int = _option(
        WORKERS, "N", "for the split, sampling and training (default: 0)",
        default=0, fixed=True, **_number("seed", 0, 2**32 - 1))

    out: Path = _option(OUTPUT, "PATH", "where to write (a run's default is under runs/)", Path)
    quiet: bool = _option(OUTPUT, None, "print no progress", default=False)

    @property
    def data_source(self) -> DataSource:
        return DataSource(self.data, self.label, self.group, self.split)

    @property
    def has_heats(self) -> bool:
        """Whether each source has a short turn first, and only the best gets the rest."""
        return bool(self.backbones and self.space)

    def methods_among(self, group: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(method for method in self.method if method in group)


OPTIONS: dict[str, Option] = {
    **{each.name: each.metadata["option"] for each in fields(Options) if each.metadata},
    # No command that writes a run takes these.
    "precision": Option(BUDGET, "P", "of the device's files: fp32 or int8 (default: the target's)"),
    "format": Option(
        BUDGET, "F", f"files to write beside the target's: {', '.join(FORMATS)}",
        lambda value: tuple(one_of("format", word, FORMATS) for word in comma_separated(value)),
        repeatable=True),
    "max_loss": Option(
        BUDGET, "POINTS", "the accuracy that int8 may lose (default: 2)",
        **_number("max-loss", 0, 100)),
    "kit": Option(BUDGET, "DIR", "write networks to time on another device; or their folder"),
    "timings": Option(BUDGET, "CSV", "the timings that came back from that device"),
    "port": Option(OUTPUT, "N", "on 127.0.0.1 (default: a free one)", **_number("port", 0, 65535)),
    "html": Option(OUTPUT, "FILE", "write one offline file, and serve nothing"),
    "threshold": Option(OUTPUT, "X", "give no label below this confidence", _parse_threshold),
    "unfamiliar": Option(OUTPUT, None, "flag images that are unlike the training data"),
    "brief": Option(OUTPUT, None, "skip the search for wrong labels, and the corrupted images"),
    "sheets": Option(OUTPUT, "DIR", "draw each class, the copies and the conflicts, as JPEG files"),
    "photos": Option(OUTPUT, None, "with --html, include the best network's mistaken photos"),
    "dry_run": Option(OUTPUT, None, "print the plan and stop"),
    "csv": Option(OUTPUT, None, "print every row as CSV"),
    "json": Option(OUTPUT, None, "print one JSON object on stdout"),
}
# fmt: on


def parsed(name: str, value: Any) -> Any:
    """Returns the checked value of one option. None stands for an option that was not given."""
    return None if value is None else OPTIONS[name].parse(value)
