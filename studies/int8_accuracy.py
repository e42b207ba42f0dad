"""Measures what int8 costs trained networks, on their validation and test images together.

python studies/int8_accuracy.py RUN... [--runtimes onnxruntime,litert]
"""

import argparse

import torch

from evaluators.data.dataset import load_dataset
from evaluators.runtimes import RUNTIMES
from nas.runs.results import Results


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--runtimes", default="onnxruntime,litert")
    options = parser.parse_args()
    print("| Run | Runtime | Images | Float | int8 | Same answers |\n|---|---|--:|--:|--:|--:|")
    for run in map(Results, options.runs):
        model, settings = run.model(run.pick()), run.settings
        shape, split = model.network.input, run.folder.read_split()
        source = settings.data_source(None)
        data = load_dataset(source, settings.split_seed, shape, split, **settings.preprocessing)
        test_pixels, test_labels = data.test.exact(shape)
        pixels = torch.cat([data.val.at(shape)[:], test_pixels[:]])
        labels, calibration = torch.cat([data.val.labels, test_labels]), data.train.at(shape)

        def answers(name, precision, model=model, calibration=calibration, pixels=pixels):
            file = RUNTIMES[name].convert(*model, precision, calibration)
            return RUNTIMES[name].outputs(file, pixels).argmax(1)

        in_float = answers("onnxruntime", "fp32")
        for name in options.runtimes.split(","):
            in_int8 = answers(name, "int8")
            pairs = (in_float, labels), (in_int8, labels), (in_int8, in_float)
            shares = " | ".join(f"{(left == right).float().mean():.1%}" for left, right in pairs)
            print(f"| {run.path.name} | {name} | {len(labels):,} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
