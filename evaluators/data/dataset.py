"""Decoded, split data."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evaluators.data import limits
from evaluators.data.decoding import decode, natural_shape
from evaluators.data.examples import TEST, TRAIN, VAL, Example, Report, silent, some_of
from evaluators.data.flips import mirrorable_classes
from evaluators.data.grouping import Groups, group, warnings
from evaluators.data.layouts.folders import is_image, visible_files
from evaluators.data.near_duplicates import alike_pairs, thumbnails_of
from evaluators.data.pixels import Pixels, resized, rows_of, spread
from evaluators.data.sources import Source, list_examples
from evaluators.data.splitting import assign_splits
from evaluators.data.store import open_store
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import TaskShape

Split = dict[str, dict[str, str]]  # for each part, every image's name and digest

_NEARLY_BLACK = 16
_UNEVEN = 1.5  # the largest class over the smallest


@dataclass(eq=False)
class Images:
    examples: Sequence[Example]
    pixels: Pixels
    labels: Tensor
    digests: Sequence[str] = ()
    rows: Sequence[int] = ()  # in the listing, whose order is the quickest to read in
    _resized: Pixels | None = field(default=None, repr=False)
    _exact: Pixels | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.labels)

    def at(self, shape: Shape) -> Pixels:
        """The pixels at a network's input size. The latest size is kept."""
        if self._resized is None or self._resized.shape[1:] != shape:
            self._resized = None
            self._resized = resized(self.pixels, shape[1:])
        return self._resized

    def from_originals(self, shape: Shape) -> Pixels:
        """The pixels exactly as an export's `preprocess` gives them. The latest size is kept."""
        if self._exact is None or self._exact.shape[1:] != shape:
            self._exact = None
            self._exact = self._decoded_again(shape)
        return self._exact

    def _decoded_again(self, shape: Shape) -> Pixels:
        order = np.argsort(self.rows)
        pixels, digests, _ = decode(
            examples := [self.examples[at] for at in order], shape, exact=True
        )
        for example, found, at in zip(examples, digests, order, strict=True):
            if found != self.digests[at]:
                raise InputError(f"{example.name} has changed or gone since the run began")
        return rows_of(pixels, np.argsort(order).tolist())

    def decoding_seconds(self, shape: Shape) -> float:
        """What `from_originals` would take."""
        first, *sample = (self.examples[at] for at in np.argsort(self.rows)[: 9 + len(self) // 100])
        decode([first], shape, exact=True)  # it may have to load many others
        began = perf_counter()
        decode(sample or [first], shape, exact=True)
        return (perf_counter() - began) / max(1, len(sample)) * len(self)

    @property
    def balanced_count(self) -> float:
        """The images of an even set whose accuracy would be as certain as this one's balanced."""
        sizes = Counter(self.labels.tolist()).values()
        return len(sizes) ** 2 / sum(1 / size for size in sizes)


@dataclass(eq=False)
class Dataset:
    classes: list[str]
    train: Images
    val: Images
    test: Images
    notes: list[str]  # what the user should know about the data

    @property
    def task(self) -> TaskShape:
        return TaskShape(tuple(self.train.pixels.shape[1:]), len(self.classes))

    @cached_property
    def mirrorable(self) -> Tensor:
        """For each class, whether a mirrored image still looks like one of its own."""
        return mirrorable_classes(self.train.pixels, self.train.labels, len(self.classes))

    @property
    def is_uneven(self) -> bool:
        sizes = torch.cat([part.labels for part in self.parts.values()]).bincount()
        return bool(sizes.max() >= _UNEVEN * sizes.min())

    @property
    def parts(self) -> dict[str, Images]:
        return {TRAIN: self.train, VAL: self.val, TEST: self.test}

    @property
    def split(self) -> Split:
        return {
            name: dict(zip((example.name for example in part.examples), part.digests, strict=True))
            for name, part in self.parts.items()
        }

    @cached_property
    def digest(self) -> str:
        """Changes with any image, label or split, but not with a file's name or the layout."""
        content = [(part.digests, part.labels.tolist()) for part in self.parts.values()]
        return hashlib.sha256(repr((self.classes, content)).encode()).hexdigest()[:16]


def load_dataset(
    source: Source,
    seed: int = 0,
    shape: Shape | None = None,
    earlier: Split | None = None,
    accept: Callable[[TaskShape], Shape] = lambda task: task.input,
    learned: Collection[str] = (),
    report: Report = silent,
) -> Dataset:
    """Holds the images at `shape`, or else at their own typical size.

    An `earlier` split is kept if it is of these very images. Before time is spent on decoding,
    `accept` may refuse the task, or give another shape to hold the images at. Images whose
    digests are `learned`, by weights that will be used, are never held out.
    """
    report("Listing the images")
    listing = list_examples(source, report)
    examples = listing.examples
    _check_classes(listing.classes)
    shape = accept(TaskShape(shape or natural_shape(examples), len(listing.classes)))
    subject = os.path.abspath(source) if isinstance(source, str | os.PathLike) else ""
    store = open_store(listing, subject, shape, report)
    digests = store.digests
    rows = [row for row, digest in enumerate(digests) if digest]
    present = {examples[row].label for row in rows}
    _check_classes(classes := [name for name in listing.classes if name in present])
    numbers = {name: number for number, name in enumerate(classes)}
    rows.sort(key=lambda row: digests[row] + examples[row].label)

    groups = group(examples, store, len(classes))
    known = {pair: side for side, members in (earlier or {}).items() for pair in members.items()}
    before = [known.get((examples[row].name, digests[row])) for row in rows] if known else [None]
    given = before if all(before) else [examples[row].split for row in rows]
    labels = [numbers[examples[row].label] for row in rows]
    splits = assign_splits(given, labels, [groups.together[row] for row in rows], seed)
    spent = {groups.same[row] for row in rows if digests[row] in learned} if learned else set()
    sides: dict[str, list[int]] = {TRAIN: [], VAL: [], TEST: []}
    for row, split in zip(rows, splits, strict=True):
        sides[TRAIN if groups.same[row] in spent else split].append(row)
    moved = len(sides[TRAIN]) - splits.count(TRAIN)
    _check_sides(examples, classes, groups, sides, moved)

    notes = [
        *listing.notes,
        *_unreadable_note(examples, digests),
        *warnings(examples, groups, sides),
    ]
    if given is before:
        notes += ["The earlier run's split is kept, as its weights depend on it."] * any(
            examples[row].split not in (None, TRAIN, side)
            for row, side in zip(rows, splits, strict=True)
        )
    if moved:
        notes.append(f"{moved:,} images are not held out, as the given weights learned them.")
    train, val, test = (
        _subset(examples, store.pixels, digests, one, numbers) for one in sides.values()
    )
    if spread(train.pixels, 64).max() <= _NEARLY_BLACK:
        notes.append(
            "The images are nearly black. If they have 12 bits in 16, scale them up first."
        )
    return Dataset(classes, train, val, test, notes)


def _check_classes(classes: list[str]) -> None:
    if len(classes) < 2:
        raise InputError(
            f"the data has readable images of {len(classes)} class(es) {classes}, and a classifier "
            "needs two; --data should be the folder that holds one folder per class"
        )
    if len(classes) > limits.MAX_CLASSES:
        raise InputError(
            f"the data has {len(classes):,} classes, and the limit is {limits.MAX_CLASSES:,}; are "
            f"these labels: {some_of(classes, 3)}?"
        )


def _check_sides(
    examples: Sequence[Example],
    classes: list[str],
    groups: Groups,
    sides: dict[str, list[int]],
    moved: int,
) -> None:
    if min(len(sides[TRAIN]) - 1, len(sides[VAL]), len(sides[TEST])) < 1:
        remedy = "each class needs at least 3 different ones"
        if groups.together is not groups.same:
            remedy += ", from different groups"
        if moved:
            remedy = "the given weights have trained on those that were to be held out"
        count = sum(map(len, sides.values()))
        raise InputError(f"{count} images are too few to train, validate and test on; {remedy}")
    if untrained := set(classes) - {examples[row].label for row in sides[TRAIN]}:
        raise InputError(
            f"there are no training images of {some_of([*map(repr, sorted(untrained))])}; "
            "add some, or spell each class the same in every split"
        )


def load_for_evaluation(
    source: Source, classes: list[str], shape: Shape, report: Report = silent
) -> tuple[Images, list[str]]:
    """The source's test split if it has one, else all of it, labelled by a model's `classes`."""
    listing = list_examples(source, report)
    examples = [one for one in listing.examples if one.split == TEST] or listing.examples
    numbers = {name.casefold(): number for number, name in enumerate(classes) if len(name) > 1}
    numbers = {
        name: numbers[name.casefold()] for name in listing.classes if name.casefold() in numbers
    }
    numbers |= {name: number for number, name in enumerate(classes)}
    if unknown := sorted({example.label for example in examples} - numbers.keys()):
        raise InputError(
            f"the network does not know the class {unknown[0]!r}; "
            f"its classes are {some_of(classes, 30)}"
        )
    pixels, digests, _ = decode(examples, shape, exact=True, report=report)
    if not (kept := [row for row, digest in enumerate(digests) if digest]):
        raise InputError("the data holds no readable, labelled image")
    notes = [*listing.notes, *_unreadable_note(examples, digests)]
    return _subset(examples, pixels, digests, kept, numbers), notes


def load_unlabelled(folder: Path, data: Dataset) -> tuple[Images, list[str]]:
    """Every image below the folder, but for those like any of the data's: they may be held out."""
    names = filter(is_image, visible_files(folder))
    examples = [Example(name, os.path.join(folder, name), "") for name in names]
    pixels, digests, thumbnails = decode(examples, data.task.input, exact=False)
    held = (chunk for part in (data.val, data.test) for chunk in part.pixels.split(256))
    theirs = [thumbnails_of(chunk.permute(0, 2, 3, 1).contiguous().numpy()) for chunk in held]
    pairs = alike_pairs(np.concatenate([thumbnails, *theirs]))
    copies = set(pairs[pairs[:, 1] >= len(examples), 0].tolist())
    known = {"", *(digest for part in data.parts.values() for digest in part.digests)}
    order = sorted(range(len(digests)), key=digests.__getitem__)
    if not (new := [row for row in order if digests[row] not in known and row not in copies]):
        raise InputError(f"{folder} holds no readable image that the labelled data lacks")
    return _subset(examples, pixels, digests, new, {"": 0}), _unreadable_note(examples, digests)


def _subset(
    examples: Sequence[Example],
    pixels: NDArray[np.uint8],
    digests: Sequence[str],
    rows: list[int],
    numbers: dict[str, int],
) -> Images:
    chosen = [examples[row] for row in rows]
    labels = torch.tensor([numbers[one.label] for one in chosen])
    return Images(chosen, rows_of(pixels, rows), labels, [digests[row] for row in rows], rows)


def _unreadable_note(examples: Sequence[Example], digests: Sequence[str]) -> list[str]:
    names = [example.name for example, digest in zip(examples, digests, strict=True) if not digest]
    return [f"Skipped {len(names):,} unreadable image(s): {some_of(names)}"] if names else []
