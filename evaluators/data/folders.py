"""A folder per class, with or without train, val and test folders above them."""

import os
from collections.abc import Iterator
from pathlib import Path

from evaluators.data.examples import SPLIT_NAMES, Example, Listing
from search_spaces.errors import InputError

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga"}
    | {".heic", ".heif"}  # listed so that, without a Pillow plugin, they are reported as unreadable
)


def visible_files(root: Path) -> Iterator[Path]:
    """Every file below `root`, following links once, without what systems and editors hide."""
    entered = set()
    for folder, folders, files in os.walk(root, followlinks=True):
        entered.add(os.path.realpath(folder))
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__MACOSX"))
            and os.path.realpath(os.path.join(folder, name)) not in entered
        )
        yield from (Path(folder, name) for name in sorted(files) if not name.startswith("."))


def list_folder(root: Path, files: list[Path]) -> Listing:
    images = [(file, file.relative_to(root).parts) for file in files]
    images = [(file, parts) for file, parts in images if file.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        raise InputError(f"{root} holds no images or Parquet files; expected {root}/CLASS/IMAGE")
    top = {parts[0] for _, parts in images if len(parts) > 1}
    splits = {name for name in top if name.lower() in SPLIT_NAMES}
    # "train" may be a class of vehicle: it is a split only if it has class folders of its own.
    has_splits = any(parts[0] in splits and len(parts) > 2 for _, parts in images)
    if has_splits and top != splits:
        raise InputError(
            f"{root} mixes split folders ({', '.join(sorted(splits))}) with others "
            f"({', '.join(sorted(top - splits))}); move or rename the others"
        )
    if len(top) > 1 and top == splits and not has_splits:
        raise InputError(f"the images in {root} have no class; use {root}/SPLIT/CLASS/IMAGE")
    examples = []
    for file, parts in images:
        split = SPLIT_NAMES.get(parts[0].lower()) if has_splits else None
        if len(parts) < 2 + has_splits:
            raise InputError(f"{file} is in no class's folder; move it into one, or remove it")
        examples.append(Example("/".join(parts), file, parts[has_splits], split))
    return Listing(examples, sorted({example.label for example in examples}))
