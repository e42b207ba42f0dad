"""The search that a user would write with Optuna: a peer for `search_race.py`.

    python studies/plain_optuna.py CIFAR_FOLDER [--seconds 600] [--seed 0]

TPE picks from the `mobile` space. Over-budget proposals are rejected untrained. Every trial trains
for the same few seconds, which favours the networks that the final training can get furthest with.
The winner then trains from scratch for all the remaining time. The loop is the ordinary one of
`trainer_race.py`, in channels-last order, with its one-cycle schedule run by the clock.
"""

import argparse
import json
from itertools import chain, repeat
from time import monotonic

import numpy as np
import optuna
import torch
from scoring import accuracy
from torch import nn
from torch.utils.data import DataLoader
from trainer_race import CPU, MEAN, STD, Photos

import nas
from evaluators.data.dataset import load_dataset
from search_spaces.backends.module import NetworkModule
from search_spaces.graph.costs import costs

BUDGET = 30e6
SEARCH_SHARE, TRIAL_SECONDS, TRIAL_VALIDATION = 0.4, 9, 1000
RATE = 0.2  # between the best rates of dense and of inverted-residual networks
TESTING_SECONDS = 8


def train(network, data, seconds):
    model = NetworkModule(network).channels_last()
    model.normalize.mean[:, 0, 0], model.normalize.std[:, 0, 0] = map(torch.tensor, (MEAN, STD))
    loader = DataLoader(Photos(data.train), batch_size=128, shuffle=True, drop_last=True)
    optimizer = torch.optim.SGD(
        model.parameters(), RATE, momentum=0.9, nesterov=True, weight_decay=5e-4
    )
    began = monotonic()
    for images, labels in chain.from_iterable(repeat(loader)):
        if (done := (monotonic() - began) / seconds) >= 1:
            break
        optimizer.param_groups[0]["lr"] = RATE * np.interp(done, [0, 0.3, 1], [0.04, 1, 0])
        optimizer.zero_grad()
        logits = model(images.contiguous(memory_format=torch.channels_last))
        nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()
    return model


def suggest(trial, name, options):
    if isinstance(options[0], str | bool):
        return trial.suggest_categorical(name, options)
    return options[trial.suggest_int(name, 0, len(options) - 1)]


def search(folder, seconds, seed):
    began = monotonic()
    torch.manual_seed(seed)
    data = load_dataset(folder, seed)
    space = nas.open_space("mobile", input="3x32x32", classes=10, decisions={"resolution": 32})
    sample = torch.randperm(len(data.val))[:TRIAL_VALIDATION]
    networks = {}

    def objective(trial):
        class Asked(dict):  # so that TPE sees only the decisions that a network reads
            def get(self, name, _):
                return suggest(trial, name, space.decisions[name])

        network = networks[trial.number] = space.build(Asked()).network
        trial.set_constraint("budget", costs(network).macs / BUDGET - 1)
        if costs(network).macs > BUDGET:
            return 0
        model = train(network, data, TRIAL_SECONDS)
        return accuracy(model, data.val.pixels[sample], data.val.labels[sample], CPU)

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, timeout=SEARCH_SHARE * seconds - (monotonic() - began))
    winner = networks[study.best_trial.number]
    model = train(winner, data, seconds - (monotonic() - began) - TESTING_SECONDS)
    return {
        "test_accuracy": accuracy(model, data.test.pixels, data.test.labels, CPU),
        "macs": costs(winner).macs,
        "trained": sum(trial.value > 0 for trial in study.trials),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print(json.dumps(search(args.data, args.seconds, args.seed)))
