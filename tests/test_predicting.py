"""Using a trained network: predictions, confidences, error analysis and retraining."""

import csv
import io
import json
import shutil
import tracemalloc
from itertools import count, islice

import numpy as np
import pytest
import torch
from photos import photo, write
from PIL import Image
from samples import CLASSES, residual_network, striped
from scipy.optimize import minimize_scalar
from torch.nn import functional as F

import nas
from evaluators.model import Model
from evaluators.prediction.corruptions import corrupted
from evaluators.prediction.temperature import with_temperature
from evaluators.tasks.confidence import calibration_error, fit_temperature
from nas.cli.main import main
from nas.runs.results import Results
from nas.sources.retraining import with_class_names
from search_spaces.backends.module import NetworkModule


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    return trained.export(tmp_path_factory.mktemp("exports") / "model")


def split_of(run):
    return Results(run).folder.read_split()


def logits_of(module, files):
    with torch.no_grad():
        return module(torch.stack([module.preprocess(Image.open(file)) for file in files]))


def scores_of(rows):
    return torch.tensor([list(row["scores"].values()) for row in rows])


def printed_json(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_run_its_module_and_its_export_predict_alike(trained, exported, stripes):
    rows = trained.predict(stripes)
    files = [row["path"] for row in rows]
    assert files == sorted(map(str, stripes.glob("*/*")))
    expected = logits_of(trained.module(), files).softmax(1)
    for given in (rows, nas.predict(exported, files)):
        assert torch.allclose(scores_of(given), expected, atol=1e-4)
        assert [row["label"] for row in given] == [CLASSES[at] for at in expected.argmax(1)]
    assert torch.allclose(logits_of(nas.load(exported), files).softmax(1), expected, atol=1e-4)


def test_every_form_of_an_image_gives_the_same_answer(exported, stripes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(exported, "resnet18")  # The folder is meant, and not the reference network.
    file, predictor = next(stripes.glob("*/0.png")), nas.Predictor("resnet18")
    array = np.array(Image.open(file))
    tensor = torch.tensor(array).permute(2, 0, 1) / 255
    forms = [file, str(file), file.read_bytes(), Image.open(file), array, array / 255, tensor]
    rows = [row for form in forms for row in predictor.predict(form)]
    rows += predictor.predict(iter(forms)) + predictor.predict(np.stack([array] * 3))
    assert len(rows) == 2 * len(forms) + 3
    assert torch.allclose(scores_of(rows), scores_of(rows[:1]), atol=1e-5)
    for wrong in (None, [None], tensor - 0.5, "absent.png"):
        with pytest.raises(nas.InputError):
            predictor.predict(wrong)


def test_an_endless_camera_is_streamed_in_bounded_memory(exported):
    frame, taken = np.zeros((100, 100, 3), np.uint8), count()

    def camera():
        while True:
            frame[:] = 255 * (next(taken) % 2)  # It reuses its buffer, as cameras do.
            yield frame

    stream = nas.Predictor(exported).stream(camera())
    dark, bright, *others = scores_of(islice(stream, 4))
    assert not dark.allclose(bright) and dark.allclose(others[0]) and next(taken) < 100
    tracemalloc.start()
    assert sum(1 for _ in islice(stream, 600)) == 600
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * frame.nbytes


def test_the_command_accounts_for_unreadable_files(exported, stripes, tmp_path, capsys):
    folder = shutil.copytree(stripes / CLASSES[1], tmp_path / "new")
    for name in ("broken.jpg", "camera.cr2", "notes.txt"):
        (folder / name).write_text("not an image")
    result = printed_json(capsys, "predict", exported, folder, "--out", tmp_path / "out")
    assert [file["path"] for file in result["skipped"]] == [
        str(folder / name) for name in ("broken.jpg", "camera.cr2")
    ]
    assert main(["predict", str(exported), str(folder), "--csv"]) == 0
    text = capsys.readouterr().out
    assert text == (tmp_path / "out/predictions.csv").read_text("utf-8")
    table = list(csv.DictReader(io.StringIO(text)))
    assert len(table) == 40
    for cells, row in zip(table, result["predictions"], strict=True):
        assert (cells["path"], cells["label"]) == (row["path"], row["label"])
        assert float(cells[f"scores.{row['label']}"]) == row["confidence"]

    threshold = sorted(row["confidence"] for row in result["predictions"])[10]
    assert main(["predict", str(exported), str(folder), "--threshold", repr(threshold)]) == 0
    assert capsys.readouterr().out.count("(unsure)") == 10
    for wrong in (
        [exported, folder, "--out", tmp_path / "out"],
        [exported, folder, "--threshold", "90"],
        [exported, folder / "broken.jpg"],
        [exported, folder, "absent.jpg"],
        [folder, folder],
    ):
        assert main(["predict", *map(str, wrong)]) == 2
        assert not capsys.readouterr().out


def test_photos_of_another_subject_are_flagged(trained, exported, stripes):
    others = [photo(seed) for seed in range(20)]
    usual = [stripes / name for name in split_of(trained)["test"]]
    flags = [
        [row["unfamiliar"] for row in nas.predict(model, others + usual, unfamiliar=True)]
        for model in (trained, exported)
    ]
    assert flags[0] == flags[1]
    assert np.mean(flags[0][:20]) > 0.9 and np.mean(flags[0][20:]) < 0.3


@pytest.mark.parametrize("temperature", [0.4, 1.0, 2.5])
def test_the_temperature_that_made_the_labels_is_recovered(temperature):
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(20_000, 5, generator=generator)
    labels = (logits / temperature).softmax(1).multinomial(1, generator=generator)[:, 0]
    assert fit_temperature(logits, labels) == pytest.approx(temperature, rel=0.04)
    confidences, answers = (logits / temperature).softmax(1).max(1)
    assert calibration_error(confidences, answers == labels) < 0.015
    assert calibration_error(confidences / 2, answers == labels) > 0.2


def test_a_network_without_mistakes_does_not_become_certain():
    labels = torch.arange(20) % 2
    logits = 3.0 * F.one_hot(labels)
    assert 0.95 < (logits / fit_temperature(logits, labels)).softmax(1).max() < 0.99


def test_stored_weights_are_calibrated_on_validation(trained, stripes):
    names = list(split_of(trained)["val"])
    logits = logits_of(trained.module(), [stripes / name for name in names])
    labels = torch.tensor([CLASSES.index(name.split("/")[0]) for name in names])
    best = minimize_scalar(
        lambda scale: float(F.cross_entropy(scale * logits, labels, label_smoothing=1 / 20)),
        bounds=(0.1, 10),
    )
    assert best.x == pytest.approx(1, abs=0.05)
    assert abs(Results(trained).pick().result.temperature - 1) > 0.1


@pytest.mark.parametrize("name", ["resnet20", "squeezenet1_1"])
def test_a_temperature_divides_the_logits(name):
    torch.manual_seed(0)
    network = nas.load(name, input="3x48x48", classes=4).network
    model, images = Model(network, NetworkModule(network).state_dict()), torch.rand(2, 3, 48, 48)
    cooled = Model(network, with_temperature(model, 0.5))
    assert model.module()(images).any()
    assert torch.allclose(cooled.module()(images), 2 * model.module()(images), atol=1e-6)


def test_evaluating_agrees_with_predicting_and_the_card(
    trained, exported, stripes, tmp_path, capsys
):
    # The network can only guess at these, which gives many mistakes.
    root = write(tmp_path / "new", {f"{CLASSES[n % 3]}/{n}.png": photo(n) for n in range(60)})
    rows = {row["path"].removeprefix(f"{root}/"): row for row in nas.predict(exported, root)}
    is_right = {path: path.startswith(row["label"]) for path, row in rows.items()}
    result = printed_json(capsys, "evaluate", exported, "--data", root)
    assert result | {"id": trained.best} == json.loads(json.dumps(trained.evaluate(root)))
    assert result["accuracy"] == np.mean(list(is_right.values())) < 1
    assert {each["path"]: each["predicted"] for each in result["mistakes"]} == {
        path: rows[path]["label"] for path in rows if not is_right[path]
    }
    for name in {row["label"] for row in rows.values()}:
        answered = [path for path in rows if rows[path]["label"] == name]
        assert result["precision"][name] == np.mean([is_right[path] for path in answered])
        assert sum(row.get(name, 0) for row in result["confusion"].values()) == len(answered)
    for line in result["thresholds"]:
        kept = [is_right[path] for path in rows if rows[path]["confidence"] >= line["threshold"]]
        assert line["coverage"] == len(kept) / 60
        assert line["accuracy"] == (np.mean(kept) if kept else None)

    own, facts = trained.evaluate(), json.loads((exported / "model.json").read_bytes())
    for key in ("thresholds", "robustness"):
        assert facts["reliability"][key] == own[key] == nas.evaluate(exported, stripes)[key]
    assert own["robustness"]["unchanged"] == facts["test_accuracy"]
    card = (exported / "README.md").read_text("utf-8")
    assert f"| Dim light | {own['robustness']['dim light']:.1%} |" in card
    assert f"| 0 | 100.0% | {facts['test_accuracy']:.1%} |" in card


@pytest.mark.parametrize("channels", [1, 3])
def test_corruptions_do_what_they_are_called(channels):
    pixels = torch.tensor(np.array(photo(0, (64, 48)))).permute(2, 0, 1)[None, :channels]
    assert corrupted(pixels, "unchanged").equal(pixels)
    assert (corrupted(pixels, "dim light") - 0.4 * pixels).abs().max() <= 0.5
    assert corrupted(pixels, "blur").float().diff().std() < pixels.float().diff().std()
    assert 1 < (corrupted(pixels, "compression").float() - pixels).abs().mean() < 10


def test_wrong_labels_lead_the_suspects(stripes, tmp_path, monkeypatch):
    root, moved = shutil.copytree(stripes, tmp_path / "photos"), set()
    for label, name in enumerate(CLASSES):
        moved.add(path := f"{CLASSES[label - 1]}/moved.png")
        (root / name / "0.png").rename(root / path)
    run = nas.train(residual_network(), data=root, label="folder", epochs=10, out=tmp_path / "run")
    moved -= set(split_of(run)["test"])
    assert len(moved) > 1 and "suspects" not in run.evaluate(brief=True)
    for part_size in (5000, 60):
        monkeypatch.setattr("nas.reports.evaluation._MAX_COMPARED", part_size)
        assert {each["path"] for each in run.evaluate()["suspects"][: len(moved)]} == moved

    shutil.rmtree(root)
    out = run.export(tmp_path / "model")
    assert "were not measured" in (out / "README.md").read_text("utf-8")
    for model in (run, out):
        with pytest.raises(nas.InputError, match="--data"):
            nas.predict(model, photo(0), unfamiliar=True)


def test_sheets_show_the_classes_the_copies_and_the_conflicts(tmp_path):
    colours = {"blue": (0, 0, 200), "red": (200, 0, 0)}
    for label, (name, colour) in enumerate(colours.items()):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(12):
            image = Image.blend(photo(20 * label + number), Image.new("RGB", (64, 64), colour), 0.5)
            image.save(tmp_path / f"photos/{name}/{number}.png")
    shutil.copy(tmp_path / "photos/blue/0.png", tmp_path / "photos/red/copy.png")
    report = nas.data(tmp_path / "photos", sheets=tmp_path / "sheets")
    assert report["conflicts"] == [["blue/0.png", "red/copy.png"]]
    sheets = {file.stem: np.array(Image.open(file), float) for file in tmp_path.glob("sheets/*")}
    assert set(sheets) == {"class-0-blue", "class-1-red", "copies", "conflicts"}
    assert sheets["class-0-blue"][:128].mean((0, 1)).argmax() == 2
    assert sheets["class-1-red"][:128].mean((0, 1)).argmax() == 0
    expected = np.array(Image.open(tmp_path / "photos/blue/0.png").resize((128, 128)))
    assert np.abs(sheets["conflicts"][:128, :128] - expected).mean() < 6
    assert main(["data", str(tmp_path / "photos"), "--sheets", str(tmp_path / "sheets")]) == 2


def test_old_classes_keep_their_logits_in_any_order(trained):
    model, images = Results(trained).model(Results(trained).pick()), torch.rand(4, 3, 20, 25)
    grown = with_class_names(model, ["a", "b", "c"], ["c", "new", "a", "b"])
    before, after = model.module()(images), grown.module()(images)
    assert torch.allclose(after[:, [2, 3, 0]], before, atol=1e-5)
    assert (after.argmax(1) != 1).all()


def test_retraining_keeps_the_test_images_and_compares(trained, stripes, tmp_path, capsys):
    root, rng = shutil.copytree(stripes, tmp_path / "more"), np.random.default_rng(2)
    (root / "added").mkdir()
    for number in range(30):
        photo(number, (25, 20)).save(root / f"added/{number}.png")
        striped(number % 3, rng).save(root / CLASSES[number % 3] / f"new{number}.png")
    arguments = ["train", trained.path, "--data", root, "--epochs", 10, "--out", tmp_path / "run"]
    summary = printed_json(capsys, *arguments)
    old, new = split_of(trained), split_of(tmp_path / "run")
    assert set(old["test"]) < set(new["test"]) and set(old["train"]) < set(new["train"])
    parts = {each["part"]: each for each in summary["comparison"]["parts"]}
    known = [name for name in new["test"] if not name.startswith("added")]
    for key, run in (("before", trained), ("after", tmp_path / "run")):
        rows = nas.predict(run, [root / name for name in known])
        is_right = [name.startswith(row["label"]) for name, row in zip(known, rows, strict=True)]
        assert parts["old classes"][key] == np.mean(is_right) > 0.8
    assert parts["new classes"]["before"] == 0 and parts["new classes"]["after"] > 0.7
    assert main(["show", str(tmp_path / "run")]) == 0
    assert "new classes" in capsys.readouterr().out
