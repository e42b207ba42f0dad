"""A folder per class, with or without train, val and test folders above them."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from evaluators.data.examples import (
    SPLIT_NAMES,
    TEST,
    TRAIN,
    Example,
    Listing,
    in_order,
    spelt_alike,
    split_named_in,
)
from evaluators.data.limits import check_count
from search_spaces.errors import InputError

_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga"),
    *(".heic", ".heif"),  # listed so that, without a Pillow plugin, they are reported as unreadable
)
_HIDDEN = (".", "__MACOSX", "@eaDir", "~$")


def is_image(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def visible_files(root: Path) -> Iterator[str]:
    """The names below `root`, following links once, without what systems and editors hide."""
    entered, count = set(), 0
    for folder, folders, files in os.walk(root, followlinks=True):
        entered.add(os.path.realpath(folder))
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(_HIDDEN)
            and os.path.realpath(os.path.join(folder, name)) not in entered
        )
        check_count(count := count + len(files))
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        yield from (prefix + name for name in sorted(files) if not name.startswith(_HIDDEN))


def list_folder(root: Path, images: list[str]) -> Listing:
    if not images:
        raise InputError(f"{root} holds no images; expected {root}/CLASS/IMAGE, or a table of them")
    paths = _unwrapped([name.split("/") for name in images])
    wrapper = images[0].removesuffix("/".join(paths[0]))
    notes = [f"The classes are the folders in {wrapper}"] * bool(wrapper)
    by_top = defaultdict(list)
    for parts in paths:
        by_top[parts[0]].append(parts[1:])
    splits = _splits(root, by_top)
    if splits:
        known: set[str] = set()
        for top in sorted(by_top, key=lambda top: splits.get(top) != TRAIN):
            by_top[top] = _unwrapped(by_top[top], known, top.casefold())
            known |= {parts[0] for parts in by_top[top]}
    inner = {top: iter(found) for top, found in by_top.items()}
    examples, siblings, base, unlabelled = [], defaultdict(set), os.path.join(root, ""), 0
    for name, whole in zip(images, paths, strict=True):
        split, parts = splits.get(whole[0]), next(inner[whole[0]]) if splits else whole
        if len(parts) > 1 and splits and not split:
            raise InputError(
                f"{root} mixes split folders ({', '.join(sorted(splits))}) with others "
                f"({whole[0]}); move or rename the others"
            )
        if len(parts) > 1:
            examples.append(Example(name, base + name, parts[0], split))
            siblings[split].add(parts[0])
        elif splits and len(whole) > 1 and split in (TEST, None):  # as competitions give them
            unlabelled += 1
        else:
            raise InputError(
                f"{base}{name} is in no class's folder; move it into one, or remove it"
            )
    if unlabelled:
        notes.append(f"Left out {unlabelled:,} test image(s) that are in no class's folder.")
    examples = spelt_alike(examples, apart=siblings.values())
    return Listing(examples, in_order(one.label for one in examples), notes)


def _unwrapped(
    paths: list[list[str]], classes: Collection[str] = (), own: str = ""
) -> list[list[str]]:
    """Without a lone folder that holds all the rest, as archives unpack to."""
    while len(tops := {parts[0] for parts in paths if parts}) == 1 and not tops & {*classes}:
        is_repeat = min(tops).casefold() == own  # as in test/test/1.jpg
        if min(map(len, paths)) <= 2 - is_repeat:
            break
        paths = [parts[1:] for parts in paths]
    return paths


def _splits(root: Path, by_top: dict[str, list[list[str]]]) -> dict[str, str]:
    """The top folders that are splits. "train" and "test tube" may also be classes."""
    named = {
        top: split for top, below in by_top.items() if below[0] and (split := split_named_in(top))
    }
    deep = {top for top in named if any(len(parts) > 1 for parts in by_top[top])}
    is_several = len({*named.values()}) > 1
    if is_several and not deep and len(named) == len(by_top):
        raise InputError(f"the images in {root} have no class; use {root}/SPLIT/CLASS/IMAGE")
    is_split = any(is_several or top.lower() in SPLIT_NAMES for top in deep)
    return named if is_split else {}
