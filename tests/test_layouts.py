"""One small set, saved in every way, must read as the same images, labels and split."""

import gzip
import hashlib
import io
import shutil
import struct
import tarfile
import threading
import unicodedata
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from samples import picture, small_network
from torch.utils.data import IterableDataset, TensorDataset
from torchvision.datasets import ImageFolder

from evaluators.data import downloads, limits
from evaluators.data.dataset import load_dataset
from evaluators.data.pixels import Mapped
from evaluators.training.trainer import Job, train
from nas import InputError
from nas.options.study_file import with_study_file
from nas.workers.shared_arrays import from_arrays, to_arrays

_RNG = np.random.default_rng(0)
LABELS = np.tile([2, 10, 7], 12)  # as numbers, 10 comes last
IMAGES = np.stack([np.asarray(picture(at, _RNG, (32, 32))) for at in range(len(LABELS))])
ROWS = [(f"pics/{at} é.png", str(label)) for at, label in enumerate(LABELS)]
MARKED = [(path, *(int(label == item) for item in ("10", "2", "7"))) for path, label in ROWS]


def folder(root, name="{label}/{at}.png", save=Image.Image.save, images=IMAGES):
    for at, (image, label) in enumerate(zip(images, LABELS, strict=True)):
        (file := root / name.format(label=label, at=at)).parent.mkdir(parents=True, exist_ok=True)
        save(Image.fromarray(image), file)
    return root


def table(root, text, encoding="utf-8", give_file=True):
    (folder(root, "pics/{at} é.png") / "labels.csv").write_bytes(text.encode(encoding))
    return root / "labels.csv" if give_file else root


def lines(form, rows=ROWS):
    return "".join(form.format(*row) for row in rows)


def npz(root, **arrays):
    np.savez_compressed(root / "data.npz", **arrays)
    return root / "data.npz"


def idx(root, opener=gzip.open, suffix=".gz"):
    for name, array in (("images-idx4", IMAGES), ("labels-idx1", LABELS.astype(np.uint8))):
        with opener(root / f"train-{name}-ubyte{suffix}", "wb") as file:
            file.write(struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape))
            file.write(array.tobytes())
    return root


def cifar(root, name="data_batch_1.bin", coarse=0):
    planes = IMAGES.transpose(0, 3, 1, 2).reshape(len(IMAGES), -1)
    records = np.column_stack([*[LABELS // 5] * coarse, LABELS, planes])
    records.astype(np.uint8).tofile(root / name)
    return root


def parquet(root):
    files = [Image.fromarray(image).save(file := io.BytesIO(), "png") or file for image in IMAGES]
    rows = pa.table({"image": [{"bytes": item.getvalue()} for item in files], "label": LABELS})
    pq.write_table(rows, root / "data.parquet", row_group_size=5)
    return root


def archive(root, kind, layout=folder):
    (inner := root / "tree/photos").mkdir(parents=True)
    layout(inner)
    folder(root / "tree/__MACOSX")
    return shutil.make_archive(root / "photos", kind, root / "tree")


def turned(image, file):
    (exif := Image.Exif())[274] = 6
    image.rotate(90, expand=True).save(file, exif=exif)


def cluttered(root):
    folder(root, "{label}/ünï/{at}.PNG")
    for junk in (".DS_Store", "2/Thumbs.db", "2/._0.png", "7/cut.jpg", "notes.txt"):
        (root / junk).write_bytes(b"junk")
    (root / "weather.csv").write_text("day,rain\n1,0\n")
    return folder(root / "10/.ipynb_checkpoints").parents[1]


class Stream(IterableDataset):
    def __iter__(self):
        return zip(map(Image.fromarray, IMAGES), LABELS, strict=True)


CHANNELS_FIRST = torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 255
LAYOUTS = {
    "clutter": cluttered,
    "one folder down": lambda root: folder(root, "photos/{label}/{at}.bmp"),
    "a lone split": lambda root: folder(root, "Train/{label}/{at}.tif"),
    "no suffixes": partial(folder, name="{label}/{at}", save=lambda i, f: i.save(f, "png")),
    "RGBA": partial(folder, save=lambda image, file: image.convert("RGBA").save(file)),
    "CMYK": partial(folder, name="{label}/{at}.TIFF", save=lambda i, f: i.convert("CMYK").save(f)),
    "EXIF": partial(folder, save=turned),
    "CSV": lambda root: table(root, "path,label\n" + lines("{},{}\n")),
    "CSV in a folder": lambda root: table(root, "file,class\n" + lines("{},{}\n"), give_file=False),
    "CSV without a header": lambda root: table(root, lines("{1}\t{0}\n")),
    "CSV from Excel": lambda root: table(
        root,
        "sep=;\r\nMy photos;;\r\n\r\n Label ;No;File Name\r\n" + lines('{1}.0;1;"{0}"\r\n;;\r\n'),
        "cp1252",
    ),
    "CSV with a mark": lambda root: table(root, "path,label\n" + lines("{},{}\n"), "utf-8-sig"),
    "CSV from Windows": lambda root: table(
        root, "PATH\tLABEL\r\n" + lines("C:/Me/{}\t{}\r\n").replace("/", "\\").upper(), "utf-16"
    ),
    "CSV of ids": lambda root: table(
        root,
        unicodedata.normalize("NFD", "id,label\n" + lines("{},{}\n"))
        .replace("pics/", "")
        .replace(".png", ""),
    ),
    "CSV with a column for each class": lambda root: table(
        root, "filename, 10, 2, 7\n" + lines("{}, {}, {}.0, {}\n", MARKED), give_file=False
    ),
    "JSON lines": lambda root: (
        written(
            folder(root, "pics/{at} é.png"),
            "metadata.jsonl",
            lines('{{"file_name": "{}", "tags": [], "label": {}}}\r\n\n').encode(),
        ).parent
    ),
    "npz": partial(npz, images=IMAGES, labels=LABELS),
    "MedMNIST": partial(npz, train_images=IMAGES, train_labels=LABELS[:, None]),
    "npz of floats": partial(npz, X=CHANNELS_FIRST.numpy(), y=np.eye(11)[LABELS]),
    "npz of 16 bits": partial(npz, x=IMAGES.astype(np.uint16) * 257, y=LABELS.astype(str)),
    "npz, opaque": partial(npz, x=np.insert(IMAGES, 3, 255, axis=3), y=LABELS, seed=3),
    "IDX": idx,
    "IDX, plain": partial(idx, opener=open, suffix=""),
    "CIFAR-10": cifar,
    "CIFAR-100": partial(cifar, name="train.bin", coarse=1),
    "Parquet": parquet,
    "zip": partial(archive, kind="zip"),
    "tar": partial(archive, kind="gztar"),
    "tar of CIFAR": partial(archive, kind="xztar", layout=cifar),
    "DataFrame": lambda root: pd.DataFrame(
        [(file, file.parent.name) for file in folder(root).glob("*/*")], columns=["File", "Label"]
    ),
    "arrays": lambda _: (IMAGES, LABELS),
    "lists": lambda _: (list(IMAGES), LABELS.tolist()),
    "TensorDataset": lambda _: TensorDataset(CHANNELS_FIRST, torch.from_numpy(LABELS)),
    "IterableDataset": lambda _: Stream(),
    "rows": lambda _: {
        "train": [{"image": i, "label": n} for i, n in zip(IMAGES, LABELS, strict=True)]
    },
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return load_dataset(folder(tmp_path_factory.mktemp("clean")))


def assert_same(data, clean):
    assert (data.classes, data.digest) == (["2", "7", "10"], clean.digest)
    for name, part in data.parts.items():
        assert torch.equal(part.pixels[:], clean.parts[name].pixels)
        assert torch.equal(part.labels, clean.parts[name].labels)
    assert torch.equal(data.test.exact((3, 20, 20))[0][:], clean.test.exact((3, 20, 20))[0][:])


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_reads_alike(name, clean, tmp_path):
    assert_same(load_dataset(LAYOUTS[name](tmp_path)), clean)


def test_the_clean_set_holds_the_images_that_were_saved(clean, tmp_path):
    held = {
        (image.permute(1, 2, 0).numpy().tobytes(), clean.classes[label])
        for part in clean.parts.values()
        for image, label in zip(part.pixels, part.labels, strict=True)
    }
    assert held == {
        (image.tobytes(), str(label)) for image, label in zip(IMAGES, LABELS, strict=True)
    }
    assert load_dataset(ImageFolder(folder(tmp_path))).classes == ["10", "2", "7"]  # its own order


@pytest.mark.parametrize("mode", ["RGB", "P", "LA", "I;16"])
def test_grey_images_are_grey_however_they_are_stored(mode, tmp_path):
    def save(image, file):
        deep = Image.fromarray(np.asarray(image).astype(np.uint16) * 257)
        (deep if mode == "I;16" else image.convert(mode)).save(file)

    plain = load_dataset((IMAGES[..., 0], LABELS))
    assert plain.task.input == (1, 32, 32)
    assert_same(load_dataset(folder(tmp_path, save=save, images=IMAGES[..., 0])), plain)


@pytest.mark.parametrize(
    "scale",
    [lambda x: x.astype(np.uint16) + 29_000, lambda x: x / 25_500, lambda x: x.astype(int) - 1000],
)
def test_grey_arrays_of_a_narrow_range_keep_their_levels(scale):
    data = load_dataset((scale(IMAGES[..., 0]), LABELS))
    assert len(data.train.pixels.unique()) == len(np.unique(IMAGES[..., 0]))


@pytest.mark.parametrize("name", ["clutter", "MedMNIST", "Parquet", "TensorDataset"])
def test_data_too_large_for_memory_trains_to_the_same_weights(name, clean, tmp_path, monkeypatch):
    job = Job(small_network(clean.task, resolution=24), 480)
    expected = train(job, clean, torch.device("cpu")).weights
    monkeypatch.setattr(limits, "HELD_BYTES", 1000)
    data = load_dataset(LAYOUTS[name](tmp_path))
    assert isinstance(data.train.pixels, Mapped)
    assert_same(data, clean)
    shipped, _ = from_arrays(to_arrays(data, None))
    torch.testing.assert_close(
        train(job, shipped, torch.device("cpu")).weights, expected, atol=0, rtol=0
    )


def test_the_cache_is_used_until_a_file_changes(clean, tmp_path, monkeypatch):
    monkeypatch.setattr("evaluators.data.store._WORTH_KEEPING", 0)
    monkeypatch.setenv("NAS_CACHE", str(tmp_path / "cache"))
    root, heard = folder(tmp_path / "photos"), []
    load_dataset(root)
    assert_same(load_dataset(root, report=heard.append), clean)
    assert not any("Reading" in line for line in heard)
    shutil.copystat(file := root / "2/0.png", tmp_path)
    Image.fromarray(255 - IMAGES[0]).save(file)
    shutil.copystat(tmp_path, file)  # as a tool that keeps dates does
    assert load_dataset(root).digest != clean.digest


def test_labels_that_differ_in_case_are_one_class_unless_they_are_letters(tmp_path):
    def classes(spellings):
        rows = [(path, spellings[at % len(spellings)]) for at, (path, _) in enumerate(ROWS)]
        return load_dataset(table(tmp_path, "path,label\n" + lines("{},{}\n", rows))).classes

    assert classes(["Cat", "dog", "cat", "Cat "]) == ["Cat", "dog"]
    assert classes(["a", "A"]) == ["A", "a"]


def test_splits_in_a_table_are_kept_and_a_class_may_be_absent_from_one(tmp_path):
    sides = ["Train"] * 27 + ["valid", "VALIDATION", "Train"] * 2 + ["test"] * 3
    rows = [(*row, side) for row, side in zip(ROWS, sides, strict=True)]
    data = load_dataset(table(tmp_path, "path,label,split\n" + lines("{},{},{}\n", rows)))
    assert [len(part) for part in data.parts.values()] == [29, 4, 3]


@pytest.mark.parametrize(
    "form", ["{}/{{label}}", "{}ing_set/{{label}}", "seg_{0}/seg_{0}/{{label}}"]
)
def test_split_folders_are_known_by_their_words(form, tmp_path):
    folder(tmp_path, form.format("train") + "/{at}.png")
    folder(tmp_path, form.format("test") + "/{at}.png", images=255 - IMAGES)
    folder(tmp_path, "pred/pred/{at}.png")
    data = load_dataset(tmp_path)
    assert (data.classes, len(data.test)) == (["2", "7", "10"], 36)


def test_a_competitions_table_means_its_own_folder(clean, tmp_path):
    folder(tmp_path, "train_images/{at} é.png")
    folder(tmp_path, "test_images/{at} é.png", images=255 - IMAGES)
    (tmp_path / "train.csv").write_text(
        "id,label\n" + lines("{},{}\n").replace("pics/", ""), "utf-8"
    )
    assert_same(load_dataset(tmp_path), clean)


def test_a_missing_file_is_not_replaced_by_its_namesake_in_another_class(tmp_path):
    rows = [(f"/away/{label}/{at}.png", label) for at, label in enumerate(LABELS)]
    (folder(tmp_path) / "a.csv").write_text(lines("{},{}\n", [*rows, ("/away/7/0.png", 7)]))
    ((path, reason),) = load_dataset(tmp_path / "a.csv").skipped
    assert path.endswith("/away/7/0.png") and "no such file" in reason


def conflicting_table(root):
    (folder(root) / "labels.csv").write_text("path,label\n2/0.png,a\n2/3.png,b\n")
    return root


def written(root, name, content):
    (root / name).write_bytes(content)
    return root / name


def with_member(root, name, content=b"x"):
    with zipfile.ZipFile(root / "a.zip", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr(name, content)
    return root / "a.zip"


def huge_image(root):
    Image.new("1", (12_000, 11_000)).save(folder(root) / "2/huge.png")
    return root


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda root: table(root, "pth,a,b\n" + lines("{},{},x\n")), "has pth, a, b; name"),
        (lambda root: table(root, "path,a,b\n" + lines("{},1,1\n")), "multi-label"),
        (lambda root: written(root, "a.jsonl", b'{"path": "0.png", "label": 1}\n[]'), "line 2"),
        (
            lambda root: table(root, "path,label,split\n" + lines("{},{},later\n")),
            "line 2: the split",
        ),
        (lambda root: table(root, "path,label\n" + lines("gone/{},{}\n")), "none of the images"),
        (conflicting_table, "label the images differently"),
        (partial(npz, imgaes=IMAGES, labels=LABELS), "it has imgaes, labels"),
        (partial(npz, x=IMAGES, y=LABELS[1:]), "36 images and 35 in 'y'"),
        (partial(npz, x=np.concatenate([IMAGES, IMAGES[..., :1]], 3), y=LABELS), "fourth band"),
        (partial(npz, x=IMAGES.astype(np.uint16) + 30_000, y=LABELS), "a few levels"),
        (partial(npz, x=IMAGES, y=np.ones((36, 3))), "one class"),
        (partial(npz, x=IMAGES, y=LABELS.astype(object)), "not Python objects"),
        (partial(npz, x=IMAGES - 99.0, y=LABELS), "leave normalisation"),
        (lambda root: written(root, "data_batch_1", b"x").parent, "is a pickle"),
        (lambda root: written(root, "test_batch.bin", b"x"), "whole batch"),
        (lambda root: written(idx(root), "train-labels-idx1-ubyte.gz", b"x").parent, "whole IDX"),
        (lambda root: written(root, "a.zip", b"x"), "cannot unpack"),
        (lambda root: written(root, "a.tgz", b"x"), "cannot unpack"),
        (lambda root: with_member(root, "../../../escaped.png"), "lies outside"),
        (lambda root: with_member(root, "C:\\escaped.png"), "lies outside"),
        (
            lambda root: written(npz(root, x=IMAGES, y=LABELS).parent, "other.npz", b"").parent,
            "several",
        ),
        (huge_image, "over 120 megapixels"),
        (lambda _: (np.zeros((25_001, 1, 1)), np.arange(25_001)), "25,001 classes"),
        (lambda _: {"trian": []}, "not 'trian'"),
    ],
)
def test_unusable_data_names_the_cause(make, reason, tmp_path):
    with pytest.raises(InputError, match=reason):
        load_dataset(make(tmp_path))


def test_archives_write_only_plain_files_and_only_so_much(clean, tmp_path, monkeypatch):
    monkeypatch.setenv("NAS_CACHE", str(cache := tmp_path / "cache"))
    (outside := tmp_path / "outside").mkdir()
    with tarfile.open(tmp_path / "a.tar", "w") as file:
        (link := tarfile.TarInfo("photos/2")).type, link.linkname = tarfile.SYMTYPE, str(outside)
        file.addfile(link)
        file.add(folder(tmp_path / "photos"), "photos")
    assert_same(load_dataset(tmp_path / "a.tar"), clean)
    assert not list(outside.iterdir())
    monkeypatch.setattr(limits, "HELD_BYTES", 1000)
    with pytest.raises(InputError, match="200 times"):
        load_dataset(with_member(tmp_path, "a/b.png", bytes(5_000_000)))
    assert len(list((cache / "archives").iterdir())) == 1


def test_a_named_set_is_downloaded_once_and_checked(clean, tmp_path, monkeypatch):
    (served := tmp_path / "served/cifar10").mkdir(parents=True)
    file = shutil.move(archive(tmp_path, "gztar", cifar), served / "cifar-10-binary.tar.gz")
    handler = partial(SimpleHTTPRequestHandler, directory=served.parent)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NAS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        monkeypatch.setenv(downloads.MIRROR, f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(OSError, match="checksum is wrong"):
            load_dataset("cifar10")
        monkeypatch.setitem(
            downloads.SETS["cifar10"].files, file.name, hashlib.md5(file.read_bytes()).hexdigest()
        )
        load_dataset("cifar10", report=(heard := []).append)
        server.shutdown()
    assert any(line.startswith("Downloading") for line in heard)
    assert_same(load_dataset("CIFAR-10"), clean)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_study_file_reads_as_windows_saves_it(encoding, tmp_path):
    text = "Budget = '1M-MACs'\r\ndata = 'fotos\\größe'\r\n"
    file = written(tmp_path, "study.toml", text.encode(encoding))
    options = with_study_file(file, {}, ["budget", "data"])
    assert options == {"budget": "1M-MACs", "data": tmp_path / "fotos/größe", "decisions": {}}
