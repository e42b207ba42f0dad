"""Trains the sample of `mobile` networks that `ranking_quality.py` checks scores against.

    python studies/mobile_sample.py CIFAR_FOLDER [--networks 13]

Draws take the space's styles and its whole range by turns. Each network is trained briefly and
long, from the same seed. Results are added to results/mobile_sample.jsonl, so a stop loses little.
"""

import argparse
import json
from pathlib import Path
from random import Random

import torch

import nas
from evaluators.data.dataset import load_dataset
from evaluators.training.trainer import RECIPE, Job, train
from nas.budgets.budget import Budget
from nas.samplers.budget_fitting import budget_usage, fit
from nas.samplers.extremes import smallest_within
from search_spaces.spaces.random_choices import draw, draw_styled

RESULTS = Path(__file__).parent / "results" / "mobile_sample.jsonl"
EPOCHS = {"short": 0.2, "long": 5}
MACS = (1.6e6, 3.2e6)


def mobile():
    return nas.open_space("mobile", input="3x32x32", classes=10)


def read_sample():
    return [*map(json.loads, RESULTS.read_text().splitlines())] if RESULTS.exists() else []


def drawn(number):
    rng, budget = Random(f"sample {number}"), Budget({"macs": MACS[number // 4 % len(MACS)]})
    space = mobile().narrowed({"resolution": [24, 32], "depth": [0.25, 0.5], "*.kernel": 3})
    choices = draw(space, rng) if number % 4 == 3 else draw_styled(space, number % 4, rng)
    return fit(space, choices, budget_usage(budget), smallest_within(space, budget).choices, rng)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--networks", type=int, default=13)
    args = parser.parse_args()
    data = load_dataset(args.data)
    for number in range(len(read_sample()), args.networks):
        proposal = drawn(number)
        row = {"recipe": RECIPE, "macs": proposal.costs.macs}
        for name, epochs in EPOCHS.items():
            job = Job(proposal.network, round(epochs * len(data.train)))
            row[name] = train(job, data, torch.device("cpu")).validation.metrics["accuracy"]
        print(row, flush=True)
        with RESULTS.open("a") as file:
            print(json.dumps(row | {"choices": proposal.used}), file=file)


if __name__ == "__main__":
    main()
