"""`compress`, `search --from` and teachers, as whole runs."""

import json
import re
import runpy
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from samples import (
    CLASSES,
    cli,
    macs,
    residual_network,
    simulated_ms,
    striped,
    text_of,
    val_accuracy,
    write_folder,
)

import nas
from evaluators.data.dataset import load_dataset
from evaluators.model import Model
from evaluators.runtimes.onnx_runtime import open_session
from evaluators.training import LESSONS
from evaluators.training.distillation import Distillation
from evaluators.training.inference import outputs_of
from evaluators.training.trainer import Job, train
from nas.execution.executor import Executor
from nas.runs.results import Results
from nas.sources.pretrained import shortlist

CPU = torch.device("cpu")
TWO_CLASSES = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 3), np.uint8), np.arange(40) % 2
TINY = "test_efficientnet.r160_in1k"


def assert_export_gives_the_reported_accuracy(run, stripes, out):
    model = runpy.run_path(str(run.export(out) / "model.py"))
    names = list(Results(run).folder.read_split()["test"])
    images = torch.stack([model["preprocess"](Image.open(stripes / name)) for name in names])
    with torch.no_grad():
        logits = model["load"]()(images)
        torch.testing.assert_close(logits, run.module()(images), atol=1e-5, rtol=1e-4)
    (onnx,) = open_session((out / "model.onnx").read_bytes()).run(None, {"input": images.numpy()})
    np.testing.assert_allclose(onnx, logits, atol=1e-3)
    right = [
        model["CLASSES"][at] == name.split("/")[0]
        for at, name in zip(logits.argmax(1), names, strict=True)
    ]
    assert np.mean(right) == pytest.approx(Results(run).pick().result.test["accuracy"])


@pytest.mark.parametrize(
    "options",
    [
        {"method": "layers", "distil": "attention"},
        {"method": "channels", "criterion": "bn-scale", "distil": "hints"},
        {"method": ["channels", "Tucker-2"], "schedule": "gradual", "distil": "logits"},
        {"method": "cp", "distil": "none"},
        {"method": "svd,spatial", "ranks": "energy"},
        {"method": "tucker", "ranks": "vbmf"},
        {"method": "resolution"},
    ],
    ids=str,
)
def test_each_method_meets_the_budget_and_exports(trained, stripes, tmp_path, options):
    run = nas.compress(
        trained, budget=macs(trained, 0.6), epochs=3, out=tmp_path / "run", quiet=True, **options
    )
    assert 0.3 < Results(run).pick().costs.macs / Results(trained).pick().costs.macs <= 0.6
    # A lower resolution blurs the stripes, and three epochs are only nine steps.
    assert val_accuracy(run) > (0.7 if options["method"] == "resolution" else 0.85)
    assert Results(run).folder.read_split() == Results(trained).folder.read_split()
    assert_export_gives_the_reported_accuracy(run, stripes, tmp_path / "model")


def test_the_command_shows_before_and_after(trained, tmp_path):
    result = cli(
        "compress", trained.path, "--budget", macs(trained, 0.5), "--epochs", 1, cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert all(word in result.stdout for word in ("Before", "After", "x0."))
    (out,) = (tmp_path / "runs").iterdir()
    before = nas.open_run(out).summary()["sources"]["trained"]
    assert before["macs"] == Results(trained).pick().costs.macs
    assert before["test_accuracy"] == Results(trained).pick().result.test["accuracy"]


def test_a_size_budget_is_met_by_the_file_that_the_target_loads(trained, tmp_path):
    limit = Results(trained).pick().costs.weight_bytes // 3
    run = nas.compress(trained, budget=f"{limit}B", epochs=1, out=tmp_path / "run", quiet=True)
    assert 0.8 * limit < (run.export(tmp_path / "model") / "model.onnx").stat().st_size <= limit


def test_a_size_budget_is_met_by_a_packed_file_if_asked(trained, stripes, tmp_path):
    whole = Results(trained).pick().costs
    limit = whole.weight_bytes // 12
    options = {"method": "weights,share", "epochs": 4, "quiet": True}
    run = nas.compress(trained, budget=f"{limit}B", out=tmp_path / "run", **options)
    assert_export_gives_the_reported_accuracy(run, stripes, tmp_path / "model")
    size = (tmp_path / "model/model.safetensors").stat().st_size
    assert 0.85 * limit < size == Results(run).pick().costs.weight_bytes <= limit
    assert Results(run).pick().costs[:2] == whole[:2]  # masks save no MACs and no parameters
    assert val_accuracy(run) > 0.85
    again = nas.compress(
        tmp_path / "model",
        budget=macs(trained, 0.7),
        data=stripes,
        epochs=1,
        out=tmp_path / "again",
        quiet=True,
    )
    assert again.summary()["sources"]["model"]["val_accuracy"] == val_accuracy(run)
    assert Results(again).folder.read_split() == Results(trained).folder.read_split()
    assert val_accuracy(nas.train(run, epochs=1, out=tmp_path / "dense", quiet=True)) > 0.85


def test_a_model_of_unknown_history_is_flagged_wherever_its_accuracy_is(trained, stripes, tmp_path):
    options = {"budget": macs(trained, 0.6), "data": stripes, "epochs": 1, "quiet": True}
    module = trained.module()
    module.classifier.bias.data += 0.01  # as if the user had trained it further
    run = nas.compress(module, out=tmp_path / "run", **options)
    assert "is not known which images" in text_of(run)
    assert "is not known which images" in (run.export(tmp_path / "model") / "README.md").read_text()


def test_channels_go_where_packing_alone_falls_short(trained, tmp_path):
    options = {"method": "channels,share", "epochs": 1, "quiet": True}
    run = nas.compress(trained, budget="6KB", out=tmp_path / "run", **options)
    assert Results(run).pick().origin.method == "channels+share"
    assert Results(run).pick().costs.weight_bytes <= 6000


def test_a_latency_budget_is_met_as_measured(machine, trained, tmp_path):
    machine.slowness = 1.3  # Every prediction is now too low.
    limit = 0.7 * 1.3 * simulated_ms(trained.network())
    run = nas.compress(trained, budget=f"{limit:.4f}ms", time=6, trials=1, out=tmp_path, quiet=True)
    assert 0.7 * limit < 1.3 * simulated_ms(run.network()) <= limit
    assert Results(run).pick().measurement.latency_ms == 1.3 * simulated_ms(run.network())


def test_a_found_network_grows_and_never_ends_up_worse(trained, stripes, tmp_path):
    run = nas.search(
        from_=trained,
        budget=macs(trained, 3),
        time="60s",
        trials=5,
        out=tmp_path / "run",
        quiet=True,
    )
    by_method = {one.origin.method: one for one in Results(run).candidates}
    assert {"plain", "wider", "deeper"} <= by_method.keys()
    assert by_method["wider"].costs.macs > 2 * Results(trained).pick().costs.macs
    for method in ("plain", "wider", "deeper"):
        assert by_method[method].finished[0].val_score == val_accuracy(trained)
    assert val_accuracy(run) >= val_accuracy(trained)
    assert len(run.study.trials) == len(Results(run).candidates)


@pytest.fixture
def hub(monkeypatch):
    """timm's tiny test model stands in for a download, with random weights."""
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, *_, **__: create(name))
    monkeypatch.setattr(shortlist, "SHORT_LIST", (TINY,))


def test_a_pretrained_model_is_fine_tuned_cut_and_credited(hub, photos, tmp_path):
    run = nas.search(
        from_="auto",
        method="resolution,layers,channels",
        budget="6M-MACs",
        data=photos,
        time="9s",
        out=tmp_path / "run",
        quiet=True,
    )
    cut, plain, *_ = (candidate.origin.method for candidate in Results(run).candidates)
    assert "channels" in cut and plain == "plain"
    assert all(one.costs.macs <= 6e6 for one in Results(run).candidates)
    assert "The plain timm:test_efficientnet" in text_of(run)
    assert_export_gives_the_reported_accuracy(run, photos, tmp_path / "model")
    card = (tmp_path / "model/README.md").read_text()
    assert "timm/test" in card and "licence&#58; apache-2" in card
    longer = nas.train(run, epochs=1, out=tmp_path / "longer", quiet=True)
    assert Results(run).pick().origin.credit in Results(longer).pick().origin.credit


def test_a_stopped_run_resumes_without_repeating_a_training(trained, tmp_path, monkeypatch):
    options = {"budget": macs(trained, 0.4), "schedule": "gradual", "epochs": 4, "quiet": True}
    unbroken = nas.compress(trained, out=tmp_path / "unbroken", **options)
    prepare, done = Executor.train_base, []

    def stopping(self, title, job, file):
        done.append(file.stem)
        if len(done) == 2:
            raise KeyboardInterrupt
        return prepare(self, title, job, file)

    monkeypatch.setattr(Executor, "train_base", stopping)
    with pytest.raises(KeyboardInterrupt):
        nas.compress(trained, out=tmp_path / "run", **options)
    assert "has not finished" in text_of(nas.open_run(tmp_path / "run"))
    run = nas.compress(trained, out=tmp_path / "run", **options)
    assert done == ["cut1-1", "cut2-1", "cut2-1"]
    torch.testing.assert_close(run.module().state_dict(), unbroken.module().state_dict())
    with pytest.raises(nas.InputError, match="criterion was null"):
        nas.compress(trained, out=run.path, criterion="lasso", **options)
    before = Results(run).pick().finished
    nas.compress(trained, out=run.path, **options | {"epochs": 8})
    assert len(Results(run).pick().finished) == len(before) + 1


@pytest.mark.parametrize("lesson", LESSONS)
def test_a_student_takes_its_teachers_answers_over_the_labels(trained, stripes, lesson):
    dataset = load_dataset(stripes, seed=3)
    weights = trained.module().state_dict()
    for key in ("classifier.weight", "classifier.bias"):
        weights[key] = weights[key].roll(1, 0)
    distillation = Distillation(Model(trained.network(), weights), lesson, dataset.test.pixels)
    student = residual_network(8, (3, 16, 16))
    learned = train(Job(student, 1000, distillation=distillation), dataset, CPU).weights
    answers = outputs_of(
        Model(student, learned).module(), dataset.val.at(student.input), CPU
    ).argmax(1)
    assert (answers == (dataset.val.labels + 1) % 3).float().mean() > 0.85


def test_nothing_that_a_teacher_learned_is_held_out(trained, stripes, tmp_path):
    more = shutil.copytree(stripes, tmp_path / "more")
    write_folder(tmp_path / "new", CLASSES, 25, np.random.default_rng(1), striped)
    for file in (tmp_path / "new").glob("*/*"):
        shutil.copy(file, more / file.parent.name / f"new{file.name}")
    (more / CLASSES[0] / "0.png").unlink()
    shutil.copytree(stripes, tmp_path / "new/old")
    run = nas.train(
        residual_network(8), data=more, teacher=trained, epochs=1, out=tmp_path / "run", quiet=True
    )
    split, learned = (
        Results(run).folder.read_split(),
        {*Results(trained).folder.read_split()["train"].values()},
    )
    assert learned.isdisjoint({*split["val"].values(), *split["test"].values()})
    options = {"teacher": trained, "unlabelled": tmp_path / "new", "quiet": True}
    planned = nas.plan(budget="1M-MACs", out=tmp_path / "search", **options)
    # Of the 75 new ones, a few have stripes so like a held-out image's that they count as copies.
    assert re.search(r"The teacher also labels 7[0-5] other", " ".join(planned["description"]))
    searched = nas.search(budget="1M-MACs", time="6s", out=tmp_path / "search", **options)
    assert Results(searched).folder.read_split() == Results(trained).folder.read_split()
    facts = json.loads((searched.export(tmp_path / "model") / "model.json").read_bytes())
    assert facts["teacher"] == "the run trained"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": "1G-MACs"}, "within the budget already"),
        ({"budget": "1K-MACs"}, "cannot be brought under"),
        ({"budget": "300B", "method": "weights,share"}, "cannot be packed under"),
        ({"method": "weights"}, "not MACs or latency"),
        ({"method": "magic"}, "choose from: auto, resolution"),
        ({"method": "channels", "ranks": "vbmf"}, "needs a --method from svd"),
        ({"method": "svd", "criterion": "taylor"}, "--criterion needs"),
        ({"method": "wider"}, "fills the budget already"),
        ({"teacher": "resnet20"}, "has no trained weights"),
        ({"unlabelled": "nowhere"}, "there is no folder"),
        (
            {"data": TWO_CLASSES, "teacher": "SELF"},
            "cannot teach: it has 3 classes",
        ),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(trained, tmp_path, options, message):
    options = {key: trained if value == "SELF" else value for key, value in options.items()}
    with pytest.raises(nas.InputError, match=message):
        nas.compress(trained, **{"budget": "1M-MACs"} | options, out=tmp_path / "run", quiet=True)
    assert not (tmp_path / "run").exists()


def test_an_option_is_refused_without_the_source_that_it_is_for(trained):
    with pytest.raises(nas.InputError, match="--decision needs --space"):
        nas.search(decisions={"width": 1}, from_=trained, budget="1M-MACs")
    with pytest.raises(nas.InputError, match="--method needs --from"):
        nas.search(method="svd", budget="1M-MACs")
