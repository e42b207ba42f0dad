"""A seeded, stratified split that keeps each group of images on one side."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from evaluators.data.examples import TEST, TRAIN, VAL
from search_spaces.errors import InputError

HELD_OUT_SHARE = 0.15
MAX_HELD_OUT = {VAL: 5_000, TEST: 10_000}  # more would cost time and add little certainty


def assign_splits(
    given: Sequence[str | None], labels: Sequence[int], groups: Sequence[Hashable], seed: int
) -> list[str]:
    """Keeps the splits that were given, and cuts the missing ones out of the training images.

    The order comes from hashing the groups' keys, so it is the same whatever the files are called.
    """
    if TRAIN not in given and None not in given and {VAL, TEST} <= set(given):
        raise InputError("the data has validation and test splits but no training split; add one")
    # A lone split, whatever its name, is simply the data.
    is_split = TRAIN in given or None in given
    splits = [split or TRAIN for split in given] if is_split else [TRAIN] * len(given)
    missing = [split for split in (VAL, TEST) if split not in splits]
    members = defaultdict(list)
    for index, split in enumerate(splits if missing else ()):
        if split == TRAIN:
            members[groups[index]].append(index)
    order = sorted(members, key=lambda key: hashlib.sha256(f"{seed} {key}".encode()).digest())
    waiting = [members[key] for key in order]
    left = Counter(labels[index] for group in waiting for index in group)
    sizes = dict(left)
    for split in missing:
        share = min(HELD_OUT_SHARE, MAX_HELD_OUT[split] / sum(sizes.values()))
        wanted = {label: max(1, round(share * size)) for label, size in sizes.items()}
        held, kept = Counter[int](), []
        for group in waiting:
            if len(group) == 1 and held[labels[group[0]]] >= wanted[labels[group[0]]]:
                kept.append(group)  # most are, and this is quick
                continue
            counts = Counter(labels[index] for index in group)
            if _helps(counts, held, wanted) and all(left[one] > n for one, n in counts.items()):
                held.update(counts)
                left.subtract(counts)
                for index in group:
                    splits[index] = split
            else:
                kept.append(group)
        waiting = kept
    return splits


def _helps(counts: Counter[int], held: Counter[int], wanted: dict[int, int]) -> bool:
    """Whether holding a group out brings its classes nearer their shares, or gives them any."""
    before = sum(abs(wanted[one] - held[one]) for one in counts)
    after = sum(abs(wanted[one] - held[one] - count) for one, count in counts.items())
    return after < before or not any(held[one] for one in counts)
