"""MobileNetV2 x0.35 on CIFAR-10, against networks found at half its MACs and half its latency.

    python studies/mobilenet_match.py CIFAR_FOLDER RUNS_FOLDER [--only macs]

Each trains from scratch for 15 epochs, with the same trainer and split. The runs are kept, so a
second call trains nothing again. The found networks are the `at-budget` picks of default searches.
"""

import argparse
from pathlib import Path

import nas
from evaluators.hardware.latency import Bench
from nas.sampling.proportions import reference
from search_spaces.spaces.space import Task

EPOCHS = 15


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("runs", type=Path)
    parser.add_argument("--only", choices=["macs", "latency"])
    args = parser.parse_args()

    def trained(network, name):
        return nas.train(network, data=args.data, epochs=EPOCHS, out=args.runs / name)

    runs = {"MobileNetV2": trained(reference(Task((3, 32, 32), 10), 0.35), "mobilenet")}
    known = runs["MobileNetV2"].pick().costs
    budgets = {"macs": f"{known.macs // 2} MACs", "latency": f"{known.latency_ms / 2:.3f}ms"}
    for name in [args.only] if args.only else budgets:
        out = args.runs / f"search-{name}"
        if not out.exists():
            nas.search(budget=budgets[name], data=args.data, time="60s", out=out)
        runs[f"half the {name}"] = trained(nas.open_run(out).network("at-budget"), name)

    timings = Bench(runs["MobileNetV2"].target).measure([run.network() for run in runs.values()])
    for (name, run), timing in zip(runs.items(), timings, strict=True):
        row = run.row(run.pick())
        print(
            f"{name}: {row['macs'] / 1e6:.2f}M MACs, {row['params'] / 1e3:.0f}K parameters, "
            f"{timing.latency_ms:.3f} ms, validation {row['val_accuracy']:.2%}, "
            f"test {row['test_accuracy']:.2%}"
        )


if __name__ == "__main__":
    main()
