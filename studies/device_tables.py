"""The latency predictor on real devices' measurements of NAS-Bench-201, beside MACs.

python studies/device_tables.py nas-bench-201.csv
"""

import csv
import sys
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

import nas
from evaluators.hardware.regression import fit_predictor
from evaluators.hardware.workload import workload

FITTED, DRAWS = 100, 20


def main():
    rows = list(csv.DictReader(Path(sys.argv[1]).read_text().splitlines()))
    space = nas.open_space("nb201", input="3x32x32", classes=10)
    columns = [name for name in rows[0] if name.startswith(("lat_", "energy_"))]
    values = np.array([[float(row[name]) for name in columns] for row in rows])
    macs = np.array([float(row["macs"]) for row in rows])

    def network(row):
        return space.build({key: int(row[key]) for key in row if key[0] == "x"}).network

    draws = [np.random.default_rng(seed).permutation(len(rows)) for seed in range(DRAWS)]
    predictors = [
        [fit_predictor(fitted, column) for column in values[draw[:FITTED]].T]
        for draw in draws
        for fitted in [[network(rows[at]) for at in draw[:FITTED]]]
    ]
    predicted = predict_all([one for group in predictors for one in group], map(network, rows))
    predicted = predicted.reshape(len(rows), DRAWS, len(columns))
    print("| Column | Predictor | MACs |\n|---|--:|--:|")
    for at, name in enumerate(columns):
        ours, plain = (
            np.mean(
                [
                    spearmanr(guess(n)[d[FITTED:]], values[d[FITTED:], at])[0]
                    for n, d in enumerate(draws)
                ]
            )
            for guess in (lambda n, at=at: predicted[:, n, at], lambda n: macs)
        )
        print(f"| `{name}` | {ours:.3f} | {plain:.3f} |")


def predict_all(predictors, networks):
    """What each predictor gives for each network, with each workload found only once."""
    kinds = sorted({kind for one in predictors for kind in one.prices})
    prices = np.array([[one.prices.get(kind, 0) for one in predictors] for kind in kinds])
    users = {
        one.traits: np.array([one.traits == other.traits for other in predictors])
        for one in predictors
    }
    found = []
    for network in networks:
        loads = {habits: workload(network, habits) for habits in users}
        found.append(
            sum([loads[one][kind] for kind in kinds] @ prices * users[one] for one in users)
        )
    return np.array(found)


if __name__ == "__main__":
    main()
