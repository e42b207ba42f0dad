"""Data, networks and commands that several test files use."""

import subprocess
import sys
from collections import OrderedDict
from random import Random

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

import nas
from evaluators.runtimes.onnx_runtime import open_session
from evaluators.training.initialization import initialise
from nas.reports.summary import summarize
from nas.runs.results import Results
from search_spaces.backends.module import NetworkModule
from search_spaces.backends.onnx import to_onnx
from search_spaces.backends.source import to_source
from search_spaces.blocks.heads import pooled_classifier
from search_spaces.blocks.layers import conv_norm
from search_spaces.blocks.residual import Residual, basic
from search_spaces.graph import ops
from search_spaces.graph.builder import start
from search_spaces.graph.costs import costs
from search_spaces.graph.serialization import from_json, to_json
from search_spaces.spaces.space import TaskShape

CLASSES = ["&lt;b [blue] 'bold'", "=green", "röd"]  # markup that every file system allows
TASKS = [
    TaskShape((1, 28, 28), 10),
    TaskShape((3, 32, 32), 100),
    TaskShape((3, 45, 80), 2),
    TaskShape((3, 224, 224), 1000),
]
NAS = [sys.executable, "-m", "nas"]


def picture(label, rng, size=(24, 20)):
    """Noise with a tint that gives the class away."""
    pixels = rng.integers(0, 180, (size[1], size[0], 3), np.uint8)
    pixels[:, :, label % 3] += 40
    return Image.fromarray(pixels)


def striped(label, rng, size=(24, 20)):
    """Noise in a random tint. Only its stripes give the class away: across, down, or none."""
    rows, columns = np.mgrid[: size[1], : size[0]]
    wave = np.sin((rows, columns, 0 * rows)[label % 3] * rng.uniform(0.8, 1.1) + rng.uniform(0, 7))
    wave = 45 * (wave - wave.mean())[..., None]
    pixels = rng.uniform(100, 150, 3) + wave + rng.uniform(-50, 50, (size[1], size[0], 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_folder(root, classes, count, rng, picture=picture):
    for label, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for index in range(count):
            picture(label, rng, (24 + index % 3, 20)).save(root / name / f"{index}.png")


def named_space(name, task):
    return nas.open_space(name, input=task.input, classes=task.classes)


def random_network(seed, widest=3.0, name="mobile", tasks=TASKS):
    rng = Random(seed)
    space = named_space(name, tasks[seed % len(tasks)])
    choices = {name: rng.choice(options) for name, options in space.decisions.items()}
    choices["width"] = rng.choice([w for w in space.decisions.get("width", [0]) if w <= widest])
    return space.build(choices).network


def small_network(task, **choices):
    space = named_space("mobile", task)
    pinned = {"resolution": max(task.input[1:]), "width": 0.25} | choices
    return space.narrowed(pinned).build({}).network


def enlivened(module, shape, count=8):
    """With weights and statistics that keep signals alive, so that equal outputs mean something."""
    torch.manual_seed(0)
    for name, value in module.state_dict().items():
        if value.is_floating_point() and value.squeeze().ndim < 2 and "running" not in name:
            value.uniform_(*(-0.2, 0.2) if name.endswith("bias") else (0.5, 1.0))
    for layer in module.eval().modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.training, layer.momentum = True, 1.0
    with torch.no_grad():
        module(varied_images(count, shape))
    for name, value in module.named_buffers():
        if name.endswith("running_var"):
            value += 0.02 * value.mean() + 1e-5  # or rounding errors would explode
    return module.eval()


def varied_images(count, shape):
    """They differ in colour and contrast too, which survives pooling."""
    tint, contrast = torch.rand(2, count, shape[0], 1, 1)
    return tint + contrast * (torch.rand(count, *shape) - tint)


def lively_module(network):
    torch.manual_seed(0)
    module = NetworkModule(network)
    initialise(module)
    return enlivened(module, network.input)


def source_model(network):
    names = {"OrderedDict": OrderedDict, "Tensor": torch.Tensor, "nn": torch.nn, "torch": torch}
    exec(to_source(network), names)
    return names["Model"]


def assert_close(found, expected, tolerance=1e-4):
    """Relative to the largest logit. The two first images must give different ones."""
    allowed = tolerance * expected.abs().max().item()
    assert (expected[0] - expected[1]).abs().max() > 3 * allowed
    torch.testing.assert_close(found, expected, atol=allowed, rtol=0)


@torch.no_grad()
def assert_all_forms_agree(module, tolerance=1e-4):
    """The module, its source, its ONNX file and its JSON."""
    network, images = module.network, varied_images(3, module.network.input)
    expected = module(images)
    assert from_json(to_json(network)) == network

    written = source_model(network)().eval()
    written.load_state_dict(module.state_dict())
    assert torch.equal(written(images), expected)

    model = to_onnx(network, module.state_dict())
    onnx.checker.check_model(model, full_check=True)
    (logits,) = open_session(model).run(None, {"input": images.numpy()})
    assert_close(torch.from_numpy(logits), expected, tolerance)


def torch_counts(module, shape):
    """MACs, parameters and stored bytes."""
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        module.eval()(torch.zeros(1, *shape, device=next(module.parameters()).device))
    stored = sum(value.numel() for value in module.state_dict().values() if value.ndim)
    return counter.get_total_flops() // 2, sum(p.numel() for p in module.parameters()), 4 * stored


def assert_costs_equal_torchs(network):
    with torch.device("meta"):
        module = NetworkModule(network)
    assert costs(network)[:3] == torch_counts(module, network.input)


def simulated_ms(network):
    """A device that pays for each call and each MAC."""
    convolutions = sum(isinstance(node.op, ops.Conv) for node in network.nodes)
    return 0.05 + costs(network).macs / 2e7 + 0.004 * convolutions


def residual_network(width=24, shape=(3, 20, 24)):
    x = conv_norm(start(shape), "stem", width, 3, 2, activation="relu")
    x = basic(basic(x, "block1", Residual(width)), "block2", Residual(2 * width, 2))
    return pooled_classifier(x, 3).finish()


def macs(run, share):
    """Returns a budget of this share of the best network's MACs."""
    return f"{int(share * Results(run).pick().costs.macs)}MACs"


def text_of(run):
    summary = summarize(Results(run), every_candidate=True)
    return " ".join([*summary.findings, *(str(table) for table in summary.tables)])


def val_accuracy(run):
    return Results(run).pick().result.val["accuracy"]


def slow_except(cases, quick):
    """Returns parameters of which only the `quick` ones run without --slow."""
    return [pytest.param(case, marks=[] if case in quick else pytest.mark.slow) for case in cases]


def cli(*arguments, **options):
    return subprocess.run([*NAS, *map(str, arguments)], capture_output=True, text=True, **options)
