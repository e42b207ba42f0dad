"""Telling when folders are something other than classes: splits, shards, versions or masks.

Nothing here chooses a reading. A doubt is a refusal, which `--label folder` overrules. The words
and the thresholds were chosen by hand.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from math import gcd
from pathlib import Path

from PIL import Image

from evaluators.data import FOLDER, SUBFOLDER
from evaluators.data.examples import Example, some_of
from evaluators.data.files import Files
from evaluators.data.labels import ONLY_CLASSIFIES
from evaluators.data.limits import MAX_PIXELS, MIN_CLASS_SIZE
from evaluators.data.names import is_split_name, names_a_group, plain, words_of
from search_spaces.errors import InputError

SETTLED = f"If the folders are the classes, say --label {FOLDER}"

_CONTAINER = re.compile(
    r"((jpe?g|png|raw|all) ?)?(images?|imgs?|data|dataset)( ?(part|batch|set))?( [a-z])?"
    r"|(part|batch|k?fold|cv|split|shard|chunk|set|subset)( [a-z])?"
)
_STRAY = re.compile("thumbs|thumbnails|backups?|duplicates|augmented|newfolder|untitledfolder")
_MASKS = re.compile(
    "masks|labels|annotations?|annot|gt|gtfine|groundtruths?|trimaps|segs?|segmentation.*"
)
_MASK_ENDING = re.compile(r"(?i)[-_ .](mask|seg|segmentation|gt|label)([-_]\d+)?$")
# The boxes and outlines of VOC, COCO, LabelMe and YOLO.
_ANNOTATION = re.compile(
    rb'<bndbox>|"(bbox|segmentation|shapes)"\s*:\s*[\[{]|\A\d+( [01]?\.\d+| [01]){4,}\s*$', re.M
)
_DIGITS = re.compile("[0-9]+")
_SNIFFED_FILES = 8  # of each suffix
_SNIFFED_BYTES = 1 << 18  # at each end of a file
_MAX_COMPARED = 12  # folders; more are hardly versions of the same images
_PAIRED_SHARE = 0.8  # of the smaller folder's names
_MAX_MASK_COLOURS = 40
_MAX_COUNTER_GAP = 10  # on average, between the numbers of files that are merely counted


def is_container(name: str) -> bool:
    """Says whether the name tells only that images are inside, as images_part_1 does."""
    return bool(_CONTAINER.fullmatch(" ".join(words_of(name))))


def is_stray(name: str) -> bool:
    """Says whether the name is an unlikely one for a class. "train" and "valid" are not."""
    is_split = is_split_name(name) and plain(name) not in ("train", "valid")
    return is_split or bool(_STRAY.fullmatch(plain(name)))


def check_annotations(files: Files) -> None:
    """Refuses images that come with boxes or outlines."""
    for suffix in (".json", ".xml", ".txt"):
        names = [name for name in files.readable if name.lower().endswith(suffix)]
        for name in names[:: 1 + len(names) // _SNIFFED_FILES]:
            if _ANNOTATION.search(_ends_of(files.root / name)):
                raise InputError(
                    f"{files.root} is labelled with boxes or outlines, as in {name}, and "
                    f"{ONLY_CLASSIFIES}. {SETTLED}"
                )


def masks_within_classes(
    root: Path,
    tree: Mapping[tuple[str, ...], tuple[str, ...]],
    images: Mapping[tuple[str, ...], list[str]],
) -> set[str]:
    """Returns the masks beside a class's photos, such as cat/masks/1.png and cat/1_anno.png."""
    in_mask_folder = {folder for folder, parts in tree.items() if any(map(_says_mask, parts[1:]))}
    with_photos = {parts[:1] for folder, parts in tree.items() if folder not in in_mask_folder}
    masks, namesakes = set(), defaultdict(list)
    for folder, parts in tree.items():
        if folder in in_mask_folder and parts[:1] in with_photos:
            masks.update(images[folder])
        elif parts:
            for name in images[folder]:
                namesakes[folder[: len(folder) - len(parts) + 1], _identity(_stem(name))].append(
                    name
                )
    # The words that set a file apart from its namesakes, such as "anno", say what kind it is.
    kinds = defaultdict(list)
    for names in namesakes.values():
        words = [{*words_of(os.path.splitext(name)[0])} for name in names if len(names) > 1]
        shared = set.intersection(*words) if words else set()
        for name, own in zip(names, words, strict=False):
            kinds[" ".join(sorted(own - shared))].append(name)
    common = sorted(kinds, key=lambda kind: -len(kinds[kind]))[:_MAX_COMPARED]
    common = [kind for kind in common if len(kinds[kind]) >= MIN_CLASS_SIZE]
    flat = [kind for kind in common if kind and _are_flat(root, kinds[kind])]
    if flat and all(_are_flat(root, kinds[kind]) for kind in common):  # Drawings are flat too.
        flat = []
    named = [kind for kind in kinds if _says_mask(kind)]
    return masks.union(*(kinds[kind] for kind in flat + named))


def check_classes(
    root: Path,
    tree: Mapping[tuple[str, ...], tuple[str, ...]],
    examples: Sequence[Example],
    masks: Collection[str],
) -> None:
    members = defaultdict(list)
    for example in examples:
        members[example.label].append(example.name)
    if len(members) < 2:
        return
    check_masks(root, members)
    if masks and len(examples) < MIN_CLASS_SIZE * len(members):
        raise InputError(f"each folder in {root} holds an image with masks, and {ONLY_CLASSIFIES}")
    if strays := list(filter(is_stray, members)):
        raise InputError(
            f"{strays[0]} in {root} is not named like a class; move it away, or label its images "
            f"in a table. {SETTLED}"
        )
    if containers := list(filter(is_container, members)):
        raise InputError(
            f"the folders in {root} ({some_of(list(members))}) are not named like classes: "
            f"{containers[0]} says only that it holds images. Add a table with the columns path "
            f"and label, or say --label {SUBFOLDER} if the classes are inside them. {SETTLED}"
        )
    # Sub-folders such as clip1 and clip2 are counted again in every class.
    pairs = {
        parts[:2]
        for parts in tree.values()
        if len(parts) > 1 and not _is_counted(parts[1]) and not _says_mask(parts[1])
    }
    counts = Counter(inner for _, inner in pairs)
    shared = sorted(name for name, count in counts.items() if count > max(1, len(members) / 2))
    # A small test folder may lack some classes, and a stray picture may stand beside them all.
    inner_counts = Counter(outer for outer, _ in pairs)
    flat = {parts[0] for parts in tree.values() if len(parts) == 1}
    nested = [outer for outer, count in inner_counts.items() if count > 1 and outer not in flat]
    sizeable = [label for label, names in members.items() if len(names) >= MIN_CLASS_SIZE]
    if len(nested) == 1 and (nested == sizeable or (shared and len(members) == 2 and not flat)):
        raise InputError(
            f"the classes could be the folders in {root} ({some_of(list(members))}), or those in "
            f"{nested[0]}. For the latter, say --label {SUBFOLDER}. {SETTLED}"
        )
    if len(shared) > 1 and len(shared) >= len(counts) / 2:
        raise InputError(
            f"the folders in {root} ({some_of(list(members))}) have the same sub-folders "
            f"({some_of(shared)}), so those may be the classes. If they are, call the outer "
            f"folders train, val and test, give one of them as --data, or pool them with --label "
            f"{SUBFOLDER}. {SETTLED}"
        )


def check_masks(root: Path, members: Mapping[str, list[str]]) -> None:
    """Refuses a folder that holds the masks of another's images, or other versions of them."""
    if len(members) > _MAX_COMPARED:
        return
    masks = [label for label in members if _MASKS.fullmatch(plain(label))]
    stems = {label: set(map(_stem, names)) for label, names in members.items()}
    identities = {label: set(map(_identity, stems[label])) for label in members}
    for first, second in combinations(members, 2):
        shared = stems[first] & stems[second]
        is_paired = _are_paired(stems[first], stems[second])
        mentions_mask = "mask" in words_of(f"{first} {second}")
        is_suspect = mentions_mask or _are_paired(identities[first], identities[second])
        if masks or not (is_paired or is_suspect):
            continue
        flat = [label for label in (first, second) if _are_flat(root, members[label])]
        if len(flat) == 1:
            masks = flat
        elif is_paired and not _are_counters(shared):
            raise InputError(
                f"{first} and {second} in {root} hold files of the same names, such as "
                f"{min(shared)}, so they may be two versions of the same images. {SETTLED}"
            )
    if masks:
        raise InputError(
            f"{masks[0]} in {root} seems to hold the masks of the other images, and "
            f"{ONLY_CLASSIFIES}. {SETTLED}"
        )


def _says_mask(name: str) -> bool:
    """Knows "lung_masks" and "GT". A name such as "with_mask" is as often about faces."""
    word = plain(name)
    return word == "mask" or word.endswith("masks") or bool(_MASKS.fullmatch(word))


def _are_paired(first: set[str], second: set[str]) -> bool:
    smaller = min(len(first), len(second))
    return len(first & second) >= max(MIN_CLASS_SIZE, _PAIRED_SHARE * smaller)


def _identity(stem: str) -> str:
    """Returns what the names of an image and its mask share: the longest number, or the stem."""
    return max(_DIGITS.findall(stem), key=len, default=stem)


def _is_counted(name: str) -> bool:
    is_unit = names_a_group(name) or is_container(name) or plain(name) in ("vid", "seq", "scene")
    return is_unit and any(map(str.isdigit, name))


def _stem(name: str) -> str:
    return _MASK_ENDING.sub("", name.rpartition("/")[2].rsplit(".", 1)[0])


def _are_counters(stems: set[str]) -> bool:
    """Says whether the names only count, as img_1 and img_2 may in every class."""
    runs = [re.findall("[0-9]{1,18}", stem) for stem in stems]
    if not all(runs):
        return False
    numbers = {int(digits[-1]) for digits in runs}
    lowest = min(numbers)
    step = gcd(*(number - lowest for number in numbers)) or 1
    return (max(numbers) - lowest) / step < _MAX_COUNTER_GAP * len(numbers)


def _are_flat(root: Path, names: list[str]) -> bool:
    """Says whether a few of the images each have so few colours that they could be masks."""
    for name in names[:: 1 + len(names) // 4]:
        try:
            with Image.open(root / name, formats=("PNG", "BMP", "GIF", "TIFF")) as image:
                is_huge = image.width * image.height > MAX_PIXELS
                if is_huge or image.getcolors(_MAX_MASK_COLOURS) is None:
                    return False
        except Exception:  # Pillow raises errors of many types. Decoding will report this file.
            return False
    return True


def _ends_of(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            start = stream.read(_SNIFFED_BYTES)
            stream.seek(max(len(start), file.stat().st_size - _SNIFFED_BYTES))
            return start + stream.read()
    except OSError:
        return b""
