"""What a set of weights has seen, kept as hashes so that it can travel with the weights."""

import hashlib
import re
import struct
import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evaluators.data.decoding import Decoded
from evaluators.data.examples import Example
from evaluators.data.grouping import Groups
from evaluators.data.signatures import SIGNATURE_BYTES, recognised, signatures_of
from search_spaces.errors import InputError

_MAGIC, _VERSION = b"nas-seen", 1  # the version changes with the layout, and with the signatures
_HEADER = struct.Struct("<8sH?6I")  # the magic, the version, ImageNet, and each set's length
_CHECKSUM = struct.Struct("<I")
_HASH_BYTES = 6
_WIDTHS = (_HASH_BYTES, SIGNATURE_BYTES, _HASH_BYTES) * 2  # of the items of each stored set
# ImageNet's validation files, which no model trains on, are called ILSVRC2012_val_00000293.JPEG.
_IMAGENET_TRAINING_FILE = re.compile(r"(?<![a-z0-9])n\d{8}_\d+[^/\\]*$", re.IGNORECASE)


class Hashes(NamedTuple):
    """The hashes of some images. Sets are stored in sorted order, so none links to another."""

    digests: frozenset[bytes] = frozenset()  # these match the very same image
    signatures: frozenset[bytes] = frozenset()  # these match an altered copy
    groups: frozenset[bytes] = frozenset()  # these match another image of the user's group

    def union(self, other: "Hashes") -> "Hashes":
        return Hashes(*(ours | theirs for ours, theirs in zip(self, other, strict=True)))


@dataclass(frozen=True, repr=False)
class Provenance:
    """The images that some weights were trained on, and those that were used to choose them."""

    trained: Hashes = Hashes()  # noqa: RUF009 (it is immutable)
    validated: Hashes = Hashes()  # noqa: RUF009
    includes_imagenet: bool = False

    @classmethod
    def of(
        cls,
        examples: Sequence[Example],
        decoded: Decoded,
        groups: Groups,
        trained: list[int],
        validated: list[int],
    ) -> "Provenance":
        """Returns the provenance of weights that have seen those rows of the examples."""
        rows = trained + validated
        keys = [groups.keys[row] for row in rows]
        signed = signatures_of(decoded.thumbnails[rows], keys, groups.isolation[rows])
        signatures = dict(zip(rows, signed, strict=True))

        def hashes(side: list[int]) -> Hashes:
            return Hashes(
                frozenset(_hash(decoded.digests[row]) for row in side),
                frozenset(signature for row in side for signature in signatures[row]),
                frozenset(_group_hash(examples[row]) for row in side if examples[row].group),
            )

        return cls(hashes(trained), hashes(validated))

    @classmethod
    def from_digests(cls, trained: Iterable[str], validated: Iterable[str]) -> "Provenance":
        """Reads a run of format 1. Its digests match the very same images, but no copies."""
        return cls(Hashes(frozenset(map(_hash, trained))), Hashes(frozenset(map(_hash, validated))))

    @classmethod
    def imagenet(cls) -> "Provenance":
        """Stands for ImageNet's training set, whose files are known by their names."""
        return cls(includes_imagenet=True)

    def __bool__(self) -> bool:
        return self.includes_imagenet or any((*self.trained, *self.validated))

    def __or__(self, other: "Provenance") -> "Provenance":
        return Provenance(
            self.trained.union(other.trained),
            self.validated.union(other.validated),
            self.includes_imagenet or other.includes_imagenet,
        )

    def to_bytes(self, *, with_groups: bool = False) -> bytes:
        """Returns the stored form. Ask for it `with_groups` in a run, but never in an export.

        A short patient id can be found from its hash by trying every id. Without those hashes, a
        group is still recognised wherever the data holds one of the images that were seen.
        """
        sides = (self.trained, self.validated)
        sets = [
            items
            for side in sides
            for items in (side if with_groups else side._replace(groups=frozenset()))
        ]
        header = _HEADER.pack(_MAGIC, _VERSION, self.includes_imagenet, *map(len, sets))
        body = header + b"".join(item for items in sets for item in sorted(items))
        return body + _CHECKSUM.pack(zlib.crc32(body))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Provenance":
        damaged = InputError(
            "the record of the images that these weights have seen is damaged; copy the run or "
            "the export again from its source"
        )
        body, checksum = data[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
        if len(body) < _HEADER.size or checksum != _CHECKSUM.pack(zlib.crc32(body)):
            raise damaged
        magic, version, includes_imagenet, *lengths = _HEADER.unpack_from(body)
        if magic == _MAGIC and version > _VERSION:
            raise InputError("these weights come from a newer release of nas; upgrade it")
        sizes = [length * width for length, width in zip(lengths, _WIDTHS, strict=True)]
        if (magic, version) != (_MAGIC, _VERSION) or _HEADER.size + sum(sizes) != len(body):
            raise damaged
        sets, start = [], _HEADER.size
        for size, width in zip(sizes, _WIDTHS, strict=True):
            sets.append(
                frozenset(body[at : at + width] for at in range(start, start + size, width))
            )
            start += size
        return cls(Hashes(*sets[:3]), Hashes(*sets[3:]), includes_imagenet)

    def recognise(
        self, examples: Sequence[Example], decoded: Decoded, tested: Collection[str] = ()
    ) -> tuple[set[int], set[int]]:
        """Returns the positions of the images that were trained on, and of those validated on.

        The digests in `tested` are known to be held out, however like a seen image they look.
        """
        trained, validated = set[int](), set[int]()
        if not self:
            return trained, validated
        sides = ((self.trained, trained), (self.validated, validated))
        for position, (example, digest) in enumerate(zip(examples, decoded.digests, strict=True)):
            for hashes, positions in sides:
                is_in_group = example.group and _group_hash(example) in hashes.groups
                if is_in_group or _hash(digest) in hashes.digests:
                    positions.add(position)
            if self.includes_imagenet and is_imagenet_training_file(example.name):
                trained.add(position)
        known = trained | validated
        known |= {position for position, digest in enumerate(decoded.digests) if digest in tested}
        unknown = sorted(set(range(len(examples))) - known - decoded.faults.keys())
        signatures = sorted(self.trained.signatures | self.validated.signatures)
        if unknown and signatures:
            for query, row in recognised(decoded.thumbnails[unknown], signatures):
                is_trained = signatures[row] in self.trained.signatures
                (trained if is_trained else validated).add(unknown[query])
        return trained, validated - trained


def is_imagenet_training_file(name: str) -> bool:
    return _IMAGENET_TRAINING_FILE.search(name) is not None


def _hash(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()[:_HASH_BYTES]


def _group_hash(example: Example) -> bytes:
    """The class is hashed too, since unrelated data sets often number their groups alike."""
    return _hash(repr((example.group, example.label)))
