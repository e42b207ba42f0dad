"""Runs brief searches for a microcontroller, and checks each export with TFLite Micro itself.

python studies/device_budgets.py DATA [--time 20s]
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tflite_micro.python.tflite_micro.runtime import Interpreter

import nas
from evaluators.data.dataset import load_dataset
from nas.runs.results import Results

# Each has a space, and the kilobytes of the file and of the arena.
SEARCHES = (
    *(("mobile", 30, 20), ("mobile", 60, 32), ("mobile", 250, 100), ("residual", 48, 28)),
    *(("plain", 20, 16), ("shuffle", 80, 48), ("dense", 64, 64), ("inception", 100, 40)),
    *(("regnet", 50, 24), ("hybrid", 120, 56)),
)


def accuracy(file, arena_bytes, pixels, labels):
    interpreter = Interpreter.from_bytes(file, arena_size=arena_bytes)
    grid = interpreter.get_input_details(0)["quantization_parameters"]
    images = np.round(pixels[:].permute(0, 2, 3, 1).numpy() / 255 / grid["scales"])
    answers = []
    for image in (images + grid["zero_points"]).astype(np.int8, order="C"):
        interpreter.set_input(image[None], 0)
        interpreter.invoke()
        answers.append(interpreter.get_output(0).argmax())
    return np.mean(answers == labels.numpy())


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("--time", default="20s")
    options = parser.parse_args()
    print("| Space | Size budget | File | RAM budget | Arena | Float | Reported | Measured |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for space, size, ram in SEARCHES:
        with TemporaryDirectory() as folder:
            run = nas.search(
                space=space,
                budget=[f"{size}KB", f"{ram}KB-RAM"],
                target="tflite-micro",
                input="3x32x32",
                data=options.data,
                time=options.time,
                out=Path(folder, "run"),
                quiet=True,
            )
            export = run.export(Path(folder, "export"), max_loss=100)
            file, card = (export / "model.tflite").read_bytes(), (export / "model.json").read_text()
            card, shape = json.loads(card), run.network().input
            test = load_dataset(options.data, 0, shape, Results(run).folder.read_split()).test
            measured = accuracy(file, 1000 * ram, *test.exact(shape))
        sizes = f"{1000 * size:,} | {len(file):,} | {1000 * ram:,} | {card['peak_memory_bytes']:,}"
        accuracies = card["float_test_accuracy"], card["test_accuracy"], measured
        shown = " | ".join(f"{share:.1%}" for share in accuracies)
        print(f"| `{space}` | {sizes} | {shown} |", flush=True)


if __name__ == "__main__":
    main()
