"""What `--from auto` picks from, and whether to start from a pretrained model at all."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice

from torch.utils.data import Dataset

from evaluators.data.decoding import natural_shape
from evaluators.data.examples import Report
from evaluators.data.provenance import Provenance
from evaluators.data.sources import list_examples
from evaluators.training.speed import Speed
from nas.execution.inputs import Inputs
from nas.execution.throughput import Throughput
from nas.models.loader import load_model
from nas.models.names import TIMM
from nas.options.declaration import AUTO, DEFAULT_SECONDS, DEFAULT_SPACE, SEARCH, Options
from nas.options.resolution import resolve
from nas.runs.folder import RunFolder
from nas.sources.pretrained.sizes import MIN_PHOTO_SIDE
from nas.targets.deployment import Deployment
from search_spaces.errors import InputError
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape
from search_spaces.importing.models import downloaded
from search_spaces.spaces.space import TaskShape

# Cheapest first. All were trained on ImageNet-1k, and timm gives their licence as Apache 2.0.
SHORT_LIST = (
    "mobilenetv3_small_100.lamb_in1k",
    "mobilenetv4_conv_small.e2400_r224_in1k",
    "mobilenetv2_100.ra_in1k",
    "resnet50.a1_in1k",
)
# The data is split before one of those is picked, so this stands for whichever it will be.
IMAGENET_WEIGHTS = replace(load_model("resnet50"), provenance=Provenance.imagenet())

# These were chosen by hand, on TrashNet.
_COMPARED_AT = 160  # pixels, at most
_LIGHT_CUT = 1.3  # times the budget
_MIN_EPOCHS = 12
_HOPELESS = 12  # times the budget, at the least size
_PEEKED_PAIRS = 16


def pick_pretrained(inputs: Inputs) -> str:
    """Returns the last of the list that the budget and the time have room for, or the first."""
    options, folder, task = inputs.options, inputs.setup.folder, inputs.shape
    if folder.settings_file.exists() and (earlier := folder.read_stored().get(AUTO)):
        return str(earlier)
    may_download = options.start is None
    chosen, *larger = (name for name in SHORT_LIST if may_download or downloaded(name))
    throughput = Throughput(Speed.measure(inputs.setup.device), inputs)
    task = task._replace(input=task.at(min(_COMPARED_AT, max(task.input[1:]))))
    for name in larger:
        network = _network(name, task)
        seconds = _MIN_EPOCHS * throughput.train_images * throughput.per_image(network)
        usage = options.budget.usage(inputs.deployment.costs(network))
        if seconds > (options.time or DEFAULT_SECONDS) or usage > _LIGHT_CUT:
            break
        chosen = name
    return TIMM + chosen


def choose_start(in_space: Options, report: Report) -> Options:
    """Decides between the default space and a pretrained model. A run goes on as it began."""
    pretrained = resolve(SEARCH, {**in_space.given, "from_": AUTO})
    for options in (in_space, pretrained):
        if (folder := RunFolder(options.out)).settings_file.exists():
            stored = folder.read_stored()
            return replace(
                pretrained if stored.get("from") else in_space, start=stored.get("start")
            )
    if reason := _against_pretrained(in_space, report):
        return replace(in_space, start=f"the {DEFAULT_SPACE} space from scratch, because {reason}")
    reason = "these are photos, where that does better in less time than training from scratch"
    return replace(pretrained, start=f"a pretrained model, because {reason}")


def _network(name: str, task: TaskShape) -> Network:
    """It comes without its weights, so nothing is downloaded."""
    return load_model(TIMM + name).nearest_to(task).with_classes(task.classes).network


def _against_pretrained(options: Options, report: Report) -> str | None:
    shape = options.input or _peeked_shape(options, report)
    if max(shape[1:]) < MIN_PHOTO_SIDE:
        return f"pretrained models are made for images of {MIN_PHOTO_SIDE} pixels and more"
    if options.input and shape[0] != 3:
        return "pretrained models take colour images, and --input asks for grey"
    if not find_spec("timm"):
        return "timm is not installed. With it, --from auto would probably do better on photos"
    here = [name for name in SHORT_LIST if downloaded(name)]
    least = _network((here or SHORT_LIST)[0], TaskShape((3, MIN_PHOTO_SIDE, MIN_PHOTO_SIDE), 2))
    deployment = Deployment(options.target, options.profile)
    costs, (measured,) = deployment.costs(least), deployment.measure([least])
    known = (measured.applied_to(costs) if measured else costs)._asdict()
    if any((known[key] or 0) > _HOPELESS * limit for key, limit in options.budget.limits.items()):
        return "the budget would leave too little of a pretrained model"
    if not here:
        return (
            "no pretrained model has been downloaded. --from auto fetches one from the Hugging "
            "Face hub, and would probably do better on photos"
        )
    return None


def _peeked_shape(options: Options, report: Report) -> Shape:
    """A Dataset's items are slow to read, so only its first ones are."""
    data = options.data
    if isinstance(data, Mapping):
        data = next(iter(data.values()), [])
    if isinstance(data, Iterator):
        raise InputError("an iterator can be read only once; give a list, or name the --space")
    if isinstance(data, Dataset | list) and len(few := list(islice(iter(data), _PEEKED_PAIRS))) > 3:
        data = few
    examples = list_examples(replace(options.data_source, location=data), report).examples
    return natural_shape(examples) if examples else (1, 1, 1)
