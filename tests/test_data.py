import io
import json
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from samples import CLASSES, picture, write_folder

from evaluators.data.dataset import load_dataset
from evaluators.data.flips import mirrorable_classes
from evaluators.data.resizing import fit_image
from nas import InputError


def assert_same(ours, theirs):
    assert ours.classes == theirs.classes
    for name, part in ours.parts.items():
        assert torch.equal(part.pixels, theirs.parts[name].pixels)
        assert torch.equal(part.labels, theirs.parts[name].labels)


def write_parquet(path, images, labels, names=None):
    table = pa.table({"img": [{"bytes": image, "path": "x"} for image in images], "label": labels})
    if names:
        features = {"img": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": features}})}
        )
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path)


def files_and_labels(photos):
    files = sorted(photos.glob("*/*.png"))
    return [file.read_bytes() for file in files], [CLASSES.index(f.parent.name) for f in files]


def test_split_is_stratified_disjoint_and_seeded(photos, dataset):
    assert dataset.task == ((3, 20, 25), 3)
    counts = [Counter(part.labels.tolist()) for part in dataset.parts.values()]
    assert counts == [dict.fromkeys(range(3), size) for size in (28, 6, 6)]
    assert len({digest for part in dataset.parts.values() for digest in part.digests}) == 120
    assert load_dataset(photos).digest == dataset.digest != load_dataset(photos, seed=1).digest
    assert load_dataset(photos, shape=(1, 8, 8)).digest == dataset.digest


def test_an_earlier_split_is_kept(photos, dataset):
    assert_same(load_dataset(photos, seed=1, earlier=dataset.split), dataset)


def test_parquet_reads_as_the_folder_does(photos, dataset, tmp_path):
    write_parquet(tmp_path / "all.parquet", *files_and_labels(photos), CLASSES)
    assert_same(load_dataset(tmp_path), dataset)
    assert_same(load_dataset(tmp_path / "all.parquet"), dataset)


def test_parquet_splits_and_withheld_labels(photos, tmp_path):
    images, labels = files_and_labels(photos)
    for name, rows in (("train-00000-of-00002", 0), ("train-00001-of-00002", 1), ("validation", 2)):
        write_parquet(tmp_path / f"data/{name}.parquet", images[rows::3], labels[rows::3], CLASSES)
    write_parquet(tmp_path / "data/test.parquet", images[:5], [-1] * 5, CLASSES)
    data = load_dataset(tmp_path)
    assert (len(data.train), len(data.val), len(data.test)) == (68, 40, 12)


def test_clutter_changes_nothing(photos, dataset, tmp_path):
    root = shutil.copytree(photos, tmp_path / "messy")
    first = root / CLASSES[0]
    (first / "nested").mkdir()
    (first / "0.png").rename(first / "nested/ünï.PNG")
    for junk in (".DS_Store", "Thumbs.db", "._1.png", "broken.jpg"):
        (first / junk).write_bytes(b"junk")
    for hidden in ("__MACOSX", ".ipynb_checkpoints"):
        shutil.copytree(root / CLASSES[1], root / hidden)
    (root / "empty").mkdir()
    messy = load_dataset(root)
    assert_same(messy, dataset)
    assert "damaged" in dict(messy.skipped)[f"{CLASSES[0]}/broken.jpg"]
    assert any(f"1 unreadable image(s): {CLASSES[0]}/broken.jpg" in note for note in messy.notes)


def test_given_splits_are_kept_and_their_leaks_left_out(tmp_path):
    rng = np.random.default_rng(0)
    for split, count in (("Train", 10), ("valid", 2), ("test", 3)):
        write_folder(tmp_path / split, ["a", "b"], count, rng)
    shutil.copy(tmp_path / "Train/a/0.png", tmp_path / "test/a/copy.png")
    data = load_dataset(tmp_path)
    for part, folder in ((data.train, "Train"), (data.val, "valid"), (data.test, "test")):
        assert {example.name.split("/")[0] for example in part.examples} == {folder}
    assert [len(part) for part in data.parts.values()] == [19, 4, 7]
    ((path, reason),) = data.skipped
    assert path == "Train/a/0.png" and "test/a/copy.png" in reason and path in data.notes[0]


def test_a_class_may_be_called_train(tmp_path):
    write_folder(tmp_path, ["bus", "train"], 8, np.random.default_rng(0))
    assert load_dataset(tmp_path).classes == ["bus", "train"]


def test_identical_images_stay_on_one_side(photos, tmp_path):
    root = shutil.copytree(photos, tmp_path / "twice")
    for file in list(root.glob("*/*.png")):
        Image.open(file).save(file.with_suffix(".bmp"))
    sides = [
        {example.name[:-4] for example in part.examples}
        for part in load_dataset(root).parts.values()
    ]
    assert sum(map(len, sides)) == len(set.union(*sides)) == 120


def test_pairs_of_any_kind_agree():
    rng = np.random.default_rng(0)
    pairs = [(picture(index, rng), index % 3 + 9) for index in range(30)]
    tensors = [
        (torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255, torch.tensor(label))
        for image, label in pairs
    ]
    assert load_dataset(pairs).classes == ["9", "10", "11"]
    assert_same(load_dataset(pairs), load_dataset(tensors))
    with pytest.raises(InputError, match="leave normalisation"):
        load_dataset([(image - 0.5, label) for image, label in tensors])


@pytest.mark.parametrize(
    ("folders", "count", "reason"),
    [
        ([], 0, "holds no images"),
        (["a"], 5, "1 class"),
        (["a", "b"], 1, "too few"),
        (["train/a", "train/b", "extra/a"], 5, "mixes split folders"),
        (["val/a", "val/b", "test/a"], 5, "no training split"),
        (["train", "test"], 5, "have no class"),
        (["train/a", "train/b", "test/A"], 5, "no training images of 'A'"),
    ],
)
def test_unusable_folders_name_the_cause(tmp_path, folders, count, reason):
    write_folder(tmp_path, folders, count, np.random.default_rng(0))
    with pytest.raises(InputError, match=reason):
        load_dataset(tmp_path)


def test_unusable_parquet_names_the_cause(tmp_path):
    (tmp_path / "a.parquet").write_bytes(b"junk")
    with pytest.raises(InputError, match="not a readable Parquet"):
        load_dataset(tmp_path)
    pq.write_table(pa.table({"text": ["x"], "label": [1]}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="one image column"):
        load_dataset(tmp_path)


def test_image_modes_and_rotation_give_the_same_pixels():
    grey = np.random.default_rng(0).integers(0, 256, (6, 8), np.uint8)
    image, exif = Image.fromarray(grey), Image.Exif()
    exif[274] = 6
    image.rotate(90, expand=True).save(turned := io.BytesIO(), "png", exif=exif)
    variants = [image.convert(mode) for mode in ("RGB", "RGBA", "P", "LA", "CMYK")]
    variants += [Image.fromarray(grey.astype(np.uint16) * 257), Image.open(turned)]
    for variant in variants:
        assert np.array_equal(fit_image(variant, 1, 6, 8), grey), variant.mode


def test_resizing_held_images_matches_resizing_originals():
    rng = np.random.default_rng(0)
    test = load_dataset([(picture(index, rng), index % 2) for index in range(20)]).test
    difference = test.at((3, 13, 16)).int() - test.exact((3, 13, 16))[0].int()
    assert difference.abs().max() <= 1


def test_demo_data_and_its_shoes_which_all_point_one_way():
    data = load_dataset("demo")
    assert (len(data.train) + len(data.skipped), len(data.val), len(data.test)) == (
        8500,
        1500,
        2000,
    )
    assert len(data.skipped) < 85  # Fashion-MNIST has some products in both of its splits
    handed = [name for name, may in zip(data.classes, data.mirrorable, strict=True) if not may]
    assert handed == ["Sandal", "Sneaker", "Ankle boot"]


def test_letters_are_not_mirrored_wherever_they_sit():
    generator = torch.Generator().manual_seed(0)
    letter_b = torch.zeros(9, 6)
    letter_b[:, 0] = letter_b[4, :] = letter_b[8, :] = letter_b[4:, 5] = 200
    glyphs = [letter_b, letter_b.flip(1), torch.maximum(letter_b, letter_b.flip(1))]
    pixels = torch.randint(20, (300, 1, 32, 32), generator=generator).float()
    for index, image in enumerate(pixels):
        top, left = torch.randint(2, 22, (2,), generator=generator)
        image[0, top : top + 9, left + 2 : left + 8] += glyphs[index % 3]
    found = mirrorable_classes(pixels.byte(), torch.arange(300) % 3, 3)
    assert found.tolist() == [False, False, True]


def test_light_from_one_side_does_not_stop_mirroring():
    noise = torch.randint(60, (300, 3, 16, 16), generator=torch.Generator().manual_seed(0))
    pixels = (noise + torch.linspace(0, 150, 16)).byte()
    assert mirrorable_classes(pixels, torch.arange(300) % 3, 3).all()
