"""A folder per class, with or without train, val and test folders above or below them."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Container
from pathlib import Path

from evaluators.data import FOLDER, SUBFOLDER
from evaluators.data.examples import TEST, TRAIN, Example, Listing, Skipped, some_of
from evaluators.data.files import Files
from evaluators.data.labels import in_order, spelt_alike
from evaluators.data.layouts import not_classes
from evaluators.data.limits import MIN_CLASS_SIZE
from evaluators.data.names import is_split_name, plain, split_named_in, splits_named_in, words_of
from search_spaces.errors import InputError

Parts = tuple[str, ...]
Tree = dict[Parts, Parts]  # for each folder that holds images, the part of its path not yet read

_NO_CLASS = "it is in no class's folder"
_UNLABELLED = re.compile(
    "(un|not|non|to|tobe)(label+(ed)?|sort(ed)?|classif(y|ied)|annotated?)(images?|imgs?|data|set)?"
)
_TO_PREDICT = {"pred", "predict", "prediction", "predictions", "inference", "unknown"}


def list_folder(files: Files, label: str | None, labelled: Container[str] = ()) -> Listing:
    """Takes each image's class and split from its folders.

    `label` is the user's word on which folders are the classes, if they gave it. The images that
    a table has `labelled` need no class's folder.
    """
    root = files.root
    if not files.images:
        raise InputError(f"{root} holds no images{_contents(files)}; expected {root}/CLASS/IMAGE")
    images = defaultdict[Parts, list[str]](list)
    for name in files.images:
        images[tuple(name.split("/")[:-1])].append(name)
    whole = _unwrapped({folder: folder for folder in images}, images)
    tree, splits = _without_splits(root, whole, images, label, labelled)
    if label == SUBFOLDER:
        tree = {folder: parts[1:] for folder, parts in tree.items()}
    for folder, parts in tree.items():
        if parts and not label:
            is_listed = not_classes.is_stray(parts[0]) and images[folder][0] in labelled
            tree[folder] = () if is_listed or _UNLABELLED.fullmatch(plain(parts[0])) else parts

    examples, skipped, base = [], [], os.path.join(root, "")
    siblings = defaultdict(set)
    masks = not_classes.masks_within_classes(root, tree, images)
    for folder, parts in tree.items():
        split = splits.get(folder)
        if parts:
            siblings[split].add(parts[0])
            examples += [
                Example(name, base + name, parts[0], split)
                for name in images[folder]
                if name not in masks
            ]
            continue
        loose = [name for name in images[folder] if name not in labelled]
        is_to_predict = split == TEST or any(map(_is_to_predict, folder))
        if len(loose) >= MIN_CLASS_SIZE and not (is_to_predict or label):
            raise _no_class(root, loose, has_classes=any(tree.values()))
        skipped += [Skipped(name, _NO_CLASS) for name in loose]
    if not examples:
        raise _no_class(root, files.images, has_classes=False)
    if not label:
        not_classes.check_classes(root, tree, examples, masks)
        _check_lost_classes(files, whole, tree)
    skipped += [Skipped(name, "it is a mask of another image") for name in sorted(masks)]
    examples = spelt_alike(examples, apart=siblings.values())
    return Listing(examples, in_order(example.label for example in examples), skipped=skipped)


def _is_to_predict(name: str) -> bool:
    words = [*words_of(name), plain(name)]
    return any(word in _TO_PREDICT or _UNLABELLED.fullmatch(word) for word in words)


def _unwrapped(tree: Tree, images: dict[Parts, list[str]], classes: Collection[str] = ()) -> Tree:
    """Drops each lone folder that holds all the rest, as archives unpack to."""
    while len(tops := {parts[0] for parts in tree.values() if parts}) == 1:
        (top,) = tops
        shallow = sum(len(images[folder]) for folder, parts in tree.items() if len(parts) < 2)
        has_folders = any(len(parts) > 1 for parts in tree.values())
        # Neither test/test/1.jpg nor test/unknown/1.jpg has a class.
        is_filler = bool(classes) and (
            not_classes.is_container(top) or split_named_in(top) or _is_to_predict(top)
        )
        if top in classes or not (is_filler or (has_folders and shallow < MIN_CLASS_SIZE)):
            break
        tree = {folder: parts[1:] for folder, parts in tree.items()}
    return tree


def _without_splits(
    root: Path,
    tree: Tree,
    images: dict[Parts, list[str]],
    label: str | None,
    labelled: Container[str],
) -> tuple[Tree, dict[Parts, str]]:
    """Returns the tree without its split folders, and the split of each folder."""
    seconds = {parts[1] if len(parts) > 1 else "" for parts in tree.values() if parts}
    if len(seconds) > 1 and all(map(is_split_name, seconds)):  # as in cat/train/1.jpg
        tree = {folder: (*parts[1:2], *parts[:1], *parts[2:]) for folder, parts in tree.items()}
    by_top = defaultdict[str, Tree](dict)
    for folder, parts in tree.items():
        if parts:
            by_top[parts[0]][folder] = parts[1:]
    named = splits_named_in(by_top)
    deep = [top for top in named if any(by_top[top].values())]
    is_several = len({*named.values()}) > 1
    if not any(is_several or is_split_name(top) for top in deep):  # A class may be called train.
        exact = splits_named_in(filter(is_split_name, by_top))
        if (
            is_several
            and not label
            and (named.keys() == by_top.keys() or len({*exact.values()}) > 1)
        ):
            members = {top: [n for f in below for n in images[f]] for top, below in by_top.items()}
            not_classes.check_masks(root, members)
            raise InputError(
                f"the images in {root} have no class, as {some_of(list(by_top))} look like splits; "
                f"use {root}/SPLIT/CLASS/IMAGE, or a table of labels. {not_classes.SETTLED}"
            )
        return tree, {}

    inner: Tree = {folder: () for folder, parts in tree.items() if not parts}
    splits: dict[Parts, str] = {}
    classes, others = set[str](), []
    for top in sorted(by_top, key=lambda top: named.get(top) != TRAIN):
        below = _unwrapped(by_top[top], images, classes)
        inner |= below if top in named else dict.fromkeys(below, ())
        if top in named:
            classes |= {parts[0] for parts in below.values() if parts}
            splits |= dict.fromkeys(below, named[top])
        elif not _is_to_predict(top) and not all(
            name in labelled for folder in below for name in images[folder]
        ):
            others.append(top)
    if others and not label:
        raise InputError(
            f"{root} mixes split folders ({some_of(sorted(named))}) with others "
            f"({some_of(others)}); move or rename the others, or say --label {FOLDER} to "
            + ("leave them out" if is_several else "take them all as classes")
        )
    return (tree, {}) if others and not is_several else (inner, splits)


def _no_class(root: Path, names: list[str], has_classes: bool) -> InputError:
    remedy = "use a folder for each class, or a table with the columns path and label"
    if has_classes:
        remedy = f"move them into one, or say --label {FOLDER} to leave them out"
    return InputError(
        f"{len(names):,} image(s) in {root} are in no class's folder, such as {names[0]}; {remedy}"
    )


def _check_lost_classes(files: Files, whole: Tree, tree: Tree) -> None:
    """Refuses a folder beside the classes or splits whose files may be pictures of some kind."""
    occupied = {folder[:end] for folder in tree for end in range(len(folder) + 1)}
    levels = {
        folder[: folder.index(parts[0])]
        for view in (whole, tree)
        for folder, parts in view.items()
        if parts
    }
    contents = defaultdict(list)
    for name in files.others:
        folder = tuple(name.split("/")[:-1])
        for end in range(len(folder)):
            if folder[:end] in levels and folder[: end + 1] not in occupied:
                contents["/".join(folder[: end + 1])].append(name)
    for lost, names in contents.items():
        if files.largest_kind(names) >= MIN_CLASS_SIZE:
            raise InputError(
                f"{files.root / lost} looks like a class or a split, but holds no image that nas "
                f"can read ({names[-1]}: {files.others[names[-1]]}). Convert or restore its "
                f"files, or say --label {FOLDER} to go on without it"
            )


def _contents(files: Files) -> str:
    return (
        f" in a format that nas reads, only {some_of(files.readable, 3)}" if files.readable else ""
    )
