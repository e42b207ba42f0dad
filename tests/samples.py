"""Data, networks and commands that several test files use."""

import subprocess
import sys
from random import Random

import numpy as np
import torch
from PIL import Image

from search_spaces.backends.module import NetworkModule
from search_spaces.spaces import named_space
from search_spaces.spaces.space import Task

CLASSES = ["&lt;b [blue] 'bold'", "=green", "röd"]  # markup that every file system allows
TASKS = [
    Task((1, 28, 28), 10),
    Task((3, 32, 32), 100),
    Task((3, 45, 80), 2),
    Task((3, 224, 224), 1000),
]
NAS = [sys.executable, "-m", "nas"]


def picture(label, rng, size=(24, 20)):
    """Noise with a tint that gives the class away."""
    pixels = rng.integers(0, 180, (size[1], size[0], 3), np.uint8)
    pixels[:, :, label % 3] += 40
    return Image.fromarray(pixels)


def write_folder(root, classes, count, rng):
    for label, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for index in range(count):
            picture(label, rng, (24 + index % 3, 20)).save(root / name / f"{index}.png")


def random_network(seed, widest=3.0):
    rng = Random(seed)
    space = named_space("mobile", TASKS[seed % len(TASKS)])
    choices = {name: rng.choice(options) for name, options in space.decisions.items()}
    choices["width"] = rng.choice([w for w in space.decisions["width"] if w <= widest])
    return space.build(choices).network


def small_network(task, **choices):
    space = named_space("mobile", task)
    pinned = {"resolution": max(task.input[1:]), "width": 0.25} | choices
    return space.narrowed(pinned).build({}).network


def lively_module(network):
    """With statistics that keep signals alive, so that comparing outputs means something."""
    torch.manual_seed(0)
    module = NetworkModule(network)
    for name, value in module.state_dict().items():
        if name.endswith(("norm.weight", "norm.bias", "normalize.mean", "normalize.std")):
            value.uniform_(0.3, 1.0)
    torch.optim.swa_utils.update_bn([torch.rand(16, *network.input)], module)
    return module.eval()


def cli(*arguments, **options):
    return subprocess.run([*NAS, *map(str, arguments)], capture_output=True, text=True, **options)
