"""Which images must stay on one side of a split: copies, families and the user's own groups."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evaluators.data.clustering import FEW, cluster
from evaluators.data.decoding import Decoded
from evaluators.data.examples import Example, some_of
from evaluators.data.families import Families
from evaluators.data.near_duplicates import Links, components

# Saving an image again changes no 3×3 patch by more bytes than this, whereas a defect does. It was
# chosen by hand.
_MAX_PATCH_CHANGE = 12


class Groups(NamedTuple):
    keys: list[str]  # for each image, the least digest of its group; empty if it is unreadable
    isolation: NDArray[np.float32]  # each image's distance from the nearest one of another group
    may_be_fragments: bool  # whether a small group may be part of a photo's copies
    notes: list[str]
    conflicts: Sequence[tuple[int, int]] = ()  # pairs of one picture under two labels


def group_images(examples: Sequence[Example], decoded: Decoded, links: Links) -> Groups:
    digests = decoded.digests
    rows = sorted((row for row, digest in enumerate(digests) if digest), key=digests.__getitem__)
    identical = _sharing((digests[row], row) for row in rows)
    clusters = cluster(links, [example.label for example in examples])
    copies = identical + clusters.copies
    photos = _joined(copies, len(examples))
    families = Families(examples, rows, decoded.thumbnails)
    inferred = [*copies, *families.by_name(photos), *families.by_order()]
    given = _sharing((examples[row].group, row) for row in rows if examples[row].group)
    joined = _joined(inferred + given, len(examples))
    isolation = np.ones(len(examples), np.float32)
    is_across = np.not_equal(*joined[links.pairs.T])
    np.minimum.at(isolation, links.pairs[is_across], links.distances[is_across, None])
    numbers = joined.tolist()
    least = {numbers[row]: digests[row] for row in reversed(rows)}

    notes = []
    may_be_fragments = clusters.is_augmented and not given
    if may_be_fragments:
        notes.append(
            f"The {len(rows):,} images seem to be copies or frames of {len(least):,} pictures, and "
            "each picture stays on one side of the split. Heavily altered copies can be missed, so "
            "give the images groups if you know them."
        )
    sizes = np.bincount(numbers)
    doubtful = [
        row for row in clusters.lookalikes if sizes[numbers[row]] == 1 and not examples[row].group
    ]
    if len(doubtful) > max(FEW, len(clusters.lookalikes) / 2):
        notes.append(
            f"{len(doubtful):,} images look much alike, as parts of one design do, and count as "
            "different. If several show one object, give them a group, or the accuracy will be too "
            "high."
        )
    conflicts = [
        pair
        for members in _sharing((photos[row], row) for row in sorted(rows))
        for pair in pairwise({examples[row].label: row for row in members}.values())
        if _differ_only_by_noise(*decoded.pixels[list(pair)])
    ]
    if conflicts:
        names = [" and ".join(examples[row].name for row in pair) for pair in conflicts]
        notes.append(
            f"{len(conflicts):,} image(s) appear under conflicting labels: {some_of(names, 3)}"
        )
    keys = [least.get(number, "") for number in numbers]
    return Groups(keys, isolation, may_be_fragments, notes, conflicts)


def _sharing(keyed_rows: Iterable[tuple[Hashable, int]]) -> list[list[int]]:
    """Returns the rows of each key that has several."""
    members = defaultdict(list)
    for key, row in keyed_rows:
        members[key].append(row)
    return [rows for rows in members.values() if len(rows) > 1]


def _joined(sets: list[list[int]], count: int) -> NDArray[np.int64]:
    pairs = [pair for rows in sets for pair in pairwise(rows)]
    return components(np.array(pairs, np.int64).reshape(-1, 2), count)


def _differ_only_by_noise(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> bool:
    change = Image.fromarray((first.astype(np.float32) - second).mean(2))
    return bool(abs(np.asarray(change.reduce(3))).max() <= _MAX_PATCH_CHANGE)
