"""Kendall's tau of the training-free score against full training.

    python studies/ranking_quality.py TABLES_FOLDER [--seed 2] [--networks 200]

"Close" counts only the pairs whose MACs are within 10% of each other. `mobile` is judged on the
sample that `mobile_sample.py` trained, beside that sample's short trainings.
"""

import argparse
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from mobile_sample import mobile, read_sample

import nas
from evaluators.scores.proxy import training_free_scores
from nas.execution.halving import rank_score
from nas.samplers.screening import prior
from search_spaces.graph.costs import costs

TABLES = {"macro": ("nas-bench-macro.csv", "acc"), "nb201": ("nas-bench-201.csv", "acc_cifar10")}


def tau(estimates, accuracies, pairs):
    a, b = (np.sign(np.subtract.outer(x, x))[pairs] for x in map(np.array, (estimates, accuracies)))
    return (a * b).sum() / np.sqrt(np.square(a).sum() * np.square(b).sum())


def distinct_draw(name, folder, count, seed):
    """Every distinct network is equally likely, however many rows encode it."""
    file, column = TABLES[name]
    table = pd.read_csv(folder / file).sample(frac=1, random_state=seed)
    space = nas.open_space(name, input="3x32x32", classes=10, decisions={"resolution": 32})

    def network(row):
        return space.build({key: int(row[key]) for key in space.decisions if key in row}).network

    if "iso_class" not in table:
        table["iso_class"] = [network(row).fingerprint for row in table.to_dict("records")]
    rows = table.drop_duplicates("iso_class").sample(count, random_state=seed)
    return [*map(network, rows.to_dict("records"))], rows[column].to_numpy()


def report(name, networks, accuracies, short=None):
    began = perf_counter()
    parts = [training_free_scores(network) for network in networks]
    scores = [one.combined for one in parts]
    seconds = (perf_counter() - began) / len(networks)
    macs, params = np.array([costs(network)[:2] for network in networks], float).T
    estimates = {"score": scores, "MACs": macs, "parameters": params}
    if short:
        priors = [*map(prior, networks, parts)]
        corrected = [rank_score([one], known) for one, known in zip(short, scores, strict=True)]
        estimates |= {"prior": priors, "short training": short, "both": corrected}
    every = np.triu(np.ones((len(networks),) * 2, bool), 1)
    close = every & (np.abs(np.log(np.divide.outer(macs, macs))) <= np.log(1.1))
    print(f"{name}: {len(networks)} networks, {close.sum()} close pairs, {seconds:.2f} s a score")
    for label, values in estimates.items():
        found = [tau(values, accuracies, pairs) for pairs in (every, close)]
        print("  {:16}tau {:.3f}  close {:.3f}".format(label, *found), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--networks", type=int, default=200)
    args = parser.parse_args()
    for name in TABLES:
        report(name, *distinct_draw(name, args.tables, args.networks, args.seed))
    sample = read_sample()
    networks = [mobile().build(row["choices"]).network for row in sample]
    report("mobile", networks, *([row[key] for row in sample] for key in ("long", "short")))


if __name__ == "__main__":
    main()
