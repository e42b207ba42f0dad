"""Decoded, split data."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from evaluators.data import limits
from evaluators.data.clustering import cluster
from evaluators.data.decoding import Decoded, decode, natural_shape
from evaluators.data.examples import TEST, TRAIN, VAL, Example, Report, Skipped, silent, some_of
from evaluators.data.files import scan
from evaluators.data.flips import mirrorable_classes
from evaluators.data.grouping import group_images
from evaluators.data.near_duplicates import find_copies
from evaluators.data.pixels import Pixels, resized, rows_of, spread
from evaluators.data.provenance import Provenance
from evaluators.data.resizing import ValueRange
from evaluators.data.sources import Source, list_examples
from evaluators.data.splitting import LEFT_OUT, assign_splits
from evaluators.data.store import open_store
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import TaskShape

Split = dict[str, dict[str, str]]  # for each side, every image's name and digest

_NOTHING_SEEN = Provenance()
# These two were chosen by hand.
_NEARLY_BLACK = 16  # the brightest byte of a sample of the images
_UNEVEN = 1.5  # the largest class over the smallest


@dataclass(eq=False)
class Images:
    examples: Sequence[Example]
    pixels: Pixels
    labels: Tensor
    digests: Sequence[str] = ()
    rows: Sequence[int] = ()  # in the listing, whose order is the quickest to read in
    groups: Sequence[str] = ()  # copies of a photo, and images of one user's group, share a key
    class_count: int = 0  # it includes the classes that have no image here
    value_range: ValueRange = None
    left_out: int = 0  # how many images are missing here because the weights have seen them
    learned: "Images | None" = None  # the images that they have seen, if those were asked for
    _resized: Pixels | None = field(default=None, repr=False)
    _exact: tuple[Pixels, Tensor] | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.labels)

    def at(self, shape: Shape) -> Pixels:
        """Returns the pixels at a network's input size. The latest size is kept."""
        if self._resized is None or self._resized.shape[1:] != shape:
            self._resized = None
            self._resized = resized(self.pixels, shape[1:])
        return self._resized

    def exact(self, shape: Shape) -> tuple[Pixels, Tensor]:
        """Returns the pixels exactly as an export's `preprocess` gives them, and their labels.

        The originals are read again, and any that has changed or gone since it was first read is
        left out. The latest size is kept.
        """
        if self._exact is None or self._exact[0].shape[1:] != shape:
            self._exact = None
            order = np.argsort(self.rows)
            decoded = self._decode(order.tolist(), shape)
            rows = np.argsort(order).tolist()
            kept = [at for at, row in enumerate(rows) if decoded.digests[row] == self.digests[at]]
            if not kept:
                raise InputError(
                    f"{self.examples[0].name} and all the other held-out images have changed or "
                    "gone since the run began; put them back"
                )
            self._exact = rows_of(decoded.pixels, [rows[at] for at in kept]), self.labels[kept]
        return self._exact

    def _decode(self, positions: list[int], shape: Shape) -> Decoded:
        examples = [self.examples[position] for position in positions]
        return decode(examples, shape, self.value_range, exact=True, with_thumbnails=False)

    def decoding_seconds(self, shape: Shape) -> float:
        """Estimates from a sample how long `exact` would take."""
        first, *sample = np.argsort(self.rows)[: 9 + len(self) // 100].tolist()
        self._decode([first], shape)  # it is not timed, since it may have to load many others
        began = perf_counter()
        self._decode(sample or [first], shape)
        return (perf_counter() - began) / max(1, len(sample)) * len(self)

    @property
    def independent_count(self) -> float:
        """The number of images to give to a confidence interval of the accuracy.

        A network tends to be right or wrong on all the frames of a clip together, so they say
        little more than one image does. Without groups, this is simply the number of images.
        """
        return self._effective_count([1.0] * len(self))

    @property
    def balanced_count(self) -> float:
        """The number of images to give to a confidence interval of the balanced accuracy.

        Nothing is known of a class that has no image here, so it is as uncertain as one image.
        """
        labels = self.labels.tolist()
        sizes = Counter(labels)
        absent = max(0, self.class_count - len(sizes))
        return self._effective_count([1 / sizes[label] for label in labels], absent)

    def _effective_count(self, weights: list[float], lone_images: int = 0) -> float:
        """Returns Kish's effective sample size, with each group as one observation."""
        totals = defaultdict[object, float](float)
        for group, weight in zip(self.groups or range(len(self)), weights, strict=True):
            totals[group] += weight
        observations = [*totals.values(), *[1.0] * lone_images]
        return sum(observations) ** 2 / sum(weight * weight for weight in observations)


@dataclass(eq=False)
class Dataset:
    classes: list[str]
    train: Images
    val: Images
    test: Images
    notes: list[str]  # what the user should know about the data
    skipped: list[Skipped] = field(default_factory=list)
    columns: Mapping[str, str] = field(default_factory=dict)  # the heading used for each role
    unused_columns: Sequence[str] = ()
    tables: Sequence[str] = ()
    provenance: Provenance = _NOTHING_SEEN  # of its training and validation images
    recognised: int = 0  # how many of its images the starting weights have seen
    value_range: ValueRange = None  # `fit_image` needs it for images of more than 8 bits
    left_out: Mapping[str, str] = field(default_factory=dict)  # names and digests of leaking images
    conflicts: Sequence[Sequence[Example]] = ()  # each is one picture under two labels

    @property
    def task(self) -> TaskShape:
        return TaskShape(tuple(self.train.pixels.shape[1:]), len(self.classes))

    @cached_property
    def mirrorable(self) -> Tensor:
        """For each class, whether a mirrored image still looks like one of its own."""
        return mirrorable_classes(self.train.pixels, self.train.labels, len(self.classes))

    @property
    def class_counts(self) -> dict[str, int]:
        labels = torch.cat([part.labels for part in self.parts.values()])
        counts = labels.bincount(minlength=len(self.classes)).tolist()
        return dict(zip(self.classes, counts, strict=True))

    def classes_without(self, side: str) -> list[str]:
        """Returns the classes that have no image in that split."""
        present = set(self.parts[side].labels.tolist())
        return [name for label, name in enumerate(self.classes) if label not in present]

    @property
    def is_uneven(self) -> bool:
        sizes = self.class_counts.values()
        return max(sizes) >= _UNEVEN * min(sizes)

    @property
    def parts(self) -> dict[str, Images]:
        return {TRAIN: self.train, VAL: self.val, TEST: self.test}

    @property
    def split(self) -> Split:
        """Where each image went. Images that would leak, if there are any, are a fourth side."""
        sides = {
            name: dict(zip((example.name for example in part.examples), part.digests, strict=True))
            for name, part in self.parts.items()
        }
        return sides | ({LEFT_OUT: dict(self.left_out)} if self.left_out else {})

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
    report: Report = silent,
    seen: Provenance = _NOTHING_SEEN,
    value_range: ValueRange = None,
    tested: Collection[str] = (),
) -> Dataset:
    """Decodes and splits the images. They are held at `shape`, or else at their typical size.

    An `earlier` split of these very images is kept exactly, whatever has been `seen`: that is how a
    run resumes. Otherwise nothing that the starting weights have `seen` is tested on, and nothing
    that they were trained on is held out. Before time is spent on decoding, `accept` may refuse
    the task, or give another shape. A `value_range` replaces the one that the images suggest.
    The images whose digests are in `tested` stay test images, when others are added around them.
    """
    report("Listing the images")
    listing = list_examples(source, report)
    examples = listing.examples
    _check_classes(listing.classes)
    shape = accept(TaskShape(shape or natural_shape(examples), len(listing.classes)))
    decoded, links = open_store(listing, shape, value_range, report)
    digests = decoded.digests
    rows = [row for row, digest in enumerate(digests) if digest]
    present = {examples[row].label for row in rows}
    classes = [name for name in listing.classes if name in present]
    unreadable = _unreadable(examples, decoded)
    _check_classes(classes, unreadable)
    numbers = {name: number for number, name in enumerate(classes)}
    rows.sort(key=lambda row: digests[row] + examples[row].label)

    groups = group_images(examples, decoded, links)
    trained_rows, validated_rows = seen.recognise(examples, decoded, tested)
    trained = {groups.keys[row] for row in trained_rows}
    validated = {groups.keys[row] for row in validated_rows} - trained
    splits = _earlier_sides(earlier or {}, [(examples[row].name, digests[row]) for row in rows])
    is_kept = splits is not None
    splits = splits or assign_splits(
        [examples[row].split for row in rows],
        [numbers[examples[row].label] for row in rows],
        [groups.keys[row] for row in rows],
        seed,
        trained,
        validated,
        tested={groups.keys[row] for row in rows if digests[row] in tested},
        largest_first=groups.may_be_fragments,
    )
    sides: dict[str, list[int]] = {TRAIN: [], VAL: [], TEST: [], LEFT_OUT: []}
    for row, side in zip(rows, splits, strict=True):
        sides[side].append(row)
    recognised = sum(groups.keys[row] in trained or groups.keys[row] in validated for row in rows)
    leaks = _leaks(examples, groups.keys, sides)
    _check_sides(examples, classes, groups.keys, sides, recognised, leaks)

    train, val, test = (
        _subset(examples, decoded, sides[side], numbers, groups.keys, len(classes))
        for side in (TRAIN, VAL, TEST)
    )
    data = Dataset(
        classes,
        train,
        val,
        test,
        notes=[*listing.notes, *_unreadable_note(unreadable), *groups.notes],
        skipped=[*listing.skipped, *unreadable, *leaks],
        columns=listing.columns,
        unused_columns=listing.unused_columns,
        tables=listing.tables,
        provenance=Provenance.of(examples, decoded, groups, sides[TRAIN], sides[VAL]),
        recognised=recognised,
        value_range=decoded.value_range,
        left_out={examples[row].name: digests[row] for row in sides[LEFT_OUT]},
        conflicts=[[examples[row] for row in pair] for pair in groups.conflicts],
    )
    data.notes += _split_notes(data, leaks, trained, validated, is_kept)
    if spread(train.pixels, 64).max() <= _NEARLY_BLACK:
        data.notes.append(
            "The images are nearly black. If they are in colour, with 12 bits in 16, only their "
            "top 8 bits are read: scale them up first."
        )
    return data


def _earlier_sides(earlier: Split, images: list[tuple[str, str]]) -> list[str] | None:
    """Returns the side of each (name, digest), or None unless the split has them all."""
    known = {image: side for side, members in earlier.items() for image in members.items()}
    return [known[image] for image in images] if known.keys() >= set(images) else None


def _leaks(
    examples: Sequence[Example], groups: Sequence[str], sides: dict[str, list[int]]
) -> list[Skipped]:
    """Returns the images that were left out, each with a held-out image that it would give away."""
    held_out = {
        groups[row]: f"the {word} image {examples[row].name}"
        for side, word in ((VAL, "validation"), (TEST, "test"))
        for row in sides[side]
    }
    reason = "it is a copy of, or in one group with, {}"
    return [
        Skipped(examples[row].name, reason.format(held_out.get(groups[row], "a held-out image")))
        for row in sorted(sides[LEFT_OUT])
    ]


def _split_notes(
    data: Dataset, leaks: list[Skipped], trained: set[str], validated: set[str], is_kept: bool
) -> list[str]:
    notes = []
    if leaks:
        notes.append(
            f"Left out {len(leaks):,} image(s) that would flatter the accuracy on the given "
            f"splits, such as {leaks[0].path}: {leaks[0].reason}."
        )
    # Only a split that was kept from an earlier run can have these faults.
    spent = {VAL: trained | set(data.train.groups)}
    spent[TEST] = spent[VAL] | validated | set(data.val.groups)
    flattering = sum(group in spent[side] for side in spent for group in data.parts[side].groups)
    if flattering:
        notes.append(
            f"The earlier run's split is kept, but {flattering:,} of its held-out images are like "
            "images that the weights have seen, which flatters the accuracy."
        )
    elif data.recognised and not is_kept:
        notes.append(
            f"The starting weights have seen {data.recognised:,} of the images, or their copies or "
            "groups, so none of those is tested on."
        )
    if is_kept and any(
        example.split not in (None, TRAIN, side)
        for side, part in data.parts.items()
        for example in part.examples
    ):
        notes.append("The earlier run's split is kept, as its weights depend on it.")
    for side, word in ((VAL, "validation"), (TEST, "test")):
        if absent := data.classes_without(side):
            notes.append(
                f"There are no {word} images of {_quoted(absent)}, so the {word} accuracies say "
                f"nothing about {'them' if len(absent) > 1 else 'it'}."
            )
    return notes


def _check_classes(classes: list[str], unreadable: Sequence[Skipped] = ()) -> None:
    if len(classes) < 2:
        remedy = "--data should be the folder that holds one folder per class"
        if unreadable:
            remedy = f"{len(unreadable):,} cannot be read: {_with_reasons(unreadable)}"
        raise InputError(
            f"the data has readable images of {len(classes)} class(es) {classes}, and a classifier "
            f"needs two; {remedy}"
        )
    if len(classes) > limits.MAX_CLASSES:
        raise InputError(
            f"the data has {len(classes):,} classes, and the limit is {limits.MAX_CLASSES:,}; are "
            f"these labels: {some_of(classes, 3)}?"
        )


def _check_sides(
    examples: Sequence[Example],
    classes: list[str],
    groups: Sequence[str],
    sides: dict[str, list[int]],
    recognised: int,
    leaks: list[Skipped],
) -> None:
    """Refuses a split that cannot be trained or measured on, by the likeliest cause."""
    rows = [row for members in sides.values() for row in members]
    untrained = sorted(set(classes) - {examples[row].label for row in sides[TRAIN]})
    if len(sides[TRAIN]) > 1 and sides[VAL] and sides[TEST] and not untrained:
        return
    if leaks and (
        not untrained or any(examples[row].label in untrained for row in sides[LEFT_OUT])
    ):
        raise InputError(
            f"the given splits leak: {len(leaks):,} images are copies of held-out images or in one "
            f"group with them, and too few are left without those ({_with_reasons(leaks[:1])}). "
            "Give the images without splits, and nas will keep each group on one side"
        )
    if untrained:
        raise InputError(
            f"there are no training images of {_quoted(untrained)}; add some, or spell each class "
            "the same in every split"
        )
    if recognised:
        raise InputError(
            f"the given weights have already seen {recognised:,} of these {len(rows):,} images, or "
            "their copies or groups, which leaves too few to validate and test on; add new images, "
            "or start from other weights"
        )
    sizes = Counter(groups[row] for row in rows)
    if len(sizes) < len(rows) and len(rows) >= 3 * len(classes):
        largest, size = sizes.most_common(1)[0]
        members = [examples[row] for row in sorted(rows) if groups[row] == largest]
        named = Counter(example.group for example in members if example.group).most_common(1)
        kind = "are copies or frames of one picture"
        if named:
            kind = f"go with the group {named[0][0]!r}"
        raise InputError(
            f"the {len(rows):,} images form only {len(sizes):,} independent group(s), and a class "
            f"needs 3 to train, validate and test on: {size:,} of them {kind} "
            f"({some_of([example.name for example in members], 3)}). Add images of other subjects"
        )
    raise InputError(
        f"{len(rows):,} images of {len(classes):,} classes are too few to train, validate and test "
        "on; each class needs at least 3 different ones"
    )


def load_for_evaluation(
    source: Source,
    classes: list[str],
    shape: Shape,
    report: Report = silent,
    seen: Provenance | None = None,
    value_range: ValueRange = None,
    tested: Collection[str] = (),
    with_learned: bool = False,
) -> tuple[Images, list[str]]:
    """Returns the source's test split, or all of it if it has none, and notes for the user.

    The images are labelled by a model's `classes`, and scaled by the `value_range` of its training
    data. Those that its weights have `seen` are left out, with their copies and groups.
    `with_learned` gives the seen images of any other split too, as the result's `learned`.
    """
    seen = seen or _NOTHING_SEEN
    listing = list_examples(source, report)
    given = [example for example in listing.examples if example.split == TEST]
    examples = given or listing.examples
    folded = {name.casefold(): number for number, name in enumerate(classes) if len(name) > 1}
    numbers = {
        name: folded[name.casefold()] for name in listing.classes if name.casefold() in folded
    }
    numbers |= {name: number for number, name in enumerate(classes)}
    if unknown := sorted({example.label for example in examples} - numbers.keys()):
        raise InputError(
            f"the network does not know the class {unknown[0]!r}; "
            f"its classes are {some_of(classes, 30)}"
        )
    count = len(examples)
    if seen and given:  # an image of another split may show that a test image's group was seen
        named = {example.group for example in given} - {None}
        others = (example for example in listing.examples if example.split != TEST)
        examples = [*given, *(example for example in others if example.group in named)]
    decoded = decode(examples, shape, value_range, exact=True, report=report)
    unreadable = _unreadable(examples, decoded)
    readable = [row for row in range(count) if decoded.digests[row]]
    if not readable:
        raise InputError(f"the data holds no readable, labelled image: {_with_reasons(unreadable)}")
    groups = group_images(examples, decoded, find_copies(decoded.thumbnails)).keys
    trained, validated = seen.recognise(examples, decoded, tested)
    spent = {groups[row] for row in trained | validated}
    kept = [row for row in readable if groups[row] not in spent]
    if not kept:
        raise InputError(
            f"all {len(readable):,} of these images, or their copies or groups, were used to train "
            "or choose this network, so its accuracy on them would mean nothing; give new images"
        )
    images = _subset(examples, decoded, kept, numbers, groups, len(classes))
    images.left_out = len(readable) - len(kept)
    notes = [*listing.notes, *_unreadable_note(unreadable)]
    if images.left_out:
        notes.append(
            f"Left out {images.left_out:,} image(s) that were used to train or choose this "
            "network, or are copies of those or in their groups."
        )
    if with_learned and seen:
        if given:
            examples = [e for e in listing.examples if e.split != TEST and e.label in numbers]
        if given and examples:
            decoded = decode(examples, shape, value_range, exact=False, report=report)
            trained, validated = seen.recognise(examples, decoded, tested)
        rows = [row for row in sorted(trained | validated) if examples and decoded.digests[row]]
        if rows:
            images.learned = _subset(
                examples, decoded, rows, numbers, decoded.digests, len(classes)
            )
    return images, notes


def load_unlabelled(folder: Path, data: Dataset) -> tuple[Images, list[str]]:
    """Returns the images below the folder that the data lacks, and notes for the user.

    Copies of the data's held-out images are left out too, since a teacher would give them away.
    """
    names = scan(folder).images
    examples = [Example(name, os.path.join(folder, name), "") for name in names]
    decoded = decode(examples, data.task.input, data.value_range, exact=False)
    held_out = [*data.val.examples, *data.test.examples]
    theirs = decode(held_out, (1, 1, 1), data.value_range, exact=False).thumbnails
    links = find_copies(np.concatenate([decoded.thumbnails, theirs]))
    photos = cluster(links, [""] * (len(examples) + len(held_out))).copies
    copies = {row for rows in photos if max(rows) >= len(examples) for row in rows}
    known = {"", *(digest for part in data.parts.values() for digest in part.digests)}
    digests = decoded.digests
    order = sorted(range(len(digests)), key=digests.__getitem__)
    new = [row for row in order if digests[row] not in known and row not in copies]
    if not new:
        raise InputError(f"{folder} holds no readable image that the labelled data lacks")
    images = _subset(examples, decoded, new, {"": 0}, digests, 1)
    return images, _unreadable_note(_unreadable(examples, decoded))


def _subset(
    examples: Sequence[Example],
    decoded: Decoded,
    rows: list[int],
    numbers: dict[str, int],
    groups: Sequence[str],
    class_count: int,
) -> Images:
    chosen = [examples[row] for row in rows]
    return Images(
        chosen,
        rows_of(decoded.pixels, rows),
        torch.tensor([numbers[example.label] for example in chosen]),
        [decoded.digests[row] for row in rows],
        rows,
        [groups[row] for row in rows],
        class_count,
        decoded.value_range,
    )


def _unreadable(examples: Sequence[Example], decoded: Decoded) -> list[Skipped]:
    return [Skipped(examples[row].name, reason) for row, reason in sorted(decoded.faults.items())]


def _unreadable_note(unreadable: list[Skipped]) -> list[str]:
    if not unreadable:
        return []
    return [f"Skipped {len(unreadable):,} unreadable image(s): {_with_reasons(unreadable)}"]


def _with_reasons(skipped: Sequence[Skipped]) -> str:
    return some_of([f"{path} ({reason})" for path, reason in skipped], 3)


def _quoted(classes: list[str]) -> str:
    return some_of([repr(name) for name in classes])
