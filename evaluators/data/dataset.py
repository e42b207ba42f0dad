"""Decoded, split data."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from evaluators.data.decoding import Decoded, decode, natural_shape
from evaluators.data.examples import TEST, TRAIN, VAL, Example
from evaluators.data.folders import IMAGE_SUFFIXES, visible_files
from evaluators.data.sources import Source, list_examples
from evaluators.data.splitting import assign_splits
from evaluators.data.symmetry import mirrorable_classes
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import Task

_RESIZE_CHUNK = 1024

Split = dict[str, dict[str, str]]  # for each part, every image's name and digest


@dataclass(eq=False)
class Images:
    """Pixels are N×C×H×W bytes in channels-last order."""

    examples: Sequence[Example]
    pixels: Tensor
    labels: Tensor
    digests: Sequence[str] = ()  # of the sources
    _resized: Tensor | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.labels)

    def at(self, shape: Shape) -> Tensor:
        """The pixels at a network's input size. The latest size is kept."""
        if self.pixels.shape[1:] == shape:
            return self.pixels
        if self._resized is None or self._resized.shape[1:] != shape:
            self._resized = None
            chunks = self.pixels.split(_RESIZE_CHUNK)
            self._resized = torch.cat([resize(chunk, shape[1:]) for chunk in chunks])
        return self._resized

    def from_originals(self, shape: Shape) -> Tensor:
        """The pixels exactly as an export's `preprocess` gives them."""
        pixels, digests = decode(self.examples, shape, exact=True)
        if "" in digests:
            raise InputError(f"{self.examples[digests.index('')].name} can no longer be read")
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)


@dataclass(eq=False)
class Dataset:
    classes: list[str]
    train: Images
    val: Images
    test: Images
    notes: list[str]  # what the user should know about the data

    @property
    def task(self) -> Task:
        return Task(tuple(self.train.pixels.shape[1:]), len(self.classes))

    @cached_property
    def mirrorable(self) -> Tensor:
        """For each class, whether a mirrored image still looks like one of its own."""
        return mirrorable_classes(self.train.pixels, self.train.labels, len(self.classes))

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
        """Changes with any image, label or split, but not with a file's name."""
        content = [
            sorted(zip(part.digests, part.labels.tolist(), strict=True))
            for part in self.parts.values()
        ]
        return hashlib.sha256(repr((self.classes, content)).encode()).hexdigest()[:16]


def resize(pixels: Tensor, size: Sequence[int]) -> Tensor:
    """With Pillow's bilinear filter, which is what exports use."""
    if pixels.shape[2:] == tuple(size):
        return pixels
    return F.interpolate(pixels, size=tuple(size), mode="bilinear", antialias=True)


def load_dataset(
    source: Source,
    seed: int = 0,
    shape: Shape | None = None,
    earlier: Split | None = None,
    accept: Callable[[Task], Shape] = lambda task: task.input,
    learned: Collection[str] = (),
) -> Dataset:
    """Holds the images at `shape`, or else at their own typical size.

    An `earlier` split is kept if it is of these very images. Before time is spent on decoding,
    `accept` may refuse the task, or give another shape to hold the images at. Images whose
    digests are `learned`, by weights that will be used, are never held out.
    """
    examples, classes = list_examples(source)
    _require_two(classes)
    shape = accept(Task(shape or natural_shape(examples), len(classes)))
    pixels, digests = decoded = decode(examples, shape, exact=False)
    readable = {index: digest for index, digest in enumerate(digests) if digest}
    present = {examples[index].label for index in readable}
    classes = [name for name in classes if name in present]
    _require_two(classes)
    numbers = {name: number for number, name in enumerate(classes)}
    contents = _content_keys(pixels, readable)
    order = sorted(readable, key=lambda index: (contents[index], examples[index].label))
    known = {pair: side for side, members in (earlier or {}).items() for pair in members.items()}
    before = [known.get((examples[index].name, readable[index])) for index in order]
    splits = assign_splits(
        before if all(before) else [examples[index].split for index in order],
        [numbers[examples[index].label] for index in order],
        [contents[index] for index in order],
        seed,
    )
    spent = {contents[index] for index in order if readable[index] in learned}
    moved = [
        at for at, index in enumerate(order) if contents[index] in spent and splits[at] != TRAIN
    ]
    for at in moved:
        splits[at] = TRAIN
    members = {
        split: [index for index, side in zip(order, splits, strict=True) if side == split]
        for split in (TRAIN, VAL, TEST)
    }
    if min(len(members[TRAIN]) - 1, len(members[VAL]), len(members[TEST])) < 1:
        remedy = "each class needs at least 3 different ones"
        if moved:
            remedy = "the given weights have trained on those that were to be held out"
        raise InputError(
            f"{len(order)} images are too few to train, validate and test on; {remedy}"
        )

    notes = _unreadable_note(examples, digests)
    if moved:
        notes.append(f"{len(moved):,} images are not held out, as the given weights learned them.")
    trained_on = {contents[index] for index in members[TRAIN]}
    for split in (VAL, TEST):
        if leaked := sum(contents[index] in trained_on for index in members[split]):
            notes.append(f"{leaked:,} of the given {split} images are also training images.")
    if untrained := set(classes) - {examples[index].label for index in members[TRAIN]}:
        raise InputError(
            f"there are no training images of {', '.join(map(repr, sorted(untrained)))}; "
            "add some, or spell each class the same in every split"
        )
    train, val, test = (_subset(examples, decoded, chosen, numbers) for chosen in members.values())
    return Dataset(classes, train, val, test, notes)


def _content_keys(pixels: NDArray[np.uint8], digests: dict[int, str]) -> dict[int, str]:
    """One key for all images with the same pixels.

    It is a file's digest, so the split does not depend on the size the images are held at.
    """
    first: dict[bytes, str] = {}
    return {
        index: first.setdefault(hashlib.sha256(pixels[index]).digest(), digests[index])
        for index in sorted(digests, key=digests.__getitem__)
    }


def load_for_evaluation(
    source: Source, classes: list[str], shape: Shape
) -> tuple[Images, list[str]]:
    """The source's test split if it has one, else all of it, labelled by a model's `classes`."""
    examples = list_examples(source).examples
    examples = [example for example in examples if example.split == TEST] or examples
    if unknown := sorted({example.label for example in examples} - set(classes)):
        raise InputError(
            f"the network does not know the class {unknown[0]!r}; its classes are {classes}"
        )
    decoded = decode(examples, shape, exact=True)
    kept = [index for index, digest in enumerate(decoded.digests) if digest]
    if not kept:
        raise InputError("the data holds no readable, labelled image")
    numbers = {name: number for number, name in enumerate(classes)}
    return _subset(examples, decoded, kept, numbers), _unreadable_note(examples, decoded.digests)


def load_unlabelled(folder: Path, data: Dataset) -> tuple[Images, list[str]]:
    """Every image below the folder, but for those that the data has: they may be held out."""
    files = [file for file in visible_files(folder) if file.suffix.lower() in IMAGE_SUFFIXES]
    examples = [Example(str(file.relative_to(folder)), file, "") for file in files]
    pixels, digests = decoded = decode(examples, data.task.input, exact=False)
    known = {
        hashlib.sha256(image).digest()
        for part in data.parts.values()
        for image in part.pixels.permute(0, 2, 3, 1).contiguous().numpy()
    }
    new = [
        index
        for index in sorted(range(len(digests)), key=digests.__getitem__)
        if digests[index] and hashlib.sha256(pixels[index]).digest() not in known
    ]
    if not new:
        raise InputError(f"{folder} holds no readable image that the labelled data lacks")
    return _subset(examples, decoded, new, {"": 0}), _unreadable_note(examples, digests)


def _subset(
    examples: Sequence[Example], decoded: Decoded, chosen: list[int], numbers: dict[str, int]
) -> Images:
    return Images(
        [examples[index] for index in chosen],
        torch.from_numpy(decoded.pixels[chosen]).permute(0, 3, 1, 2),
        torch.tensor([numbers[examples[index].label] for index in chosen]),
        [decoded.digests[index] for index in chosen],
    )


def _unreadable_note(examples: Sequence[Example], digests: Sequence[str]) -> list[str]:
    names = [example.name for example, digest in zip(examples, digests, strict=True) if not digest]
    listed = ", ".join(names[:10]) + (", …" if len(names) > 10 else "")
    return [f"Skipped {len(names):,} unreadable image(s): {listed}"] if names else []


def _require_two(classes: list[str]) -> None:
    if len(classes) < 2:
        raise InputError(
            f"the data has readable images of {len(classes)} class(es) {classes}, and a classifier "
            "needs two; --data should be the folder that holds one folder per class"
        )
