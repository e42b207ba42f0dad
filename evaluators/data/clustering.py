"""Telling the copies of one photo from photos that merely look alike.

No one distance does that: two pairs of trousers can be nearer than two crops of one flower. So the
links are joined into a tree, nearest first, and a branch counts as one photo if every other image
is much further away than its own images are from each other.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evaluators.data.near_duplicates import MAX_COPY_DISTANCE, Links

# These were chosen by hand, with `studies/copy_detection.py`.
MAX_CLASS_SHARE = 0.4  # more of a class than this is what the class looks like, and not one photo
FEW = 12  # so many images can be kept together at no cost to the split
_MAX_DISTANCE = 0.15
_GAP, _GAP_AMONG_LOOKALIKES = 2, 5  # the distance to the nearest outsider, over the branch's own
_DESIGN_DISTANCE = 0.05  # even a few images this near, with mixed labels, show one design
_NOISE = 0.003  # smaller distances say nothing
_AUGMENTED_SHARE = 0.2  # if so many images are copies, doubtful branches are taken as copies too


class Clusters(NamedTuple):
    copies: list[list[int]]  # each list holds the positions of one photo's copies
    lookalikes: set[int]  # the positions of images in sets that all look alike
    is_augmented: bool  # whether copies are so common that some have probably been missed


@dataclass(slots=True)
class _Branch:
    position: int  # of one of its images
    size: int = 1
    distance: float = 0
    children: tuple["_Branch", ...] = ()

    def positions(self) -> Iterator[int]:
        waiting = [self]
        while waiting:
            branch = waiting.pop()
            waiting += branch.children
            if not branch.children:
                yield branch.position


def cluster(links: Links, labels: Sequence[str]) -> Clusters:
    trees = _single_linkage(links)
    clusters = _choose(trees, labels, is_augmented=False)
    if sum(map(len, clusters.copies)) >= _AUGMENTED_SHARE * len(labels):
        return _choose(trees, labels, is_augmented=True)
    return clusters


def _single_linkage(links: Links) -> list[_Branch]:
    # It is slow to import, and workers never need it.
    from scipy.cluster.hierarchy import DisjointSet

    is_useful = links.distances < _GAP * MAX_COPY_DISTANCE
    pairs, distances = links.pairs[is_useful], links.distances[is_useful]
    trees = {position: _Branch(position) for position in np.unique(pairs).tolist()}
    sets = DisjointSet(trees)
    order = np.argsort(distances, kind="stable")
    for (first, second), distance in zip(
        pairs[order].tolist(), distances[order].tolist(), strict=True
    ):
        if not sets.connected(first, second):
            ours, theirs = trees.pop(sets[first]), trees.pop(sets[second])
            sets.merge(first, second)
            trees[sets[first]] = _Branch(first, ours.size + theirs.size, distance, (ours, theirs))
    return list(trees.values())


def _choose(trees: list[_Branch], labels: Sequence[str], *, is_augmented: bool) -> Clusters:
    """Takes the largest branches that can be one photo."""
    class_sizes = Counter(labels)
    max_distance = MAX_COPY_DISTANCE if is_augmented else _MAX_DISTANCE
    clusters = Clusters([], set(), is_augmented)
    waiting: list[tuple[_Branch, _Branch | None]] = [(tree, None) for tree in trees]
    while waiting:
        branch, parent = waiting.pop()
        gap = (parent.distance if parent else 1) / (branch.distance + _NOISE)
        if parent and branch.position in clusters.lookalikes:
            # Flawless parts stand apart from flawed ones, but only copies do from their own class.
            (sibling,) = (child for child in parent.children if child is not branch)
            is_photo = (
                1 < branch.size <= FEW
                and gap > _GAP_AMONG_LOOKALIKES
                and any(labels[other] == labels[branch.position] for other in sibling.positions())
            )
        else:
            is_photo = gap > _GAP or (is_augmented and branch.size <= FEW)
        if is_photo and branch.children and branch.distance < max_distance:
            positions = list(branch.positions())
            label, count = Counter(labels[position] for position in positions).most_common(1)[0]
            # One odd label among close copies may be a mistake. More show that the images differ.
            is_pure = branch.size - count <= (1 if branch.distance < _MAX_DISTANCE else 0)
            if is_pure and count <= max(FEW, MAX_CLASS_SHARE * class_sizes[label]):
                clusters.copies.append(positions)
                continue
            if branch.size > FEW or branch.distance < _DESIGN_DISTANCE:
                clusters.lookalikes.update(positions)
        waiting += [(child, branch) for child in branch.children]
    return clusters
