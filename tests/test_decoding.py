import io
import struct

import numpy as np
import pytest
import torch
from photos import photo, write
from PIL import Image, ImageOps

from evaluators.data.dataset import load_dataset, load_for_evaluation
from evaluators.data.resizing import fit_image, upright_size
from nas import InputError


def named(images, suffix="png"):
    return {f"{'ab'[at % 2]}/{at}.{suffix}": image for at, image in enumerate(images)}


def grey(seed):
    return np.asarray(photo(seed, (24, 24)).convert("L"), float)


@pytest.mark.parametrize(
    ("dtype", "offset", "step"),
    [("uint16", 29450, 1), ("uint16", 0, 16), ("int32", -9e5, 7e3), ("float32", 290, 0.01)],
)
def test_deep_images_keep_their_contrast_and_their_absolute_level(dtype, offset, step, tmp_path):
    values = [grey(seed) + 30 * (seed % 2) for seed in range(20)]
    images = [Image.fromarray((offset + step * value).astype(dtype)) for value in values]
    data = load_dataset(write(tmp_path, named(images, "tif")))
    low, high = np.min(values), np.max(values)
    for example, held, exact in zip(
        data.test.examples, data.test.pixels, data.test.exact((1, 24, 24))[0], strict=True
    ):
        expected = (values[int(example.name[2:-4])] - low) / (high - low) * 255
        assert abs(held[0].numpy() - expected).max() < 0.51 and torch.equal(held, exact)
        alone = fit_image(Image.open(tmp_path / example.name), 1, 24, 24, data.value_range)
        assert np.array_equal(alone, held[0])
    again, _ = load_for_evaluation(tmp_path, ["a", "b"], (1, 24, 24), value_range=(-1e7, 1e7))
    assert again.pixels.unique().numel() < 30 and set(data.test.digests) < set(again.digests)


@pytest.mark.parametrize("mark", [-9999, 1e6, np.nan])
def test_marks_for_missing_data_do_not_take_all_the_greys(mark, tmp_path):
    values = [np.where(np.arange(24) < 5, mark, 20 + grey(seed) / 100) for seed in range(20)]
    images = [Image.fromarray(value.astype("float32")) for value in values]
    data = load_dataset(write(tmp_path, named(images, "tif")))
    assert data.train.pixels[..., 5:].unique().numel() > 80


def test_heic_photos_are_read(tmp_path):
    data = load_dataset(write(tmp_path, named(map(photo, range(8)), "heic")))
    for example, held in zip(data.train.examples, data.train.pixels, strict=True):
        original = np.asarray(photo(int(example.name[2:-5])), float)
        assert abs(held.permute(1, 2, 0).numpy() - original).mean() < 8


@pytest.mark.parametrize("kind", ["png", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_turned_as_pillow_turns_them(kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    photo(0, (20, 12)).save(plain := io.BytesIO(), "png", exif=exif)
    photo(0, (20, 12)).save(file := io.BytesIO(), kind, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(plain))
    assert upright_size(Image.open(file)) == expected.size
    assert np.array_equal(fit_image(Image.open(file), 3, *expected.size[::-1]), expected)


def test_a_malformed_exif_tag_does_not_lose_a_photo():
    turned, text_for_resolution = (274, 3, 1, b"\6\0\0\0"), (282, 2, 3, b"72\0\0")
    tags = b"".join(struct.pack("<HHI4s", *tag) for tag in (turned, text_for_resolution))
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    photo(0, (20, 12)).save(file := io.BytesIO(), "jpeg", exif=exif)
    expected = Image.open(file).rotate(-90, expand=True)
    assert np.array_equal(fit_image(Image.open(file), 3, 20, 12), expected)


def test_white_ink_on_transparent_paper_is_visible():
    ink = photo(0).convert("L")
    drawing = Image.new("RGBA", ink.size, "white")
    drawing.putalpha(ink)
    assert np.array_equal(fit_image(drawing, 1, 64, 64), ink)


def test_unreadable_images_are_listed_with_their_reasons(tmp_path):
    write(tmp_path, named(map(photo, range(12))))
    file = tmp_path / "a/0.png"
    file.write_bytes(file.read_bytes()[:500])
    assert "truncated" in dict(load_dataset(tmp_path).skipped)["a/0.png"]
    for file in tmp_path.glob("b/*"):
        file.write_bytes(b"junk")
    with pytest.raises(InputError, match=r"7 cannot be read: a/0.png \(.*truncated"):
        load_dataset(tmp_path)


def test_a_test_photo_that_is_deleted_or_changed_is_left_out(tmp_path):
    test = load_dataset(write(tmp_path, named(map(photo, range(30))))).test
    (tmp_path / test.examples[0].name).unlink()
    photo(99).save(tmp_path / test.examples[2].name)
    pixels, labels = test.exact((3, 64, 64))
    assert torch.equal(pixels, test.pixels[[1, 3]]) and torch.equal(labels, test.labels[[1, 3]])


@pytest.mark.parametrize("name", ["index.npz", "pixels.npy"])
def test_a_damaged_cache_entry_is_made_again(name, tmp_path, monkeypatch):
    monkeypatch.setattr("evaluators.data.store._WORTH_KEEPING", 0)
    monkeypatch.setenv("NAS_CACHE", str(tmp_path / "cache"))
    root = write(tmp_path / "photos", named(map(photo, range(12))))
    first = load_dataset(root)
    (file,) = (tmp_path / "cache").rglob(name)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert torch.equal(load_dataset(root).train.pixels, first.train.pixels)
    heard = []
    load_dataset(root, report=heard.append)
    assert not any("Reading" in line for line in heard)
