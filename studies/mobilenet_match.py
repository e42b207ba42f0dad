"""MobileNetV2 x0.35 on CIFAR-10, against a network found at half its MACs and half its latency.

    python studies/mobilenet_match.py CIFAR_FOLDER RUNS_FOLDER

The found network is the `at-budget` pick of a default search of one minute. Each trains from
scratch for 15 epochs, with the same trainer and split. The runs are kept, so a second call trains
nothing again.
"""

import argparse
from pathlib import Path

import nas
from evaluators.hardware.latency import Benchmarker
from evaluators.hardware.target import Target
from nas.runs.results import Results
from nas.samplers.proportions import reference
from search_spaces.graph.costs import costs
from search_spaces.spaces.space import TaskShape

EPOCHS = 15
MOBILENET = reference(TaskShape((3, 32, 32), 10), 0.35)


def latencies(networks):
    return [timing.latency_ms for timing in Benchmarker(Target()).measure(networks)]


def found(data, out):
    if not out.exists():
        budget = [f"{costs(MOBILENET).macs // 2} MACs", f"{latencies([MOBILENET])[0] / 2:.3f}ms"]
        nas.search(budget=budget, data=data, time="60s", out=out)
    return nas.open_run(out).network("at-budget")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("runs", type=Path)
    args = parser.parse_args()
    networks = {"mobilenet": MOBILENET, "found": found(args.data, args.runs / "search")}
    timings = latencies(list(networks.values()))
    for (name, network), latency in zip(networks.items(), timings, strict=True):
        run = nas.train(network, data=args.data, epochs=EPOCHS, out=args.runs / name)
        row = Results(run).row(Results(run).pick())
        print(
            f"{name}: {row['macs'] / 1e6:.2f}M MACs, {row['params'] / 1e3:.0f}K parameters, "
            f"{latency:.3f} ms, validation {row['val_accuracy']:.2%}, "
            f"test {row['test_accuracy']:.2%}"
        )


if __name__ == "__main__":
    main()
