"""A short search of each space on the demo data.

python studies/space_fronts.py [--time 2m] [--out runs/spaces] [SPACE ...]
"""

import argparse
from pathlib import Path

import nas

SPACES = (
    *("mobile", "plain", "inception", "residual", "dense", "shuffle", "regnet", "hybrid"),
    *("scale:resnet18", "macro", "nb201", "nni:MobileNetV3Space"),
)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("spaces", nargs="*", default=SPACES)
    parser.add_argument("--time", default="2m")
    parser.add_argument("--out", type=Path, default="runs/spaces")
    options = parser.parse_args()
    print("| Space | Trained | Front: MACs and test accuracy |\n|---|--:|---|")
    for space in options.spaces:
        out = options.out / space.replace(":", "-")
        run = nas.search(space=space, budget="30M-MACs", time=options.time, out=out)
        points = [
            f"{one.macs / 1e6:.2g}M {one.test_accuracy:.1%}" for one in run.front.itertuples()
        ]
        trained = run.candidates.val_accuracy.count()
        print(f"| `{space}` | {trained} | {', '.join(points)} |", flush=True)


if __name__ == "__main__":
    main()
