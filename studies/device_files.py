"""Checks random networks of every space on each runtime: outputs, file sizes and arenas.

python studies/device_files.py [--count 3] [--seed 7] 2> /dev/null

TFLite Micro prints an error for every arena that is too small.
"""

import argparse
from bisect import bisect_left
from collections import defaultdict
from itertools import islice
from random import Random

import numpy as np
import torch

import nas
from evaluators.hardware.random_weights import noise_pixels
from evaluators.runtimes import FORMATS, ConversionError
from evaluators.runtimes.tflite_micro import open_interpreter
from search_spaces.backends.module import NetworkModule
from search_spaces.graph.costs import costs
from search_spaces.spaces.catalogue import SPACES
from search_spaces.spaces.random_choices import draw

INPUTS = ("1x28x28", "3x32x32", "3x45x80")
MAX_MACS = 2e7


def small_networks(name, rng):
    while True:
        space = nas.open_space(name, input=rng.choice(INPUTS), classes=10)
        network = space.build(draw(space, rng)).network
        if costs(network).macs <= MAX_MACS:
            yield network


def smallest_arena(file, predicted):
    def loads(size):
        try:
            return bool(open_interpreter(file, size))
        except RuntimeError:
            return False

    sizes = range(predicted // 2, predicted + 1, 16)
    return sizes[min(len(sizes) - 1, bisect_left(sizes, True, key=loads))]


def module_with_statistics(network, pixels):
    """Batch norms that have seen the images keep the activations from fading."""
    module = NetworkModule(network).use_batch_statistics()
    for layer in module.modules():
        layer.momentum = 0.9
    module(pixels / 255)
    return module.eval()


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--count", type=int, default=3, help="of each space")
    parser.add_argument("--seed", type=int, default=7)
    options = parser.parse_args()
    rng, rows, arenas = Random(options.seed), defaultdict(list), []
    torch.manual_seed(options.seed)
    networks = [n for name in SPACES for n in islice(small_networks(name, rng), options.count)]
    for network in networks:
        pixels = noise_pixels(4, network.input)
        module = module_with_statistics(network, pixels)
        expected = module(pixels / 255)
        for runtime in FORMATS.values():
            for precision in runtime.precisions:
                try:
                    file = runtime.convert(network, module.state_dict(), precision, pixels)
                except ConversionError as refusal:
                    print(refusal)
                    continue
                predicted = runtime.costs(network, precision)
                error = (runtime.outputs(file, pixels) - expected).norm() / expected.norm()
                rows[runtime.name, precision].append((error, len(file) / predicted.weight_bytes))
                if not runtime.can_time:
                    arena = predicted.peak_memory_bytes
                    arenas.append(arena / smallest_arena(file, arena) - 1)
    print("| Runtime | Precision | Networks | Median error | Worst | Size, of the predicted |")
    print("|---|---|--:|--:|--:|--:|")
    for (name, precision), results in rows.items():
        errors, sizes = np.array(results).T
        figures = f"{np.median(errors):.1g} | {errors.max():.1g}"
        spread = f"{sizes.min():.1%} to {sizes.max():.1%}"
        print(f"| {name} | {precision} | {len(errors)} | {figures} | {spread} |")
    print(f"The predicted arena is {min(arenas):.1%} to {max(arenas):.1%} above the smallest.")


if __name__ == "__main__":
    main()
