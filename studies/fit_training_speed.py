"""Fits `UNIT_SECONDS` of evaluators/training/speed.py to timed training steps on this CPU.

    python studies/fit_training_speed.py [--networks 108] [--batch 64] [--cpu-time]

The networks are drawn in turn from every space. The fit minimises relative errors, with no negative
coefficient. It is judged on networks that it has not seen, beside the present coefficients at their
best scale for this machine. Run it on an idle machine, or with one thread and --cpu-time.
"""

import argparse
from itertools import cycle, islice
from random import Random
from time import perf_counter, process_time

import numpy as np
import torch
from scipy.optimize import nnls

import nas
from evaluators.training.speed import UNIT_SECONDS, Work, time_per_image, work_per_image
from search_spaces.errors import Unbuildable
from search_spaces.graph.costs import costs
from search_spaces.spaces.catalogue import SPACES

INPUTS = ("1x28x28", "3x32x32", "3x96x96")
MAX_DRAWS = 200  # A space that gives no small enough network in so many draws misses its turn.
TOLERANCE = 0.2


def random_networks(max_macs, rng):
    for name in cycle(SPACES):
        for _ in range(MAX_DRAWS):
            space = nas.open_space(name, input=rng.choice(INPUTS), classes=10)
            choices = {key: rng.choice(options) for key, options in space.decisions.items()}
            try:
                network = space.build(choices).network
            except Unbuildable:
                continue
            if costs(network).macs <= max_macs:
                yield network
                break


def fit(work, seconds):
    """Returns the seconds for each unit of work. The columns are scaled alike for the solver."""
    relative = work / seconds[:, None]
    scales = np.maximum(relative.max(0), 1e-30)
    return nnls(relative / scales, np.ones(len(seconds)))[0] / scales


def share_close(predicted, seconds):
    return np.mean(abs(predicted / seconds - 1) <= TOLERANCE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=int, default=108)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--max-macs", type=float, default=50e6)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread of a busy machine")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    timer = process_time if options.cpu_time else perf_counter
    cpu = torch.device("cpu")

    drawn = random_networks(options.max_macs, Random(options.seed))
    networks = list(islice(drawn, options.networks))
    work = np.array([work_per_image(network, options.batch) for network in networks])
    seconds = np.array([time_per_image(network, cpu, options.batch, timer) for network in networks])

    print("| Work | Present seconds | Fitted seconds |\n|---|--:|--:|")
    for name, present, fitted in zip(Work._fields, UNIT_SECONDS, fit(work, seconds), strict=True):
        print(f"| {name} | {present:.3g} | {fitted:.3g} |")
    held_out = [
        work[row] @ fit(np.delete(work, row, 0), np.delete(seconds, row))
        for row in range(len(networks))
    ]
    present = work @ UNIT_SECONDS
    rescaled = present * np.median(seconds / present)
    print(
        f"Within {TOLERANCE:.0%} of {len(networks)} timings: "
        f"{share_close(np.array(held_out), seconds):.0%} with the new fit, "
        f"{share_close(rescaled, seconds):.0%} with the present coefficients rescaled."
    )


if __name__ == "__main__":
    main()
