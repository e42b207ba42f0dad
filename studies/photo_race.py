"""The headline command against plain fine-tunes within the same budget, in the same time.

    python studies/photo_race.py DATA OUT [--label COLUMN] [--seconds 300]

Every contestant gets the same split, and a process of its own. Results are kept in OUT, so a second
call adds only what is missing. The peer that counts is the one that is best on validation.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

from photo_folds import timed

from evaluators.data import DataSource
from evaluators.data.dataset import load_dataset

# Each has a learning rate, a model and a side.
PEERS = {
    "MobileNetV4-Small, 224 px": (4e-4, "mobilenetv4_conv_small.e2400_r224_in1k", 224),
    "MobileNetV3-Small, 224 px": (4e-4, "mobilenetv3_small_100.lamb_in1k", 224),
}


def write_split(source, folder):
    for name, images in load_dataset(source).parts.items():
        for number, example in enumerate(images.examples):
            content, _ = example.read()
            (folder / name / example.label).mkdir(parents=True, exist_ok=True)
            (folder / name / example.label / f"{number}.jpg").write_bytes(content)


def peer(folder, seconds, settings):
    result, spent = timed(
        Path(__file__).with_name("plain_fine_tuning.py"), folder, seconds, *settings
    )
    return {"val": result["val_accuracy"], "test": fmean(result["right"]), "seconds": spent}


def search(folder, seconds, out):
    options = ["--space", "mobile", "--budget", "300M-MACs", "--time", f"{seconds}s", "--json"]
    summary, spent = timed("-m", "nas", "search", "--data", folder, "--out", out, *options)
    front = sorted(
        (row for row in summary["candidates"] if row["on_front"]), key=lambda r: r["macs"]
    )
    return {
        "val": front[-1]["val_accuracy"],
        "test": front[-1]["test_accuracy"],
        "seconds": spent,
        "front": [f"{row['test_accuracy']:.1%} at {row['macs'] / 1e6:.0f}M" for row in front],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--label", nargs="*", default=())
    parser.add_argument("--seconds", type=float, default=300)
    args = parser.parse_args()
    if not (folder := args.out / "photos").exists():
        write_split(DataSource(args.data, tuple(args.label)), folder)
    for name in ("nas search", *PEERS):
        if not (file := args.out / f"{name}.json").exists():
            if name in PEERS:
                result = peer(folder, args.seconds, PEERS[name])
            else:
                result = search(folder, args.seconds, args.out / "run")
            file.write_text(json.dumps(result))
        result = json.loads(file.read_text())
        print(
            f"| {name} | {result['val']:.1%} | {result['test']:.1%} | {result['seconds']:.0f} s |",
            ", ".join(result.get("front", ())),
            flush=True,
        )


if __name__ == "__main__":
    main()
