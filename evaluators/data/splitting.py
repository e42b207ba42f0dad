"""A seeded, stratified split that keeps each group of images on one side."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from evaluators.data.clustering import FEW
from evaluators.data.examples import TEST, TRAIN, VAL
from search_spaces.errors import InputError

LEFT_OUT = "left_out"  # the side of an image that would leak into a given held-out split

# These were chosen by hand. More held-out images would cost time and add little certainty.
HELD_OUT_SHARE = 0.15
MAX_HELD_OUT = {VAL: 5_000, TEST: 10_000}

_PRECEDENCE = (TRAIN, VAL, TEST)  # a group that is on several sides stays on the last of them


def assign_splits(
    given: Sequence[str | None],
    labels: Sequence[int],
    groups: Sequence[str],
    seed: int,
    trained: Collection[str] = (),
    validated: Collection[str] = (),
    *,
    tested: Collection[str] = (),
    largest_first: bool = False,
) -> list[str]:
    """Returns each image's side. Given splits are kept, and missing ones are cut from training.

    The groups that the starting weights were `trained` on go to training, and those that they were
    `validated` on never go to test. What a given split loses that way is made up from training.
    The groups that they were `tested` on stay in test, unless the data gives a test split.
    Where a small group may be a fragment of another, hold out the `largest_first`.
    """
    if TRAIN not in given and None not in given and {VAL, TEST} <= set(given):
        raise InputError("the data has validation and test splits but no training split; add one")
    # A lone split, whatever its name, is simply the data.
    is_split = TRAIN in given or None in given
    splits = [split or TRAIN for split in given] if is_split else [TRAIN] * len(given)
    wanted = _wanted_sizes(splits, labels)
    kept = set() if TEST in splits else set(tested) - set(validated)
    for index, group in enumerate(groups):
        if group in trained:
            splits[index] = TRAIN
        elif group in validated and splits[index] == TEST:
            splits[index] = VAL
        elif group in kept and splits[index] == TRAIN:
            splits[index] = TEST
    _leave_out_leaks(splits, groups)
    cutter = _Cutter(splits, labels, groups, seed, trained, validated)
    cutter.cut(wanted, largest_first)
    return splits


def _wanted_sizes(splits: list[str], labels: Sequence[int]) -> dict[str, Counter[int]]:
    """Returns how many images of each class the validation and test splits should have."""
    sizes = {side: Counter[int]() for side in _PRECEDENCE}
    for split, label in zip(splits, labels, strict=True):
        sizes[split][label] += 1
    training = sizes.pop(TRAIN)
    for side, counts in sizes.items():
        if not counts:
            share = min(HELD_OUT_SHARE, MAX_HELD_OUT[side] / training.total())
            counts.update({label: max(1, round(share * size)) for label, size in training.items()})
    return sizes


def _leave_out_leaks(splits: list[str], groups: Sequence[str]) -> None:
    """Leaves out the training images that share a group with held-out ones, and the validation
    images that share one with test images. The user's test split thus stays as it was given."""
    sides = {
        group: side
        for side in _PRECEDENCE
        for group, split in zip(groups, splits, strict=True)
        if split == side
    }
    for index, group in enumerate(groups):
        if splits[index] != sides[group]:
            splits[index] = LEFT_OUT


class _Cutter:
    """Moves whole groups out of training, by changing `splits` in place.

    The order comes from hashing the groups' keys, so it is the same whatever the files are called.
    """

    def __init__(
        self,
        splits: list[str],
        labels: Sequence[int],
        groups: Sequence[str],
        seed: int,
        trained: Collection[str],
        validated: Collection[str],
    ) -> None:
        self.splits, self.labels, self.validated = splits, labels, validated
        self.held = {VAL: Counter[int](), TEST: Counter[int]()}
        self.members = defaultdict[str, list[int]](list)
        for index, split in enumerate(splits):
            if split == TRAIN:
                self.members[groups[index]].append(index)
            elif split != LEFT_OUT:
                self.held[split][labels[index]] += 1
        self.order = sorted(
            (group for group in self.members if group not in trained),
            key=lambda group: hashlib.sha256(f"{seed} {group}".encode()).digest(),
        )
        # For each class, these count the groups in training, and those of them that may be tested.
        self.training = Counter(label for group in self.members for label in self._classes(group))
        self.testable = Counter(label for group in self._fresh() for label in self._classes(group))

    def cut(self, wanted: dict[str, Counter[int]], largest_first: bool) -> None:
        if largest_first:  # beyond a few images, the seed decides, so short clips are tested too
            self.order.sort(key=lambda group: -min(len(self.members[group]), FEW))
        reusable = [group for group in self.order if group in self.validated]
        self._fill(VAL, reusable, wanted)
        # Where few images are new to the weights, validation takes no more than half of them.
        new = Counter(
            self.labels[index] for group in self._fresh() for index in self.members[group]
        )
        for label, size in wanted[VAL].items():
            if wanted[TEST][label] > self.held[TEST][label]:
                wanted[VAL][label] = min(size, max(1, (self.held[VAL][label] + new[label]) // 2))
        self._fill(VAL, self._fresh(), wanted)
        self._fill(TEST, self._fresh(), wanted)

    def _fill(self, side: str, groups: list[str], wanted: dict[str, Counter[int]]) -> None:
        held, sizes = self.held[side], wanted[side]
        for group in groups:
            indices = self.members[group]
            if (
                len(indices) == 1
                and held[self.labels[indices[0]]] >= sizes[self.labels[indices[0]]]
            ):
                continue  # most groups end here, which is quick
            counts = Counter(self.labels[index] for index in indices)
            before = sum(abs(sizes[label] - held[label]) for label in counts)
            after = sum(abs(sizes[label] - held[label] - count) for label, count in counts.items())
            if after < before:
                self._hold_out(group, side, wanted[TEST])
        # A class whose groups are all too large for its share gives the smallest of them.
        if lacking := sizes.keys() - (+held).keys():
            remaining = [group for group in groups if group in self.members]
            for group in sorted(remaining, key=lambda group: len(self.members[group])):
                if any(not held[label] for label in self._classes(group) & lacking):
                    self._hold_out(group, side, wanted[TEST])

    def _hold_out(self, group: str, side: str, test_sizes: Counter[int]) -> None:
        """Does nothing if a class needs the group for training, or else for its test."""
        classes, is_testable = self._classes(group), group not in self.validated
        for label in classes:
            awaits_test = side == VAL and test_sizes[label] > 0 and not self.held[TEST][label]
            reserved = int(awaits_test and self.testable[label] > 0)
            if self.training[label] <= 1 + reserved:
                return
            if is_testable and self.testable[label] <= reserved:
                return
        self.training.subtract(classes)
        if is_testable:
            self.testable.subtract(classes)
        for index in self.members.pop(group):
            self.splits[index] = side
            self.held[side][self.labels[index]] += 1

    def _fresh(self) -> list[str]:
        """Returns the groups in training that the starting weights have never seen."""
        return [
            group for group in self.order if group in self.members and group not in self.validated
        ]

    def _classes(self, group: str) -> set[int]:
        return {self.labels[index] for index in self.members[group]}
