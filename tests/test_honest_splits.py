import io
import runpy
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance

import nas
from evaluators.data.dataset import load_dataset
from evaluators.hardware.runtime import open_session
from nas.reports.summary import summarize


def scene(seed, side=96):
    """Smooth, as a photo is."""
    coarse = np.random.default_rng(seed).integers(30, 220, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)


def copies(image):
    image.save(file := io.BytesIO(), "jpeg", quality=50)
    brighter = ImageEnhance.Brightness(image).enhance(1.1)
    return [Image.open(file), image.resize((50, 50)), brighter, image.crop((1, 1, 96, 96))]


def sides_by(data, key):
    return Counter(one for part in data.parts.values() for one in {*map(key, part.examples)})


def test_near_copies_stay_on_one_side():
    pairs = [(one, seed % 3) for seed in range(60) for one in (scene(seed), *copies(scene(seed)))]
    data = load_dataset(pairs)
    assert set(sides_by(data, lambda one: int(one.name) // 5).values()) == {1}
    assert [len(part) for part in data.parts.values()] == [210, 45, 45]
    assert not data.notes


def test_leaks_and_conflicting_labels_are_reported():
    train = [(scene(seed), seed % 2) for seed in range(20)] + [(copies(scene(4))[0], 1)]
    test = [(scene(30), 0), (copies(scene(1))[1], 1)]
    conflict, leak = load_dataset({"train": train, "test": test}).notes
    assert leak.startswith("Left out 1 ") and ":1" in leak
    assert "conflicting labels: train:4 and train:20" in conflict


def test_pictures_from_one_fixed_camera_can_still_be_split():
    rng, view = np.random.default_rng(0), np.asarray(scene(0))
    images = (view + rng.integers(0, 9, (80, *view.shape))).astype(np.uint8)
    data = load_dataset((images, np.arange(80) % 2))
    assert len(data.test) == 12 and "give them a group" in data.notes[0]


def test_a_users_groups_stay_on_one_side(tmp_path):
    rows = [(f"{at % 2}/{at}.png", f"patient {at // 6}") for at in range(120)]
    for at, (name, _) in enumerate(rows):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        scene(at, 24).save(tmp_path / name)
    (tmp_path / "groups.csv").write_text("path,group\n" + "".join(f"{a},{b}\n" for a, b in rows))
    data = load_dataset(tmp_path)
    assert set(sides_by(data, lambda one: dict(rows)[one.name]).values()) == {1}
    assert [len(part) for part in data.parts.values()] == [84, 18, 18]
    triples = [(scene(at, 24), at % 2, group) for at, (_, group) in enumerate(rows)]
    assert load_dataset(triples).digest == data.digest


def test_balanced_accuracy_is_shown_and_can_be_the_objective(tmp_path):
    rng, labels = np.random.default_rng(0), (np.arange(3000) % 12 == 0).astype(int)
    levels = rng.normal(120 + 20 * labels, 20)[:, None, None] + rng.normal(0, 6, (3000, 4, 4))
    network = nas.open_space("plain", input="1x4x4", classes=2).network({})
    options = {"data": (levels.clip(0, 255).astype(np.uint8), labels), "epochs": 3, "quiet": True}
    plain, balanced = (
        nas.train(network, objective=name, out=tmp_path / name, **options)
        for name in ("accuracy", "balanced")
    )
    first, second = plain.candidates.iloc[0], balanced.candidates.iloc[0]
    assert first.test_accuracy > 0.9 > 0.58 > first.test_balanced_accuracy
    assert second.test_balanced_accuracy > 0.62
    assert balanced.pick().merit == second.val_balanced_accuracy
    assert "Bal. test" in summarize(plain, every_candidate=False).tables[0].header


def test_an_export_gives_the_reported_accuracy_on_the_original_photos(tmp_path):
    for seed in range(150):  # large, lossy and hard to learn, so that any difference would show
        (folder := tmp_path / "photos" / "ab"[seed % 2]).mkdir(parents=True, exist_ok=True)
        scene(seed).resize((300 + seed, 260)).save(folder / f"{seed}.jpg")
    network = nas.open_space("mobile", input="3x32x32", classes=2).network({"resolution": 32})
    run = nas.train(network, data=tmp_path / "photos", epochs=4, out=tmp_path / "run", quiet=True)
    model = runpy.run_path(str((out := run.export(tmp_path / "model")) / "model.py"))
    names = list(run.folder.read_split()["test"])
    images = torch.stack(
        [model["preprocess"](Image.open(tmp_path / "photos" / one)) for one in names]
    )
    (logits,) = open_session((out / "model.onnx").read_bytes()).run(None, {"input": images.numpy()})
    right = [
        model["CLASSES"][at] == name[0] for at, name in zip(logits.argmax(1), names, strict=True)
    ]
    assert np.mean(right) == pytest.approx(run.pick().result.test_accuracy) != 1
