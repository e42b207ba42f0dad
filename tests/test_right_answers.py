"""The right weights, the right verdict and an honest accuracy, whatever has happened to a run."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from samples import macs, residual_network, text_of, val_accuracy, write_folder

import nas
from evaluators.runtimes.onnx_runtime import OnnxRuntime
from nas.cli.main import main
from nas.runs.results import Results


def test_an_export_is_loaded_trained_and_exported_again_with_its_weights(
    trained, stripes, tmp_path
):
    folder, images = trained.export(tmp_path / "model"), torch.rand(2, 3, 20, 24)
    again = nas.export(folder, tmp_path / "again")
    for source in (trained, folder, again):
        assert torch.equal(nas.load(source)(images), trained.module()(images))
        assert nas.load(source).classes == trained.classes
    longer = nas.train(folder, data=stripes, epochs=1, out=tmp_path / "longer", quiet=True)
    assert Results(longer).pick().finished[0].val_score == val_accuracy(trained)


def test_training_a_pick_never_ends_worse_than_the_pick(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("nas.sources.fixed.FixedSource._rate", lambda *_: 1000.0)
    longer = nas.train(trained, epochs=1, out=tmp_path, quiet=True)
    start, ruined = Results(longer).pick().evaluations
    assert ruined.val_score < start.val_score == val_accuracy(longer) == val_accuracy(trained)
    torch.testing.assert_close(longer.module().state_dict(), trained.module().state_dict())
    assert "more time would help" not in text_of(longer)


def test_more_classes_do_not_lift_a_runs_budget(photos, tmp_path):
    network = residual_network(8)
    budget = f"{nas.inspect(network)['params'] + 10} params"
    first = nas.train(network, data=photos, budget=budget, epochs=1, out=tmp_path / "a", quiet=True)
    write_folder(tmp_path / "many", [*"abcdefgh"], 8, np.random.default_rng(0))
    with pytest.raises(nas.InputError, match=r"over the budget.*larger --budget"):
        nas.train(first, data=tmp_path / "many", epochs=1, out=tmp_path / "b", quiet=True)


def test_a_new_runtime_version_erases_no_measurement(machine, trained, tmp_path, monkeypatch):
    options = {"budget": macs(trained, 0.6), "out": tmp_path, "quiet": True}
    before = nas.compress(trained, epochs=1, **options).candidates
    monkeypatch.setattr(OnnxRuntime, "version", lambda _: "99.0")
    machine.slowness = 2
    assert nas.compress(trained, epochs=1, **options).candidates.equals(before)
    longer = nas.compress(trained, epochs=2, **options)
    assert longer.summary()["hardware"].endswith("99.0")
    assert list(longer.candidates.latency_ms) == list(2 * before.latency_ms)


def test_a_network_that_proves_over_the_budget_is_in_no_list_of_the_best(machine, photos, tmp_path):
    options = {"budget": "0.3ms", "data": photos, "time": 19, "trials": 3, "quiet": True}
    run = nas.search(out=tmp_path, **options)
    machine.slowness = 0.3 / run.candidates.dropna(subset="val_accuracy").latency_ms.min() * 0.999
    run = nas.verify(run)
    assert [trial.user_attrs["id"] for trial in run.study.best_trials] == [run.best]
    assert len(run.study.trials) > 1


def test_a_model_that_expects_another_range_of_input_is_given_it(trained, stripes, tmp_path):
    """A first layer divides by 255, so the network wants images in [0, 255]."""
    module = trained.module()
    vars(module).pop("loaded_from")
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), module).eval()
    model[0].weight.data, model[0].bias.data = torch.eye(3).view(3, 3, 1, 1) / 255, torch.zeros(3)
    options = {"data": stripes, "input": "3x20x24", "seed": 3, "epochs": 1, "quiet": True}
    run = nas.compress(model, budget=macs(trained, 0.7), out=tmp_path, **options)
    (before,) = run.summary()["sources"].values()
    assert (before["val_accuracy"], before["fine_tuned"]) == (val_accuracy(trained), False)


@pytest.fixture(scope="module")
def memorised(tmp_path_factory):
    """A run that has learned random labels by heart, and those photos saved another way."""
    root, rng = tmp_path_factory.mktemp("random"), np.random.default_rng(0)
    for number in range(120):
        image = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize((24, 20))
        for folder, suffix in (("png", "png"), ("jpg", "jpg")):
            (root / folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            image.save(root / folder / "ab"[number % 2] / f"{number}.{suffix}", quality=95)
    options = {"data": root / "png", "epochs": 40, "out": root / "run", "quiet": True}
    return nas.train(residual_network(16), **options), root


def test_no_command_counts_what_the_starting_weights_have_learned(memorised, tmp_path):
    parent, root = memorised
    learned = list(Results(parent).folder.read_split()["train"])
    module = parent.module()
    answers = [module(module.preprocess(Image.open(root / "png" / n))[None]) for n in learned]
    assert np.mean(["ab"[a.argmax()] == n[0] for a, n in zip(answers, learned, strict=True)]) > 0.9

    export, options = parent.export(tmp_path / "model"), {"data": root / "jpg", "quiet": True}
    options |= {"epochs": 1, "seed": 1}
    child = nas.compress(parent, budget=macs(parent, 0.8), out=tmp_path / "child", **options)
    runs = [
        child,
        nas.train(child, out=tmp_path / "grandchild", **options),
        nas.train(f"{export}/model.py:load", out=tmp_path / "from-code", **options),
        nas.train(module, out=tmp_path / "from-module", **options),
    ]
    for run in runs:
        tested = Results(run).folder.read_split()["test"]
        assert {name.replace(".jpg", ".png") for name in tested}.isdisjoint(learned)
        assert run.summary()["test_interval"][0] < 0.5
    for run in (parent, runs[1]):
        result = run.evaluate(root / "jpg")
        assert result["interval"][0] < 0.5 and result["seen_before"] >= len(learned)


DAMAGES = {
    "weights": ("weights/*.safetensors", "export {run} --out exported"),
    "record": ("record.sqlite", "show {run}"),
    "settings": ("settings.json", "show {run}"),
    "split": ("split.json", "train {run} --epochs 1"),
    "provenance": ("provenance.bin", "evaluate {run} --data {data}"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_named(damage, trained, stripes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run, (pattern, command) = shutil.copytree(trained.path, tmp_path / "run"), DAMAGES[damage]
    (file,) = run.glob(pattern)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert main(command.format(run=run, data=stripes).split()) == 2
    assert file.name in capsys.readouterr().err
    if damage == "record":
        with pytest.raises(nas.InputError, match=file.name):
            nas.train(trained.network(), data=stripes, epochs=13, seed=3, out=run, quiet=True)


def test_a_users_files_are_never_replaced(trained, tmp_path):
    (page := tmp_path / "index.html").write_text("<title>mine</title>")
    with pytest.raises(nas.InputError, match="is not a dashboard"):
        nas.write_dashboard(trained, page)
    assert page.read_text() == "<title>mine</title>"
    nas.write_dashboard(trained, nas.write_dashboard(trained, tmp_path / "ours.html"))

    options = {"space": "plain", "budget": "1M-MACs", "input": "3x16x16", "classes": 2}
    options |= {"evaluator": lambda network, choices: 0.5, "out": tmp_path / "run", "quiet": True}
    nas.explore(trials=2, **options)
    narrowed = tmp_path / "run/narrowed.toml"
    narrowed.write_text(edited := narrowed.read_text() + "# mine\n")
    nas.explore(trials=3, **options)
    assert narrowed.read_text() == edited and (tmp_path / "run/narrowed-2.toml").exists()


def test_the_data_command_accounts_for_every_file(photos, tmp_path, capsys):
    root = shutil.copytree(photos, tmp_path / "photos")
    (root / "=green/notes.txt").write_text("not an image")
    (root / "=green/broken.png").write_bytes(b"\x89PNG")
    assert main(["data", str(root), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    listed = [*(p for paths in report["splits"].values() for p in paths)]
    listed += [skipped["path"] for skipped in report["skipped"]]
    assert sorted(listed) == sorted(f.relative_to(root).as_posix() for f in root.glob("*/*"))
    assert (report["task"], set(report["classes"].values())) == ("classify", {40})
    assert main(["data", str(root)]) == 0
    assert "broken.png" in capsys.readouterr().out
