"""Which images must stay together, and what to say where a given split or label parts them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from evaluators.data.decoding import Decoded
from evaluators.data.examples import Example, some_of
from evaluators.data.near_duplicates import Links

_LARGEST_LIKENESS, _LIKENESS_SHARE = 12, 0.1  # images, or of a class if that is more


class Groups(NamedTuple):
    """For each row, the least digest of those that it goes with."""

    copies: list[str]  # identical and near-identical images
    keys: list[str]  # those, and the user's groups
    notes: list[str]


def group_images(examples: Sequence[Example], decoded: Decoded, links: Links) -> Groups:
    digests, notes = decoded.digests, []
    classes = len({example.label for example in examples})
    pairs = links.pairs.tolist()
    roots = _joined((digests[a], digests[b]) for a, b in pairs if digests[a] and digests[b])
    # Pictures from one fixed camera all look alike, and joining them would leave nothing to split.
    most = max(_LARGEST_LIKENESS, _LIKENESS_SHARE * len(digests) / classes)
    if crowds := {root: size for root, size in Counter(roots.values()).items() if size > most}:
        roots = {digest: root for digest, root in roots.items() if root not in crowds}
        notes.append(
            f"{sum(crowds.values()):,} images look too much alike to tell copies by. If several "
            "show one object or scene, give them a group, or the accuracy will be too high."
        )
    same = [roots.get(digest, digest) for digest in digests]
    first: dict[str, str] = {}
    rows = zip(examples, same, strict=True)
    wider = _joined(
        (first.setdefault(one.group, key), key) for one, key in rows if one.group and key
    )
    return Groups(same, [wider.get(key, key) for key in same] if wider else same, notes)


def _joined(links: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Each linked key's least relative."""
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while parents.setdefault(key, key) != key:
            parents[key] = parents[parents[key]]
            key = parents[key]
        return key

    for link in links:
        least, other = sorted(map(root, link))
        parents[other] = least
    return {key: root(key) for key in parents}


def conflicting_labels(
    examples: Sequence[Example], decoded: Decoded, same: Sequence[str]
) -> Iterator[str]:
    repeated = {key for key, count in Counter(same).items() if key and count > 1}
    names = defaultdict[str, dict[str, str]](dict)
    for example, key in zip(examples, same, strict=True):
        if key in repeated:
            names[key].setdefault(example.label, example.name)
    if found := [" and ".join(one.values()) for one in names.values() if len(one) > 1]:
        yield f"{len(found):,} image(s) appear under conflicting labels: {some_of(found, 3)}"
