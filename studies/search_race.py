"""CIFAR-10 within 30M MACs: a search of 2.5 minutes against three alternatives.

    python studies/search_race.py CIFAR_FOLDER [--contestants nas random] [--seeds 0 1 2]

`optuna` is plain_optuna.py, with four times the time. `random` is our search with uniformly random
proposals. `fixed` gives all the time to one network. Each runs alone in a fresh process.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from time import perf_counter

import nas
from search_spaces.graph.serialization import to_json

SECONDS = 150
# Plain 3x3 convolutions train fastest on a CPU; this size suits the time.
FIXED = {"resolution": 32, "width": 0.63, "depth": 1.0, "downsampling": "early", "*.width": 1.0}
FIXED |= {"stage[12].depth": 1, "stage[34].depth": 2, "*.type": "fused", "head.expansion": 2}


def command(contestant, data, seed, folder):
    if contestant == "optuna":
        script = Path(__file__).with_name("plain_optuna.py")
        return [script, data, "--seconds", 4 * SECONDS, "--seed", seed]
    common = ["--data", data, "--time", f"{SECONDS}s", "--seed", seed, "--out", folder / "run"]
    if contestant == "fixed":
        network = nas.open_space("mobile", input="3x32x32", classes=10).network(FIXED)
        (folder / "network.json").write_text(to_json(network))
        return ["-m", "nas", "train", folder / "network.json", *common, "--json"]
    sampler = ["--sampler", "random"] if contestant == "random" else []
    return ["-m", "nas", "search", "--budget", "30M-MACs", *sampler, *common, "--json"]


def run(contestant, data, seed):
    with TemporaryDirectory() as folder:
        arguments = map(str, command(contestant, data, seed, Path(folder)))
        began = perf_counter()
        result = json.loads(subprocess.check_output([sys.executable, *arguments]))
    if "best" in result:
        result = next(one for one in result["candidates"] if one["id"] == result["best"])
    print(
        f"{contestant}, seed {seed}: {result['test_accuracy']:.2%} at "
        f"{result['macs'] / 1e6:.1f}M MACs in {perf_counter() - began:.0f} s",
        flush=True,
    )
    return result["test_accuracy"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--contestants", nargs="+", default=["nas", "optuna", "random", "fixed"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    for contestant in args.contestants:
        mean = fmean(run(contestant, args.data, seed) for seed in args.seeds)
        print(f"{contestant}: mean test accuracy {mean:.2%}", flush=True)


if __name__ == "__main__":
    main()
