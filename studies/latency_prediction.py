"""Profiles this machine, then predicts networks that the profile has not seen.

python studies/latency_prediction.py [--target T] [--count 100] [--seed 5]
"""

import argparse
from itertools import islice
from random import Random
from time import perf_counter

import numpy as np

import nas
from evaluators.hardware.latency import Benchmarker
from search_spaces.graph.costs import costs
from search_spaces.references import REFERENCES
from search_spaces.spaces.catalogue import SPACES

TASKS = (("1x28x28", 10), ("3x32x32", 100), ("3x150x150", 6), ("3x224x224", 1000))
MIN_MACS, MAX_MACS = 1e6, 600e6
KNOWN = (
    *(
        "mobilenet_v1",
        "mobilenet_v2",
        "mobilenet_v3_small",
        "mobilenet_v3_large",
        "efficientnet_b0",
    ),
    *("shufflenet_v2_x1_0", "squeezenet1_1", "regnet_y_400mf", "googlenet", "resnet18", "resnet50"),
    *("densenet121", "vgg11"),
)


def unseen(name, rng):
    """Every decision is drawn uniformly and alone, which is not how a profile draws them."""
    spaces = [nas.open_space(name, input=shape, classes=classes) for shape, classes in TASKS]
    while True:
        space = rng.choice(spaces)
        choices = {key: rng.choice(options) for key, options in space.decisions.items()}
        network = space.build(choices).network
        if MIN_MACS <= costs(network).macs <= MAX_MACS:
            yield network


def timed(bench, networks):
    """The median of five interleaved timings, twice over."""
    return [np.array([one.latency_ms for one in bench.measure(networks, 5, 5)]) for _ in range(2)]


def within(found, truth):
    return f"{np.mean(abs(found / truth - 1) <= 0.1):.1%}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("spaces", nargs="*", default=[*SPACES, "scale:resnet18"])
    parser.add_argument("--target")
    parser.add_argument("--count", type=int, default=100, help="three times as many for mobile")
    parser.add_argument("--seed", type=int, default=5)
    options = parser.parse_args()
    began = perf_counter()
    profile = nas.profile(options.target, quiet=True)
    print(f"{profile} took {perf_counter() - began:.0f} s; {profile.latency.errors}\n")
    bench, seconds = Benchmarker(profile.target, profile.reference_ms), []

    print("| Space | Networks | Within 10% | Median error | A repeat | MACs alone |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in options.spaces:
        count = options.count * (3 if name == "mobile" else 1)
        networks, predicted = list(islice(unseen(name, Random(options.seed)), count)), []
        for network in networks:
            began = perf_counter()
            predicted.append(profile.latency(network))
            seconds.append(perf_counter() - began)
        truth, repeat = timed(bench, networks)
        # The baseline is fitted to these very networks, for relative error like ours.
        macs = np.array([[costs(one).macs, 1] for one in networks])
        line = macs @ np.linalg.lstsq(macs / truth[:, None], np.ones(count), rcond=None)[0]
        error = f"{np.median(abs(predicted / truth - 1)):.1%}"
        shares = [within(predicted, truth), error, within(repeat, truth), within(line, truth)]
        print(f"| `{name}` | {count} | {' | '.join(shares)} |", flush=True)
    median, p95 = 1000 * np.quantile(seconds, [0.5, 0.95])
    print(f"\nA prediction takes {median:.2f} ms, and {p95:.2f} ms at the 95th percentile.\n")

    print("| Reference | Measured ms | Predicted ms | Error |\n|---|--:|--:|--:|")
    for name in KNOWN:
        network = REFERENCES[name].build(REFERENCES[name].task)
        truth, guess = bench.measure([network], 5, 5)[0].latency_ms, profile.latency(network)
        print(f"| `{name}` | {truth:.2f} | {guess:.2f} | {guess / truth - 1:+.0%} |", flush=True)


if __name__ == "__main__":
    main()
