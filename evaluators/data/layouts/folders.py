"""A folder per class, with or without train, val and test folders above them."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from evaluators.data.examples import SPLIT_NAMES, TEST, Example, Listing, in_order, spelt_alike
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
    paths, notes = [name.split("/") for name in images], []
    # An archive usually unpacks to one folder, which holds the rest.
    while len({parts[0] for parts in paths}) == 1 and min(map(len, paths)) > 2:
        paths = [parts[1:] for parts in paths]
    if wrapper := images[0].removesuffix("/".join(paths[0])):
        notes.append(f"The classes are the folders in {wrapper}")
    top = {parts[0] for parts in paths if len(parts) > 1}
    splits = {name for name in top if name.lower() in SPLIT_NAMES}
    # "train" may be a class of vehicle: it is a split only if it has class folders of its own.
    has_splits = any(parts[0] in splits and len(parts) > 2 for parts in paths)
    if has_splits and top != splits:
        raise InputError(
            f"{root} mixes split folders ({', '.join(sorted(splits))}) with others "
            f"({', '.join(sorted(top - splits))}); move or rename the others"
        )
    if len(top) > 1 and top == splits and not has_splits:
        raise InputError(f"the images in {root} have no class; use {root}/SPLIT/CLASS/IMAGE")
    examples, siblings, base, unlabelled = [], defaultdict(set), os.path.join(root, ""), 0
    for name, parts in zip(images, paths, strict=True):
        split = SPLIT_NAMES.get(parts[0].lower()) if has_splits else None
        if len(parts) >= 2 + has_splits:
            examples.append(Example(name, base + name, parts[has_splits], split))
            siblings[split].add(parts[has_splits])
        elif split == TEST:  # as competitions give them
            unlabelled += 1
        else:
            raise InputError(
                f"{base}{name} is in no class's folder; move it into one, or remove it"
            )
    if unlabelled:
        notes.append(f"Left out {unlabelled:,} test image(s) that are in no class's folder.")
    examples = spelt_alike(examples, apart=siblings.values())
    return Listing(examples, in_order(one.label for one in examples), notes)
