"""Finding the images that their names put together: the copies of a photo, or a clip's frames.

A name seldom proves anything, since IMG_0001 and IMG_0002 are usually unrelated. So names propose
families, and the pixels must bear them out.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, groupby, pairwise
from random import Random

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from evaluators.data.clustering import MAX_CLASS_SHARE
from evaluators.data.examples import Example
from evaluators.data.names import split_named_in

_Keys = Mapping[int, Hashable]  # the images of one class that share a key are a family

_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-z]{16,}$")
_ALTERED = re.compile(
    r"[ _.-]+(aug(ment(ed|ation))?|[hv]?flip(ped)?|mirror(ed)?|rot(ated?)?|crop(ped)?|copy|frame)"
    r"(?![a-z]).*"
)
_WORD = re.compile(r"[^\W_]+")
_NUMBER = re.compile(r"\d+")

# These were chosen by hand, with `studies/copy_detection.py`.
_WORDS = 3  # at each end of a name, which may tell the members of a family apart
_TRIED, _MIN_BORNE_OUT = 200, 3  # pairs of one family
_MIN_COPIES, _MIN_NEAREST = 0.2, 0.7  # either share of the pairs bears out a way of naming
_RIVALS = 300  # images, which show how near unrelated ones come
_MUCH_NEARER = 0.6
_FRAME_DISTANCE = 0.3  # as a share of the mean distance within the class
_MIN_FRAMES = 5


class Families:
    """Finds families among the readable images. `rows` gives them in an order fixed by content."""

    def __init__(
        self, examples: Sequence[Example], rows: list[int], thumbnails: NDArray[np.uint8]
    ) -> None:
        self.examples, self.rows, self.thumbnails = examples, rows, thumbnails
        self.class_sizes = Counter(examples[row].label for row in rows)
        self.rivals = rows[:: 1 + len(rows) // _RIVALS]
        self.rival_layouts = self._layouts(self.rivals)
        files = (row for row in rows if isinstance(examples[row].source, str))
        self.paths = {row: _folders_and_stem(examples[row].name) for row in files}

    def by_name(self, photos: NDArray[np.int64]) -> Iterator[list[int]]:
        """Yields families. Images with one number in `photos` are known to be copies."""
        stems = {row: stem for row, (_, stem) in self.paths.items()}
        exported = {row: match[1] for row in stems if (match := _ROBOFLOW.match(stems[row]))}
        marked = {
            row: (self.examples[row].split, folders, _ALTERED.sub("", stem))
            for row, (folders, stem) in self.paths.items()
        }
        known = dict(zip(self.rows, self.rows, strict=True))  # each image's latest family
        certain: list[_Keys] = [exported, marked]
        for number, keys in enumerate(chain(certain, self._ways_of_naming())):
            families = self._families(keys)
            if number < len(certain) or self._is_borne_out(families, known, photos):
                yield from families
                known |= {row: family[0] for family in families for row in family}

    def _ways_of_naming(self) -> Iterator[_Keys]:
        """Yields a key for each image, in each way that names may mark a family, finest first."""
        words = {row: tuple(_WORD.findall(stem)) for row, (_, stem) in self.paths.items()}
        longest = min(_WORDS, max(map(len, words.values()), default=0))
        parts = [
            *(slice(-count) for count in range(1, longest)),  # clip_3_frame of clip_3_frame_12
            *(slice(count) for count in range(longest, 0, -1)),  # clip3 of clip3_take_12
            *(slice(-count, None) for count in range(longest, 0, -1)),  # 12 of flipped_12
            *(slice(start, start + 1) for start in range(1, longest)),  # 12 of aug_12_8841
            slice(0),  # the folder alone
        ]
        ways = [(part, True) for part in parts] + [(slice(None), False), (slice(1), False)]
        # Each split may number its own clips from 1, so joining across splits needs its own proof.
        is_split = len({self.examples[row].split for row in words}) > 1
        for within_split in (True, False) if is_split else (False,):
            for part, within_folder in ways:
                yield {
                    row: (
                        self.examples[row].split if within_split else None,
                        folders if within_folder else None,
                        words[row][part],
                    )
                    for row, (folders, _) in self.paths.items()
                }

    def _families(self, keys: _Keys) -> list[list[int]]:
        members = defaultdict(list)
        for row, key in keys.items():
            members[self.examples[row].label, key].append(row)
        return [
            rows
            for (label, _), rows in members.items()
            if 1 < len(rows) <= MAX_CLASS_SHARE * self.class_sizes[label]
        ]

    def _is_borne_out(
        self, families: list[list[int]], known: dict[int, int], photos: NDArray[np.int64]
    ) -> bool:
        """Whether the pairs that these families would newly join are copies, or look it."""
        rng = Random(0)
        tried = rng.choices(families, k=_TRIED) if families else []
        pairs = {tuple(sorted(rng.sample(family, 2))): family for family in tried}
        pairs = {pair: family for pair, family in pairs.items() if known[pair[0]] != known[pair[1]]}
        if len(pairs) < _MIN_BORNE_OUT:
            return False
        firsts, seconds = map(list, zip(*pairs, strict=True))
        ours = self._layouts(firsts)
        distances = 1 - (ours * self._layouts(seconds)).sum(1)
        is_member = torch.from_numpy(
            np.array([np.isin(self.rivals, rows) for rows in pairs.values()])
        )
        outside = (1 - ours @ self.rival_layouts.T).masked_fill(is_member, 2).amin(1)
        nearest = int((distances < _MUCH_NEARER * outside).sum())
        copies = int((photos[firsts] == photos[seconds]).sum())
        return any(
            count >= max(_MIN_BORNE_OUT, share * len(pairs))
            for count, share in ((copies, _MIN_COPIES), (nearest, _MIN_NEAREST))
        )

    def by_order(self) -> Iterator[list[int]]:
        """Yields runs of a class's images in which each looks much like the one before it."""
        classes = defaultdict(list)
        for row in sorted(self.rows, key=self._place):
            classes[self.examples[row].label].append(row)
        rival_labels = np.array([self.examples[row].label for row in self.rivals])
        for label, rows in classes.items():
            if len(rows) < _MIN_FRAMES:
                continue
            mean = self._layouts(rows[:: 1 + len(rows) // _RIVALS]).mean(0)
            rivals = self.rival_layouts[torch.from_numpy(rival_labels != label)]
            follows: list[bool] = []
            for first in range(0, len(rows) - 1, 4096):
                layouts = self._layouts(rows[first : first + 4097])
                ours, next_ones = layouts[:-1], layouts[1:]
                limits = _FRAME_DISTANCE * (1 - ours @ mean).minimum(1 - next_ones @ mean)
                if len(rivals):
                    limits = limits.minimum(_MUCH_NEARER * (1 - ours @ rivals.T).amin(1))
                follows += (1 - (ours * next_ones).sum(1) < limits).tolist()
            steps = zip(follows, pairwise(rows), strict=True)
            for is_run, run in groupby(steps, key=lambda step: step[0]):
                frames = list(dict.fromkeys(row for _, pair in run for row in pair))
                if is_run and len(frames) >= _MIN_FRAMES and self._drifts(frames):
                    yield frames

    def _drifts(self, rows: list[int]) -> bool:
        """Whether the images grow less alike along the run, which parts of one design do not."""
        layouts = self._layouts(rows[:_RIVALS])
        near, far = (
            (1 - (layouts[:-step] * layouts[step:]).sum(1)).median()
            for step in (1, len(layouts) // 2)
        )
        return bool(near < _MUCH_NEARER * far)

    def _place(self, row: int) -> tuple[str, int]:
        """Files go by name, with frame 9 before frame 10, and other images by their listing."""
        if row not in self.paths:
            return "", row
        return _NUMBER.sub(lambda number: number[0].zfill(20), "/".join(self.paths[row])), row

    def _layouts(self, rows: list[int]) -> Tensor:
        """Returns unit vectors whose products are the correlations of the images, as they lie."""
        small = F.avg_pool2d(torch.from_numpy(self.thumbnails[rows, :1]).float(), 2).flatten(1)
        return F.normalize(small - small.mean(1, keepdim=True))


def _folders_and_stem(name: str) -> tuple[str, str]:
    """Returns them in lower case, and without the folders that name a split."""
    *folders, file = name.lower().replace("\\", "/").split("/")
    return "/".join(filter(_is_plain_folder, folders)), os.path.splitext(file)[0]


@lru_cache(1024)
def _is_plain_folder(name: str) -> bool:
    return split_named_in(name) is None
