"""Every file and column is used or listed, and a doubtful reading is refused with its option."""

import json
import os
import random
import shutil
import time

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from evaluators.cache import cached
from evaluators.data import DataSource
from evaluators.data.dataset import load_dataset
from evaluators.data.sources import list_examples
from nas import InputError

_RNG = np.random.default_rng(0)
PATHS = [f"img/{number}.png" for number in range(30)]
AB = ["a", "b"] * 15


def put(root, *names, levels=256):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = _RNG.integers(0, levels, (8, 8) if levels < 256 else (8, 8, 3), np.uint8)
        Image.fromarray(pixels).save(root / name, "png")
    return root


def fill(root, folders, count=4, name="{}.png", levels=256):
    names = [f"{folder}/{name.format(n)}" for folder in folders.split() for n in range(count)]
    return put(root, *names, levels=levels)


def write(file, header, *columns, encoding="utf-8"):
    rows = [",".join(map(str, cells)) for cells in zip(*columns, strict=True)]
    file.write_text("\n".join([header, *rows]) + "\n", encoding)
    return file


def cycle(*values):
    return [values[number % len(values)] for number in range(len(PATHS))]


def listed(location, label=None, **options):
    return list_examples(DataSource(location, (label,) if label else (), **options))


def sides(listing):
    return {(example.name.split("/")[0], example.split) for example in listing.examples}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return put(tmp_path_factory.mktemp("images"), *PATHS)


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        ("TrainSet TestSet", "train test"),
        ("traindata testdata", "train test"),
        ("train eval", "train test"),
        ("train eval test", "train val test"),
        ("training validation evaluation", "train val test"),
    ],
)
def test_split_folders_are_not_classes(tmp_path, folders, splits):
    for top in folders.split():
        fill(tmp_path, f"{top}/cat {top}/dog")
    listing = listed(tmp_path)
    assert listing.classes == ["cat", "dog"]
    assert sides(listing) == set(zip(folders.split(), splits.split(), strict=True))
    assert {example.split for example in listed(tmp_path, split="none").examples} == {None}


@pytest.mark.parametrize(
    ("folders", "classes", "left_out"),
    [
        ("cat/train cat/test dog/train dog/test", "cat dog", ""),
        ("cat dog unlabelled", "cat dog", "unlabelled"),
        ("train/cat train/dog test/unknown", "cat dog", "test/unknown"),
        ("flu/images flu/masks well/images well/masks", "flu well", "flu/masks well/masks"),
        ("a/clip1 a/clip2 b/clip1 b/clip2", "a b", ""),
        ("mask no_mask", "mask no_mask", ""),
        ("class_0 class_1", "class_0 class_1", ""),
        ("cat dog to_label unlabeled_images", "cat dog", "to_label unlabeled_images"),
        ("a/scans a/lung_masks b/scans b/lung_masks", "a b", "a/lung_masks b/lung_masks"),
        ("ford/focus ford/mustang_gt train", "ford train", ""),
    ],
)
def test_folders_with_one_reading_are_read(tmp_path, folders, classes, left_out):
    listing = listed(fill(tmp_path, folders))
    assert listing.classes == classes.split()
    assert {path.rpartition("/")[0] for path, _ in listing.skipped} == set(left_out.split())
    assert bool(listing.notes) == bool(left_out)


@pytest.mark.parametrize("name", ["{}_anno.png", "outline_{}.png", "truth/{}.png"])
def test_masks_beside_a_classes_photos_are_known_by_their_few_colours(tmp_path, name):
    photos = listed(fill(tmp_path, "flu well")).examples
    listing = listed(fill(tmp_path, "flu well", name=name, levels=3))
    assert (listing.examples, len(listing.skipped)) == (photos, 8)


def test_our_own_output_among_the_images_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("NAS_CACHE", str(tmp_path))
    photos = listed(fill(tmp_path / "images", "cat dog"))
    cached("images", "photos", "1", lambda folder: fill(folder, "emu"))
    (run := tmp_path / "images/runs/first").mkdir(parents=True)
    for name in ("record.sqlite", "split.json"):
        (run / name).touch()
    listing = listed(tmp_path / "images")
    assert (listing.examples, listing.notes) == (photos.examples, [])


def test_an_empty_class_is_mentioned(tmp_path):
    (fill(tmp_path, "cat dog") / "emu").mkdir()
    assert listed(tmp_path).notes == ["The folder emu is empty."]


def with_unknown_files(root):
    return fill(fill(root, "cat dog"), "emu", name="{}.dng")


def with_broken_link(root):
    (fill(root, "cat dog") / "emu").symlink_to(root / "moved")
    return root


def with_boxes(root):
    (fill(root, "day night") / "all.json").write_text('{"annotations": [{"bbox": [1, 2, 3, 4]}]}')
    return root


def with_rival_table(root):
    names = [f"site_{site}/{number}.png" for site in "ab" for number in range(15)]
    write(put(root, *names) / "meta.csv", "image,kind", names, cycle("x", "y", "z"))
    return root


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda root: fill(root, "uno/cat uno/dog dos/cat dos/dog"), "same sub-folders"),
        (lambda root: fill(root, "images_part_1 images_part_2"), "not named like classes"),
        (lambda root: fill(root, "train/images train/masks"), "masks"),
        (lambda root: fill(fill(root, "rgb"), "truth", levels=3), "masks"),
        (lambda root: fill(root, "train trainannot test testannot"), "look like splits"),
        (lambda root: fill(root, "train/steam train/diesel bus car"), "mixes split folders"),
        (lambda root: fill(root, "uno/cat uno/dog uno/emu dos/cat"), "those in uno"),
        (lambda root: put(fill(root, "pets/cat pets/dog"), "docs/plot.png"), "those in pets"),
        (lambda root: fill(root, "cat dog test"), "not named like a class"),
        (lambda root: fill(fill(root, "rgb"), "b", name="{}_L.png", levels=3), "masks"),
        (with_unknown_files, "emu looks like a class"),
        (with_broken_link, "emu may hold a class or a split, but it is a link to nothing"),
        (with_boxes, "boxes or outlines"),
        (with_rival_table, "its column 'kind'"),
    ],
)
def test_doubtful_folders_are_refused_until_the_option_settles_it(tmp_path, make, cause):
    make(tmp_path)
    with pytest.raises(InputError, match=f"{cause}.*--label folder"):
        listed(tmp_path)
    listing = listed(tmp_path, "folder")
    assert len(listing.classes) > 1
    assert all(example.label in example.name.split("/") for example in listing.examples)


def test_versions_of_the_same_images_are_refused_and_folds_can_be_pooled(tmp_path):
    put(tmp_path / "a", *(f"{top}/{name}.png" for top in ("day", "ir") for name in "pqrs"))
    with pytest.raises(InputError, match="two versions"):
        listed(tmp_path / "a")
    fill(tmp_path / "b", "fold1/cat fold1/dog fold2/cat fold2/dog")
    assert listed(tmp_path / "b", "subfolder").classes == ["cat", "dog"]


def test_a_folder_that_cannot_be_read_is_refused(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):
        if os.path.basename(path) == "test":
            raise PermissionError(13, "Permission denied")
        return real(path)

    fill(tmp_path, "train/cat train/dog test/cat test/dog")
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"test may.*denied"):
        patch.setattr(os, "scandir", scandir)
        listed(tmp_path)


def test_a_table_may_label_one_split_and_folders_another(tmp_path):
    fill(tmp_path, "train/cat train/dog val")
    names = [f"val/{number}.png" for number in range(4)]
    write(tmp_path / "val.csv", "file,label", names, ["cat", "dog"] * 2)
    listing = listed(tmp_path)
    assert (len(listing.examples), listing.classes) == (12, ["cat", "dog"])
    assert sides(listing) == {("train", "train"), ("val", "val")}
    write(tmp_path / "val.csv", "file,label", names, [0, 1] * 2)
    with pytest.raises(InputError, match="label the images differently"):
        listed(tmp_path)
    with pytest.raises(InputError, match="no table labels the 8 training images"):
        listed(tmp_path, "label")


def test_a_table_of_validation_images_leaves_the_rest_to_their_folders(tmp_path):
    write(fill(tmp_path, "a b") / "val.csv", "file,label", ["a/0.png", "b/0.png"], "ab")
    for label in (None, "label"):
        splits = [example.split for example in listed(tmp_path, label).examples]
        assert splits == ["val", None, None, None] * 2


def test_lists_of_splits_and_a_table_of_groups_are_used_among_many_tables(tmp_path):
    names = [f"{label}/{number}.png" for label in "ab" for number in range(4)]
    put(tmp_path, *names)
    (tmp_path / "test.txt").write_text("a/0\nb/1\n")
    write(tmp_path / "groups.csv", "path,patient", names, ["1", "1.0", "NA", "2"] * 2)
    for day in range(9):
        write(tmp_path / f"day{day}.csv", "t,x", [1], ["2" * 200_000])
    listing = listed(tmp_path)
    assert [example.group for example in listing.examples] == ["1", "1", None, "2"] * 2
    assert [example.name for example in listing.examples if example.split] == ["a/0.png", "b/1.png"]
    assert (sorted(listing.tables), len(listing.skipped)) == (["groups.csv", "test.txt"], 9)
    labels = write(tmp_path / "labels.csv", "path,label", names, "aaaabbbb")
    assert listed(labels).examples[0].group == "1"


@pytest.mark.parametrize(
    ("name", "header", "role", "values"),
    [
        ("groups.csv", "path,cow", "group", ["p7", "p8"]),
        ("patients.csv", "file,patient", "group", ["p7", "p8"]),
        ("splits.csv", "path,part", "split", ["train", "test"]),
    ],
)
def test_a_table_beside_the_labels_is_used(tmp_path, name, header, role, values):
    labels = write(put(tmp_path, *PATHS) / "labels.csv", "path,label", PATHS, cycle(*"aab"))
    cells = cycle("P7", "p8", "p007", "p8") if role == "group" else cycle(*values)
    write(tmp_path / name, header, PATHS, cells)
    for source in (labels, tmp_path):
        assert [getattr(example, role) for example in listed(source).examples] == cycle(*values)


@pytest.mark.parametrize(("name", "role"), [("groups.xlsx", "group"), ("splits.json", "split")])
def test_groups_and_splits_in_another_format_are_not_ignored(tmp_path, name, role):
    (fill(tmp_path, "cat dog") / name).touch()
    with pytest.raises(InputError, match=f"{name} seems to give.*--{role} none"):
        listed(tmp_path)
    assert listed(tmp_path, **{role: "none"}).classes == ["cat", "dog"]


def one_hot(true="1", false="0"):
    return [[true if n % 3 == k and n else false for n in range(30)] for k in range(3)]


@pytest.mark.parametrize(
    ("header", "columns", "classes", "count"),
    [
        ("X,Y,Z", one_hot(), "X Y Z", 29),
        ("class_0,class_1,group", one_hot("True", "False"), "class_0 class_1 group", 29),
        ("label", [cycle("a", "b", "NA", "#N/A", "nan")], "a b", 12),
        ("Target,b,c,width", [*one_hot("yes", "no"), range(30)], "Target b c", 29),
        ("label", [cycle("a", "b", "n.a.", "#REF!", "--")], "a b", 12),
        ("label", [cycle("+", "-")], "+ -", 30),
        ("label", [cycle("hot dog", "dog")], "dog hot dog", 30),
        ("label", [cycle(0, 1, 2, -1, 2)], "0 1 2", 24),
        ("label", [cycle(-1, 1)], "-1 1", 30),
        ("label", [cycle("a b", "a\xa0b", "c")], "a b c", 30),
        ("label", [cycle("1.000e+00", "1.0", "2.000e+01")], "1 20", 30),
        ("breed", [AB], "a b", 30),
        ("class,class_id,usage", [AB, cycle(7, 8), cycle("Casual", "Formal")], "a b", 30),
        ("label,note", [AB, cycle('"two\nlines, with, commas"', "ok")], "a b", 30),
    ],
)
def test_tables_with_one_reading_are_read(images, header, columns, classes, count):
    listing = listed(write(images / "t.csv", f"id_code,{header}", PATHS, *columns))
    assert (" ".join(listing.classes), len(listing.examples)) == (classes, count)
    assert len(listing.skipped) == len(PATHS) - count


@pytest.mark.parametrize(
    ("header", "columns", "cause", "option"),
    [
        ("label,note", [AB, ["ok"] * 19 + ['"5 inch'] + ["ok"] * 10], "line 21 opens a quote", {}),
        ("label,note", [["a"] * 9 + ['b,"5 inch'] + ["b"] * 20], "line 11 opens a quote", {}),
        ("label,note", [cycle("Apple, red", "Pear"), cycle("")], "line 2 has more cells", {}),
        ("labels", [cycle("leaf rust", "spot", "leaf rust + spot")], "multi-label", {}),
        ("label", [cycle(0, 1, 2, -999)], "holds -999", {"label": "label"}),
        ("label", [cycle("1.5 kg", "2 kg")], "measurements", {"label": "label"}),
        ("target", [cycle(*range(40, 65))], "measurements", {"label": "target"}),
        ("width", [cycle(640, 480)], "has path, width", {"label": "width"}),
        ("label,test", [AB, cycle(0, 0, 1)], "may give the splits", {"split": "test"}),
        ("mask", [PATHS], "segmentation", {}),
        ("target", [cycle(1.17, 1.34, 2)], "regression", {}),
        ("labels", [cycle("scab", "rust", "scab rust")], "multi-label", {}),
        ("labels", [cycle("['a']", "['b']")], "multi-label", {}),
        ("label", [cycle("Apple, red", "Pear")], "line 2 has more cells", {}),
        ("x,y", [cycle(1, 2, 3), cycle(4, 5)], "has path, x, y", {"label": "y"}),
        ("label_1,label_2", [AB, cycle(*"xyz")], "--label", {"label": "Label 2"}),
        ("label", [cycle("a", "b", "None")], "may mean no label", {"label": "label"}),
        ("label", [range(30)], "30 classes for 30 images", {"label": "label"}),
        ("class,xmin", [AB, range(30)], "detection", {"label": "class"}),
        ("label,farm_id", [AB, cycle(*"pqrst")], "--group none", {"group": "none"}),
        (
            "label,video,subject",
            [AB, cycle(*"pqr"), cycle(*"vwxyz")],
            "--group",
            {"group": "video"},
        ),
        ("label,split", [AB, cycle(0, 1, 2)], "--split none", {"split": "none"}),
        (
            "label,a,b",
            [AB, cycle("train", "test"), cycle("test", "train")],
            "--split",
            {"split": "a"},
        ),
    ],
)
def test_doubtful_tables_are_refused_by_their_cause(images, header, columns, cause, option):
    table = write(images / "t.csv", f"path,{header}", PATHS, *columns)
    with pytest.raises(InputError, match=cause):
        listed(table)
    if option:
        assert len(listed(table, **option).examples) == len(PATHS)


def test_a_row_of_totals_is_not_an_image(images):
    columns = [[*marks, 10] for marks in one_hot()]
    listing = listed(write(images / "t.csv", "path,a,b,c", [*PATHS, "Total"], *columns))
    assert (listing.classes, len(listing.examples)) == (["a", "b", "c"], 29)


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [("cp1251", ("кошка", "собака")), ("gbk", "猫狗"), ("shift_jis", "猫犬")],
)
def test_another_scripts_code_page_is_refused(images, encoding, labels):
    with pytest.raises(InputError, match="save it as UTF-8"):
        listed(write(images / "t.csv", "path,label", PATHS, cycle(*labels), encoding=encoding))


def test_wrong_options_and_tables_of_pixels_are_refused(images, tmp_path):
    table = write(images / "t.csv", "path,label", PATHS, AB)
    with pytest.raises(InputError, match="no column 'ward'; its columns are path, label"):
        listed(table, group="ward")
    write(table, "path,kind,a,b,c", PATHS, AB, *one_hot())
    assert list_examples(DataSource(table, ("a", "b", "c"))).classes == ["a", "b", "c"]
    with pytest.raises(InputError, match="multi-label"):
        list_examples(DataSource(table, ("kind", "b")))
    header = ",".join(["id", "label", *(f"pixel{number}" for number in range(100))])
    with pytest.raises(InputError, match="table of pixels"):
        listed(write(tmp_path / "t.csv", header, range(30), AB, *[cycle(0, 255)] * 100))


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "npz", "frame"])
@pytest.mark.parametrize("headings", [("label", "patient", "phase"), ("dx", "ward", "part")])
def test_columns_mean_the_same_in_every_format(images, kind, headings):
    label, group, split = headings
    filler = {f"note{number}": range(30) for number in range(101 if kind == "jsonl" else 1)}
    columns = {label: AB, group: cycle(1.0, 2.0, 3.0), split: cycle(*["train"] * 4, "test")}
    frame = pd.DataFrame({"image": [str(images / path) for path in PATHS], **filler, **columns})
    source = images / f"t.{kind}"
    if kind == "csv":
        frame.to_csv(source, index=False)
    elif kind == "jsonl":
        source.write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    elif kind == "parquet":
        frame.assign(image=[(images / path).read_bytes() for path in PATHS]).to_parquet(source)
    elif kind == "npz":
        np.savez(source, image=np.zeros((30, 8, 8), np.uint8), **filler, **columns)
    options = {} if label == "label" else {"label": label, "group": group, "split": split}
    listing = listed(frame if kind == "frame" else source, **options)
    expected = list(zip(AB, columns[split], cycle("1", "2", "3"), strict=True))
    assert [example[2:] for example in listing.examples] == expected
    assert listing.columns == {"path": "image", "label": label, "group": group, "split": split}
    assert list(listing.unused_columns) == list(filler)


def generated_layout(root, rng):
    """Writes images in a random layout, with clutter and mistakes. Returns their labels."""
    splits = rng.choice([[""], ["train/", "test/"], ["TrainSet/", "val/", "test/"]])
    form = rng.choice(
        ["{split}{label}/{n}.png", "all/{split}{label}/{n}.PNG", "{split}pics/{n}.png"]
    )
    rows = [
        (form.format(split=split, label=label, n=f"{label}{n}"), label)
        for split in splits
        for label in rng.choice([("a", "b"), ("a", "b", "NA")][: 1 + (len(splits) == 1)])
        for n in range(rng.randint(6, 8))
    ]
    put(root, *(name for name, _ in rows))
    folders = sorted({"", *(name[: name.rindex("/") + 1] for name, _ in rows)})
    if "pics" in form or rng.random() < 0.3:
        kept = [row for row in rows if rng.random() < 0.97] + rows[:1] + [("gone.png", "a")]
        write(root / "labels.csv", "path,label", *zip(*kept, strict=True))
    clutter = ["notes.txt", ".hidden/x.png", "cut.jpg", "raw.dng", "log.csv", "Thumbs.db", "x.zip"]
    for name in rng.sample(clutter, rng.randint(0, 5)):
        file = root / rng.choice(folders) / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(b"day,rain\n1,0\n")
    extras = ["cover.png", "unlabelled/1.png", f"{rows[0][0][:-4]}_mask.png", "extra/a/1.png"]
    put(root, *rng.sample(extras, rng.randint(0, 2)))
    if rng.random() < 0.3:
        shutil.copy(root / rows[0][0], root / f"{rows[-1][0]}.copy.png")
    return dict(rows)


def contents(root):
    return {file: file.read_bytes() for file in root.rglob("*") if file.is_file()}


def test_every_file_is_in_one_split_or_listed_and_nothing_else_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("evaluators.data.store._WORTH_KEEPING", 0)
    monkeypatch.setenv("NAS_CACHE", str(tmp_path / "cache"))
    foreign = ["cat", "unfinished-thesis", "unfinished-" + "0" * 16, "-".join(["ab" * 8] * 2)]
    for folder in (
        tmp_path / "cache" / kind / name for kind in ("images", "archives") for name in foreign
    ):
        put(folder, "mine.png")
        os.utime(folder, (time.time() - 400 * 86400,) * 2)
    planted = contents(tmp_path / "cache")
    accepted = 0
    for seed in range(40):
        rng = random.Random(seed)
        root = tmp_path / str(seed) / "data"
        labels = generated_layout(root, rng)
        names = sorted(file.relative_to(root).as_posix() for file in contents(root))
        source = shutil.make_archive(root, "zip", root) if seed % 4 == 0 else root
        before = contents(root.parent)
        try:
            data = load_dataset(source)
        except InputError:
            data = None
        assert contents(root.parent) == before
        if data:
            accepted += 1
            places = [example.name for side in data.parts.values() for example in side.examples]
            places += [*data.tables, *(path for path, reason in data.skipped if reason)]
            assert sorted(name for name in places if name in names) == names, seed
            for side, part in data.parts.items():
                for example, number in zip(part.examples, part.labels, strict=True):
                    assert labels.get(example.name, data.classes[number]) == data.classes[number]
                    assert "test/" not in example.name or side == "test", seed
    assert accepted >= 20  # Refusing everything would not do.
    assert planted.items() <= contents(tmp_path / "cache").items()
