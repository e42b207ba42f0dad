"""The model that `--from auto` cuts, where no whole backbone fits or a method is named."""

from dataclasses import replace

from evaluators.data.provenance import Provenance
from evaluators.training.speed import Speed
from nas.execution.inputs import Inputs
from nas.execution.throughput import Throughput
from nas.models.loader import load_model
from nas.models.names import TIMM
from nas.options.declaration import AUTO, DEFAULT_SECONDS
from search_spaces.graph.network import Network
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


def pick_pretrained(inputs: Inputs) -> str:
    """Returns the last of the list that the budget and the time have room for, or the first."""
    options, folder, task = inputs.options, inputs.setup.folder, inputs.shape
    if folder.settings_file.exists() and (earlier := folder.read_stored().get(AUTO)):
        return str(earlier)
    chosen, *larger = SHORT_LIST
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


def _network(name: str, task: TaskShape) -> Network:
    """It comes without its weights, so nothing is downloaded."""
    return load_model(TIMM + name).nearest_to(task).with_classes(task.classes).network
