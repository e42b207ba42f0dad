"""A seeded, stratified split that keeps identical images together."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

from evaluators.data.examples import TEST, TRAIN, VAL
from search_spaces.errors import InputError

HELD_OUT_SHARE = 0.15
MOST_HELD_OUT = {VAL: 5_000, TEST: 10_000}  # more would cost time and add little certainty


def assign_splits(
    given: Sequence[str | None], labels: Sequence[int], contents: Sequence[str], seed: int
) -> list[str]:
    """Keeps the splits that were given, and cuts the missing ones out of the training images.

    The order comes from hashing content, so it is the same whatever the files are called.
    """
    if TRAIN not in given and {VAL, TEST} <= set(given):
        raise InputError("the data has validation and test splits but no training split; add one")
    # A lone split, whatever its name, is simply the data.
    splits = [split or TRAIN for split in given] if TRAIN in given else [TRAIN] * len(given)
    pool = [index for index, split in enumerate(splits) if split == TRAIN]
    groups = defaultdict(list)
    for index in pool:
        groups[contents[index]].append(index)
    by_class = defaultdict(list)
    for content in sorted(
        groups, key=lambda key: hashlib.sha256(f"{seed} {key}".encode()).digest()
    ):
        by_class[min(labels[index] for index in groups[content])].append(groups[content])
    sizes = Counter(labels[index] for index in pool)
    for split in [split for split in (VAL, TEST) if split not in splits]:
        share = min(HELD_OUT_SHARE, MOST_HELD_OUT[split] / len(pool))
        for label, remaining in by_class.items():
            wanted = max(1, round(share * sizes[label]))
            while wanted > 0 and len(remaining) > 1:  # every class keeps something to train on
                for index in remaining.pop():
                    splits[index] = split
                    wanted -= 1
    return splits
