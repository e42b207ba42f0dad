"""How many altered copies of real photos are recognised, and how many different photos are joined.

    python studies/copy_detection.py FOLDER...

Each folder holds photos, at any depth. Their names and labels are not used. Run this after changing
a constant of the search for copies or of the signatures.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path
from time import process_time

import numpy as np
from PIL import Image

from evaluators.data.dataset import load_dataset, load_for_evaluation
from search_spaces.errors import InputError

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from photos import ALTERATIONS

ALTERED, SEEN, NEW = 150, 1000, 300  # photos
SHAPE = (3, 32, 32)


def groups_of(images):
    """Returns each image's group. The labels follow the list, in halves."""
    data = load_dataset(
        [(image, 2 * at // len(images)) for at, image in enumerate(images)], 0, SHAPE
    )
    parts = data.parts.values()
    pairs = (pair for part in parts for pair in zip(part.rows, part.groups, strict=True))
    return np.array([group for _, group in sorted(pairs)])


def share_recognised(images, seen):
    try:
        kept, _ = load_for_evaluation([(image, 0) for image in images], ["0"], SHAPE, seen=seen)
    except InputError:
        return 1
    return kept.left_out / len(images)


def measure(folder):
    rng = np.random.default_rng(0)
    files = rng.permutation(sorted(map(str, folder.rglob("*.jpg"))))
    photos = [Image.open(file).convert("RGB") for file in files]
    began = process_time()
    sizes = Counter(groups_of(photos)).values()
    milliseconds = 1000 * (process_time() - began) / len(photos)
    joined = sum(size for size in sizes if size > 1) / len(photos)
    parent = load_dataset([(photo, at % 2) for at, photo in enumerate(photos[:SEEN])], 0, SHAPE)
    mistaken = share_recognised(photos[-NEW:], parent.provenance)
    print(f"{folder}: {len(photos):,} photos, {milliseconds:.1f} ms each")
    print(f"  {'as they are':12} {joined:6.1%} joined {mistaken:6.1%} of new ones taken as seen")
    learned = [photos[row] for row in parent.train.rows[:ALTERED]]
    for alter in ALTERATIONS:
        copies = [alter(photo, rng) for photo in learned for _ in range(3)]
        triples = groups_of(copies).reshape(-1, 3)
        together = np.mean(triples == np.roll(triples, 1, axis=1))
        known = share_recognised(copies[::3], parent.provenance)
        print(f"  {alter.__name__:12} {together:6.1%} joined {known:6.1%} recognised as seen")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    for folder in parser.parse_args().folders:
        measure(folder)
