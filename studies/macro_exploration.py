"""Whether 200 samples of `macro` tell what its whole table does.

    python studies/macro_exploration.py TABLES_FOLDER [SEEDS]

The table's side uses no regression: it compares networks within 40 narrow classes of MACs.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import nas

LAYERS = [f"x{at}" for at in range(8)]


def truth(table):
    """Each layer's share of the variance at equal cost, and each option's mean log error."""
    errors = np.log(1.01 - table.acc / 100)
    left = errors - errors.groupby(pd.qcut(table.macs, 40)).transform("mean")
    effects = {layer: left.groupby(table[layer]).mean() for layer in LAYERS}
    shares = {layer: table[layer].map(effects[layer]).var() / left.var() for layer in LAYERS}
    return pd.Series(shares), effects


def explored(table, seed, out):
    accuracies = table.set_index(LAYERS).acc / 100

    def looked_up(network, choices):
        return accuracies[tuple(choices[layer] for layer in LAYERS)]

    task = {"input": "3x32x32", "classes": 10, "decisions": {"resolution": 32}}
    return nas.explore(
        space="macro",
        budget="110M-MACs",
        evaluator=looked_up,
        seed=seed,
        out=out,
        quiet=True,
        **task,
    )


def main(folder, seeds=10):
    table = pd.read_csv(Path(folder, "nas-bench-macro.csv"))
    (shares, effects), rows = truth(table), []
    for seed in range(int(seeds)):
        with TemporaryDirectory() as out:
            found = explored(table, seed, out).decisions.set_index("decision").loc[LAYERS]
        matters = found[found.matters]
        rows.append(
            {
                "Spearman": found.importance.corr(shares, "spearman"),
                "same two leaders": {*found.importance.nlargest(2).index}
                == {*shares.nlargest(2).index},
                "intervals that hold the table's share": shares.between(
                    found.low, found.high
                ).mean(),
                "said to matter": len(matters),
                "of those, under 1% in the table": (shares[matters.index] < 0.01).sum(),
                "of those, with the table's best option ruled out": sum(
                    effects[layer].idxmin() not in best for layer, best in matters.best.items()
                ),
                **found.importance,
            }
        )
    print("The table:", shares.round(3).to_dict())
    print(pd.DataFrame(rows).mean().round(3).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
