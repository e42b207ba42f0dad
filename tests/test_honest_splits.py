import runpy
from collections import Counter, defaultdict
from random import Random

import numpy as np
import pytest
import torch
from photos import ALTERATIONS, augmented, cropped, pan, part, photo, saved_again, write
from PIL import Image, ImageDraw

import nas
from evaluators.data import near_duplicates
from evaluators.data.dataset import load_dataset
from evaluators.data.neighbours import Index
from evaluators.data.splitting import LEFT_OUT, assign_splits
from evaluators.runtimes.onnx_runtime import open_session
from nas import InputError
from nas.reports.summary import summarize
from nas.runs.results import Results


def scene(seed, side=96):
    """Smooth, as a photo is."""
    coarse = np.random.default_rng(seed).integers(30, 220, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)


def sides_by(data, key):
    """Returns on how many sides each key has images."""
    return Counter(value for side in data.parts.values() for value in {*map(key, side.examples)})


def sizes(data):
    return [len(side) for side in data.parts.values()]


def largest_group(data):
    return max(Counter(key for side in data.parts.values() for key in side.groups).values())


@pytest.mark.parametrize("alter", ALTERATIONS)
def test_copies_with_no_names_stay_on_one_side(alter):
    rng = np.random.default_rng(0)
    sources = rng.permutation(np.arange(120) // 3).tolist()
    data = load_dataset([(alter(photo(seed, (72, 60)), rng), seed % 2) for seed in sources])
    assert set(sides_by(data, lambda example: sources[int(example.name)]).values()) == {1}
    assert sizes(data) == [84, 18, 18] and "frames of 40 pictures" in data.notes[0]
    assert data.test.independent_count == pytest.approx(6) == data.test.balanced_count


def test_where_some_copies_are_missed_whole_families_are_held_out():
    rng = np.random.default_rng(0)
    sources = rng.permutation(np.arange(180) // 3).tolist()
    data = load_dataset([(cropped(photo(seed), rng, 0.55), seed % 2) for seed in sources])
    assert len(set(data.train.groups)) > 45  # 42 photos are left for training, so some were missed
    assert set(sides_by(data, lambda example: sources[int(example.name)]).values()) == {1}


def test_large_data_is_screened_without_missing_cropped_copies(monkeypatch):
    monkeypatch.setattr(near_duplicates, "_MAX_UNSCREENED", 10)
    rng = np.random.default_rng(0)
    sources = rng.permutation(np.arange(80) // 2).tolist()
    data = load_dataset([(cropped(photo(seed), rng), seed % 2) for seed in sources])
    assert set(sides_by(data, lambda example: sources[int(example.name)]).values()) == {1}


def test_the_index_agrees_with_comparing_every_pair():
    torch.manual_seed(0)
    vectors = torch.nn.functional.normalize(torch.randn(5000, 40))
    queries = torch.nn.functional.normalize(vectors[:500] + 0.04 * torch.randn(500, 40))
    _, rows = Index(vectors).nearest(queries)
    assert (rows == (queries @ vectors.T).argmax(1)).float().mean() > 0.95


@pytest.mark.parametrize(
    ("name", "smallest"),
    [
        ("{photo}_jpg.rf.{noise:032x}.png", 0.3),
        ("{photo}_aug{copy}.png", 0.3),
        ("p{photo}-{copy}.png", 0.55),
        ("v{copy}_{photo}.png", 0.55),
        ("{photo}/{copy}.png", 0.55),
        ("shot{photo}/{noise:x}.png", 0.55),
    ],
)
def test_names_join_crops_that_pixels_alone_would_miss(name, smallest, tmp_path):
    rng, sources, images = np.random.default_rng(0), {}, {}
    for seed in range(30):
        for copy in range(3):
            file = (
                "ab"[seed % 2] + "/" + name.format(photo=seed, copy=copy, noise=rng.integers(2**62))
            )
            images[file], sources[file] = cropped(photo(seed), rng, smallest), seed
    data = load_dataset(write(tmp_path, images))
    assert data.train.independent_count == pytest.approx(22) and largest_group(data) == 3
    assert set(sides_by(data, lambda example: sources[example.name]).values()) == {1}


@pytest.mark.parametrize("name", ["IMG_{:04}.png", "cat ({}).png", "day{1}/2024_{1}_{0}.png"])
def test_numbered_photos_are_independent(name, tmp_path):
    images = {f"{'ab'[at // 40]}/{name.format(at, at // 8)}": photo(at) for at in range(80)}
    data = load_dataset(write(tmp_path, images))
    assert largest_group(data) == 1 and data.test.independent_count == 12 and not data.notes


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("clip{clip}/{frame}.png", 1),
        ("{number}.png", 2),
        ("{noise:x}.png", 3),
        ("{clip}_{frame}.png", 6),
    ],
)
def test_the_frames_of_a_clip_stay_on_one_side(name, step, tmp_path):
    rng, clips, images = Random(0), {}, {}
    for clip in range(10):
        for frame, image in enumerate(pan(clip, 14, step)):
            fields = {"clip": clip, "frame": frame, "number": len(images)}
            file = "ab"[clip % 2] + "/" + name.format(**fields, noise=rng.getrandbits(60))
            images[file], clips[file] = image, clip
    data = load_dataset(write(tmp_path, images))
    assert set(sides_by(data, lambda example: clips[example.name]).values()) == {1}
    assert data.test.independent_count == pytest.approx(2)


def test_one_clip_for_each_class_is_refused():
    frames = [(image, clip) for clip in range(2) for image in pan(clip, 30, 1)]
    with pytest.raises(InputError, match=r"only 2 independent group.*frames of one picture"):
        load_dataset(frames)


@pytest.mark.parametrize(("designs", "jitter"), [(1, 0), (1, 2), (4, 0), (20, 1)])
def test_parts_of_one_design_are_not_copies(designs, jitter, tmp_path):
    rng, views = np.random.default_rng(0), [np.asarray(photo(seed)) for seed in range(designs)]
    images = {}
    for at in range(160):
        side, label = "test" if at % 8 < 2 else "train", ["good", "bad"][at % 2]
        image = part(views[at * designs // 160], rng, defective=at % 2, jitter=jitter)
        images[f"{side}/{label}/IMG_{at:04}.png"] = image
    data = load_dataset(write(tmp_path, images))
    assert sizes(data) == [102, 18, 40] and not data.skipped
    assert not any("conflicting" in note or "copies" in note for note in data.notes)


def test_flawless_parts_are_not_copies_though_they_stand_apart_from_scratched_ones():
    rng, view, images = np.random.default_rng(0), np.asarray(photo(0)), []
    for at in range(160):
        image = part(view, rng, defective=False)
        if at % 2:
            start = rng.integers(12, 40, 2)
            ImageDraw.Draw(image).line([*start, *start + rng.integers(6, 12, 2)], "white")
        images.append((image, at % 2))
    assert largest_group(load_dataset(images)) == 1


def test_classes_that_are_each_one_design_can_be_split():
    rng, views = np.random.default_rng(0), [np.asarray(photo(seed)) for seed in range(2)]
    data = load_dataset([(part(views[at % 2], rng, defective=False), at % 2) for at in range(80)])
    assert sizes(data) == [56, 12, 12] and "give them a group" in data.notes[0]


def test_a_copy_conflicts_with_its_original_but_a_part_with_a_defect_does_not():
    rng, pairs = np.random.default_rng(0), [(photo(seed), seed % 2) for seed in range(20)]
    defective = part(np.asarray(photo(6)), rng, defective=True)
    (note,) = load_dataset([*pairs, (saved_again(photo(4)), 1), (defective, 1)]).notes
    assert note == "1 image(s) appear under conflicting labels: 4 and 20"


def test_what_leaks_into_a_given_split_is_left_out_and_a_run_can_resume():
    rng = np.random.default_rng(0)
    train = [(photo(seed), seed % 2, f"p{seed // 2}") for seed in range(40)]
    test = [(augmented(photo(1), rng), 1, "new"), (photo(50), 0, "p7"), (photo(51), 1, "other")]
    data = load_dataset({"train": train, "test": test})
    assert [path for path, _ in data.skipped] == ["train:0", "train:1", "train:14", "train:15"]
    assert len(data.test) == 3 and len(data.train) + len(data.val) == 36
    again = load_dataset({"train": train, "test": test}, seed=5, earlier=data.split)
    assert (again.digest, again.skipped) == (data.digest, data.skipped)
    grown = load_dataset({"train": [*train, (photo(60), 0, "x")], "test": test}, earlier=data.split)
    assert len(grown.train) + len(grown.val) == 37


def test_a_given_split_that_leaks_everywhere_is_refused():
    images = [(photo(seed), seed % 2, f"p{seed // 4}") for seed in range(24)]
    with pytest.raises(InputError, match="the given splits leak"):
        load_dataset({"train": images[0::4] + images[1::4], "test": images[2::4] + images[3::4]})


def test_every_class_is_tested_where_it_can_be_and_named_where_it_cannot():
    labels = ["many"] * 20 + ["more"] * 20 + ["three"] * 3 + ["two"] * 2 + ["one"]
    data = load_dataset([(photo(seed), label) for seed, label in enumerate(labels)])
    assert data.class_counts == Counter(labels)
    assert (data.classes_without("val"), data.classes_without("test")) == (["one", "two"], ["one"])
    assert "no test images of 'one'" in data.notes[-1]
    assert data.test.balanced_count == pytest.approx(5**2 / (2 / 3 + 3))


@pytest.mark.parametrize("seed", range(100))
def test_any_split_keeps_groups_whole_and_seen_images_out_of_the_test(seed):
    rng = Random(seed)
    groups = [f"g{int(rng.random() ** 2 * 30)}" for _ in range(rng.randint(10, 90))]
    labels = [int(group[1:]) % 4 for group in groups]
    sides = rng.choice([[None], ["train"] * 9 + ["test"], ["train"] * 9 + ["val", "test"]])
    given = [sides[0], *(rng.choice(sides) for _ in groups[1:])]
    trained, validated = ({f"g{rng.randrange(30)}" for _ in range(seed % 7)} for _ in range(2))
    splits = assign_splits(given, labels, groups, seed, trained, validated - trained)
    where = defaultdict(set)
    for group, split in zip(groups, splits, strict=True):
        where[group] |= {split} - {LEFT_OUT}
    assert all(len(own) == 1 for own in where.values())
    assert all(where[group] <= {"train"} for group in trained)
    assert all("test" not in where[group] for group in validated)
    if sides == [None]:
        for label in set(labels):
            own = {group for group in groups if int(group[1:]) % 4 == label}
            fresh, reached = (
                own - trained - validated,
                set().union(*(where[group] for group in own)),
            )
            assert "train" in reached and ("test" in reached or not fresh or len(own) < 2)
            assert "val" in reached or len(fresh) < 3


def test_a_users_groups_stay_on_one_side(tmp_path):
    rows = [(f"{at % 2}/{at}.png", f"patient {at // 6}") for at in range(120)]
    for at, (name, _) in enumerate(rows):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        scene(at, 24).save(tmp_path / name)
    (tmp_path / "groups.csv").write_text("path,group\n" + "".join(f"{a},{b}\n" for a, b in rows))
    data = load_dataset(tmp_path)
    assert set(sides_by(data, lambda example: dict(rows)[example.name]).values()) == {1}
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
    assert Results(balanced).pick().val_score == second.val_balanced_accuracy
    assert "Bal. test" in summarize(Results(plain), every_candidate=False).tables[0].header


def test_an_export_gives_the_reported_accuracy_on_the_original_photos(tmp_path):
    for seed in range(150):  # large, lossy and hard to learn, so that any difference would show
        (folder := tmp_path / "photos" / "ab"[seed % 2]).mkdir(parents=True, exist_ok=True)
        scene(seed).resize((300 + seed, 260)).save(folder / f"{seed}.jpg")
    network = nas.open_space("mobile", input="3x32x32", classes=2).network({"resolution": 32})
    run = nas.train(network, data=tmp_path / "photos", epochs=4, out=tmp_path / "run", quiet=True)
    model = runpy.run_path(str((out := run.export(tmp_path / "model")) / "model.py"))
    names = list(Results(run).folder.read_split()["test"])
    images = torch.stack(
        [model["preprocess"](Image.open(tmp_path / "photos" / name)) for name in names]
    )
    (logits,) = open_session((out / "model.onnx").read_bytes()).run(None, {"input": images.numpy()})
    right = [
        model["CLASSES"][at] == name[0] for at, name in zip(logits.argmax(1), names, strict=True)
    ]
    assert np.mean(right) == pytest.approx(Results(run).pick().result.test["accuracy"]) != 1
