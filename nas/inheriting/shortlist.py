"""What `--from auto` picks from, and whether to start from a pretrained model at all."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from typing import Any

from torch.utils.data import Dataset

from evaluators.data.decoding import natural_shape
from evaluators.data.examples import Report
from evaluators.data.sources import list_examples
from nas.inheriting.sizes import MIN_PHOTO_SIDE
from nas.models.networks import TIMM, find_source
from nas.runs.folder import RunFolder
from nas.study.planning import Throughput
from nas.study.recipes import AUTO
from nas.study.settings import Settings, resolve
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
_JUDGED_AT = 160  # pixels, at most
_ROOMY = 1.3  # times the budget: a model this large needs only a light cut
_MIN_EPOCHS = 12
_HOPELESS = 12  # times the budget, at the least size
_PEEKED_PAIRS = 16


def _networks(names: Sequence[str], task: TaskShape) -> Iterator[tuple[str, Network]]:
    """Without their weights, so nothing is downloaded."""
    for name in names:
        yield name, find_source(TIMM + name).nearest_to(task).with_classes(task.classes).network


def pick_pretrained(
    settings: Settings,
    task: TaskShape,
    deployment: Deployment,
    throughput: Throughput,
    seconds: float,
) -> str:
    """The last of the list that the budget and the time both have room for, or else the first."""
    may_download = settings.start is None
    chosen, *larger = (name for name in SHORT_LIST if may_download or downloaded(name))
    judged = task._replace(input=task.at(min(_JUDGED_AT, max(task.input[1:]))))
    for name, network in _networks(larger, judged):
        is_slow = _MIN_EPOCHS * throughput.train_images * throughput.per_image(network) > seconds
        if is_slow or settings.budget.usage(deployment.costs(network)) > _ROOMY:
            break
        chosen = name
    return TIMM + chosen


def choose_start(in_space: Settings, options: dict[str, Any], report: Report) -> Settings:
    """For options with neither a space nor a model. A run that exists goes on as it began."""
    pretrained = resolve(**options, from_=AUTO)
    for settings in (in_space, pretrained):
        if (folder := RunFolder(settings.out)).settings_file.exists():
            stored = folder.read_settings()
            return replace(pretrained if "from" in stored else in_space, start=stored.get("start"))
    if reason := _against_pretrained(in_space, report):
        return replace(in_space, start=f"the {in_space.space} space from scratch, because {reason}")
    reason = "these are photos, where that does better in less time than training from scratch"
    return replace(pretrained, start=f"a pretrained model, because {reason}")


def _against_pretrained(settings: Settings, report: Report) -> str | None:
    shape = settings.input or _peeked_shape(settings.data, report)
    if max(shape[1:]) < MIN_PHOTO_SIDE:
        return f"pretrained models are made for images of {MIN_PHOTO_SIDE} pixels and more"
    if settings.input and shape[0] != 3:
        return "pretrained models take colour images, and --input asks for grey"
    if not find_spec("timm"):
        return "timm is not installed. With it, --from auto would probably do better on photos"
    here = [name for name in SHORT_LIST if downloaded(name)]
    _, least = next(
        _networks(here or SHORT_LIST, TaskShape((3, MIN_PHOTO_SIDE, MIN_PHOTO_SIDE), 2))
    )
    deployment = Deployment(settings.target, settings.profile)
    costs, (measured,) = deployment.costs(least), deployment.measure([least])
    known = (measured.applied_to(costs) if measured else costs)._asdict()
    if any((known[key] or 0) > _HOPELESS * limit for key, limit in settings.budget.limits.items()):
        return "the budget would leave too little of a pretrained model"
    if not here:
        return (
            "no pretrained model has been downloaded. --from auto fetches one from the Hugging "
            "Face hub, and would probably do better on photos"
        )
    return None


def _peeked_shape(data: Any, report: Report) -> Shape:
    """A Dataset's items are dear to read, so only its first are."""
    if isinstance(data, Mapping):
        data = next(iter(data.values()), [])
    if isinstance(data, Iterator):
        raise InputError("an iterator can be read only once; give a list, or name the --space")
    if isinstance(data, Dataset | list) and len(few := list(islice(iter(data), _PEEKED_PAIRS))) > 3:
        data = few
    examples = list_examples(data, report).examples
    return natural_shape(examples) if examples else (1, 1, 1)
