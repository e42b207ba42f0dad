"""Fit the weights of `screening.prior` again, to `mobile` networks trained for equal times.

    python studies/fit_prior.py CIFAR_FOLDER [--networks 59] [--seconds 60]

Validation accuracy, in points, is regressed on the prior's terms. The heuristic's weight was chosen
by hand, so it is held. Each new weight is printed with its standard error, beside the present one.
The present weights' trainings were not kept, so expect weights like them and not the same ones.
"""

import argparse
from math import log

import numpy as np
import torch
from mobile_sample import drawn

from evaluators.data.dataset import load_dataset
from evaluators.scores.proxy import training_free_scores
from evaluators.training.trainer import Job, train
from nas.samplers.proportions import heuristic_prior
from nas.samplers.screening import HEURISTIC_WEIGHT, PRIOR_WEIGHTS
from search_spaces.graph.costs import activations

MAX_EPOCHS = 100  # so many that the time ends each training


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--networks", type=int, default=59)
    parser.add_argument("--seconds", type=float, default=60, help="of training, for each network")
    args = parser.parse_args()
    unknowns = len(PRIOR_WEIGHTS) + 1
    if args.networks <= unknowns:
        parser.error(f"--networks must be more than {unknowns}, the number of unknowns")
    data = load_dataset(args.data)
    rows, targets = [], []
    for number in range(args.networks):
        network = drawn(number).network
        job = Job(network, MAX_EPOCHS * len(data.train), args.seconds)
        accuracy = 100 * train(job, data, torch.device("cpu")).validation.metrics["accuracy"]
        print(f"network {number + 1}: {accuracy:.1f}%", flush=True)
        terms = training_free_scores(network)._asdict()
        terms["activations"] = log(1 + activations(network))
        rows.append([terms[name] for name in PRIOR_WEIGHTS])
        targets.append(accuracy - HEURISTIC_WEIGHT * heuristic_prior(network))

    centred = np.array(rows) - np.mean(rows, axis=0)
    solver = np.linalg.pinv(centred)
    weights = solver @ targets
    residuals = targets - np.mean(targets) - centred @ weights
    errors = np.sqrt(residuals @ residuals / (args.networks - unknowns) * (solver**2).sum(1))
    for column, (name, present) in enumerate(PRIOR_WEIGHTS.items()):
        fitted = f"{weights[column]:.1f} +/- {errors[column]:.1f}"
        if not np.ptp(centred[:, column]):
            fitted = "the same in every network, so not fitted"
        print(f"{name}: {fitted} (now {present})")


if __name__ == "__main__":
    main()
