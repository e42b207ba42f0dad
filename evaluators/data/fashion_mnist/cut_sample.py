"""Cuts the demo data out of Fashion-MNIST: the first images of each class, in their own splits.

    python cut_sample.py FOLDER

FOLDER holds the four IDX files, as Debian's package `dataset-fashion-mnist` installs them.
"""

import gzip
import sys
from pathlib import Path
from typing import Any

import numpy as np

CLASSES = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"]
CLASSES += ["Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
#         our name, the files' prefix, images per class
SPLITS = (("train", "train", 1000), ("test", "t10k", 200))


def main(folder: Path) -> None:
    def read(name: str, header: int) -> Any:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    arrays: dict[str, Any] = {"classes": np.array(CLASSES)}
    for split, prefix, count in SPLITS:
        images = read(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = read(f"{prefix}-labels-idx1-ubyte.gz", 8)
        rows = np.concatenate([np.flatnonzero(labels == label)[:count] for label in range(10)])
        arrays[f"{split}_images"], arrays[f"{split}_labels"] = images[rows], labels[rows]
    np.savez_compressed(Path(__file__).with_name("sample.npz"), **arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
