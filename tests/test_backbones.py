"""Starting from pretrained backbones. timm's tiny test models stand in, with random weights."""

from unittest.mock import Mock

import numpy as np
import pytest
import timm
import torch
from samples import CLASSES, lively_module, picture, residual_network, val_accuracy, varied_images
from scipy.special import log_softmax

import nas
from evaluators.model import Model
from evaluators.tasks import CLASSIFY
from evaluators.training import TrainingError, linear_probe
from evaluators.training.batches import Batches
from evaluators.training.frozen_norms import freeze_norms
from evaluators.training.learner import FROM_IMAGENET
from evaluators.training.trainer import Job, train
from nas.execution import executor
from nas.runs.results import Results
from nas.sources.backbones import catalogue, source

CPU = torch.device("cpu")
TINY = "test_efficientnet.r160_in1k"


@pytest.fixture
def downloads(monkeypatch):
    """Lists the models whose weights were asked for."""
    create, asked = timm.create_model, []

    def create_untrained(name, pretrained=False, **_):
        asked.extend([name] * pretrained)
        return create(name)

    monkeypatch.setattr(timm, "create_model", create_untrained)
    monkeypatch.setitem(catalogue.FAMILIES, "mobile", (TINY,))
    monkeypatch.setattr(source, "_MAX_EPOCHS", 2)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda url: None)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    return asked


@pytest.fixture(scope="module")
def large_photos():
    rng = np.random.default_rng(0)
    return [(picture(label % 3, rng, (64, 64)), CLASSES[label % 3]) for label in range(90)]


def start_of(data, tmp_path, **options):
    options = {"budget": "30M-MACs", "out": tmp_path / "run", "quiet": True} | options
    return nas.plan(data=data, **options)["start"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "pretrained backbones beside the mobile space"),
        ({"space": "mobile"}, "pretrained backbones beside the mobile space"),
        ({"input": "3x32x32"}, "from scratch, because pretrained models are made for images of 64"),
        ({"space": "plain"}, "from scratch, because no pretrained model belongs to it"),
        ({"decisions": {"*.se": False}}, "from scratch, because decisions are pinned"),
        ({"evaluator": "proxy"}, "from scratch, because --evaluator is for that"),
        ({"budget": "1M-MACs"}, "from scratch, because no pretrained model fits"),
    ],
    ids=str,
)
def test_a_plan_explains_its_start_and_downloads_nothing(
    options, reason, downloads, large_photos, tmp_path
):
    assert reason in start_of(large_photos, tmp_path, **options)
    assert downloads == []


def test_offline_or_told_not_to_it_asks_for_no_weights(
    downloads, large_photos, tmp_path, monkeypatch
):
    options = {"budget": "30M-MACs", "data": large_photos, "out": tmp_path, "quiet": True}
    assert nas.plan(from_="none", **options)["from"] == []
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "because HF_HUB_OFFLINE is set" in nas.search(time=2, **options).summary()["start"]
    assert downloads == []


def test_a_hub_that_does_not_answer_is_asked_only_once(
    downloads, large_photos, tmp_path, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", Mock(side_effect=ConnectionError))
    run = nas.search(budget="30M-MACs", data=large_photos, time=2, out=tmp_path, quiet=True)
    assert "Hugging Face cannot be reached" in run.summary()["start"] and downloads == []


def test_a_failed_download_leaves_a_search_from_scratch(
    downloads, large_photos, tmp_path, monkeypatch
):
    def refuse(name, pretrained=False, create=timm.create_model, **_):
        if pretrained:
            raise ConnectionError("no route")
        return create(name)

    monkeypatch.setattr(timm, "create_model", refuse)
    run = nas.search(budget="30M-MACs", data=large_photos, time=2, out=tmp_path, quiet=True)
    assert "from scratch, because pretrained weights could not be had" in run.summary()["start"]


def test_backbones_too_large_for_the_classes_leave_the_time_to_the_space(
    downloads, large_photos, tmp_path
):
    two_classes = nas.inspect(f"timm:{TINY}", classes=2)["params"]
    options = {"data": large_photos, "time": 3, "out": tmp_path, "quiet": True}
    run = nas.search(budget=f"{two_classes} params", **options)
    assert {row["source"] for row in run.summary()["candidates"]} <= {"space", ""} and run.best


def test_more_time_brings_a_larger_backbone(downloads, large_photos, tmp_path, monkeypatch):
    monkeypatch.setitem(catalogue.FAMILIES, "auto", (TINY,))
    monkeypatch.setattr(executor.Speed, "measure", lambda _: executor.Speed(500, 500))
    options = {"from_": "auto", "budget": "30M-MACs", "data": large_photos, "quiet": True}
    short = nas.search(time=10, out=tmp_path, **options).candidates
    longer = nas.search(time="2h", out=tmp_path, **options).candidates
    assert longer.macs.max() > 2 * short.macs.max()


def train_only_from_scratch(job, *arguments):
    if job.inherited:
        raise TrainingError("diverged")
    return train(job, *arguments)


@pytest.mark.parametrize("leader", ["backbones", "space"])
def test_the_better_heat_gets_the_rest_of_the_time(
    leader, downloads, large_photos, tmp_path, monkeypatch, capsys
):
    if leader == "space":  # The backbones' features are made useless.
        monkeypatch.setattr(
            linear_probe, "_features", lambda _, pixels, __: torch.zeros(len(pixels), 256)
        )
        monkeypatch.setattr(executor, "train", train_only_from_scratch)
        monkeypatch.setattr("nas.sources.space.planner.MAX_EPOCHS", 8)
        monkeypatch.setattr("nas.sources.space.planner._MAX_TRIALS", 0)
        monkeypatch.setattr("nas.sources.space.planner._MAX_TRIALS_PER_WORKER", 2)
    options = {"budget": "30M-MACs", "data": large_photos, "time": 60, "out": tmp_path}
    run = nas.search(space="mobile", **options)
    assert f"Downloading timm:{TINY} (licence: apache-2.0)" in capsys.readouterr().err
    results = Results(run)
    assert list(results.state.lanes) == ["backbones heat", "space heat", leader]
    assert val_accuracy(run) > 0.9 and run.candidates.macs.max() <= 30e6
    phases = [[e.phase for e in c.evaluations] for c in results.candidates if c.origin.model]
    assert phases[0] == (["inherited", "final"] if leader == "backbones" else ["inherited"])
    assert phases[-1][:2] == ["inherited", "final"]

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # A run goes on as it began.
    assert nas.search(space="mobile", **options).candidates.equals(run.candidates)


def test_frozen_norms_give_the_outputs_and_gradients_of_eval_mode():
    network = residual_network(8)
    plain, folded, images = (
        lively_module(network),
        lively_module(network),
        varied_images(4, network.input),
    )
    freeze_norms(folded.train())
    for module in (plain, folded):
        module(images).square().sum().backward()
    torch.testing.assert_close(folded(images), plain(images), atol=1e-4, rtol=1e-3)
    for ours, theirs in zip(folded.parameters(), plain.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() < 1e-3 * theirs.grad.norm()


def test_fine_tuning_keeps_the_statistics_and_returns_a_plain_network(dataset):
    network = residual_network(8, dataset.task.input)
    start = Model(network, lively_module(network).state_dict()).without_classifier().weights
    trained = train(Job(network, 640, inherited=start, tuning=FROM_IMAGENET), dataset, CPU)
    assert all(torch.equal(trained.weights[key], start[key]) for key in start if "running" in key)
    outputs = Model(network, trained.weights).module()(dataset.val.pixels / 255)
    accuracy = int((outputs.argmax(1) == dataset.val.labels).sum()) / len(outputs)
    assert accuracy == trained.validation.metrics["accuracy"] > 0.85


def test_the_probes_head_minimises_its_penalised_loss():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 3
    features = rng.normal(size=(400, 5)) + np.eye(3, 5)[labels]

    def objective(head):
        logs = log_softmax(features @ head[:, :-1].T + head[:, -1], axis=1)
        smoothed = 0.9 * np.eye(3)[labels] + 0.1 / 3
        return (
            -(smoothed * logs).sum() + linear_probe._WEIGHT_PENALTY / 2 * (head[:, :-1] ** 2).sum()
        )

    weight, bias = linear_probe._fit(
        torch.tensor(features).float(), torch.tensor(labels), 3, CLASSIFY.loss
    )
    head = np.column_stack([weight, bias])
    assert all(
        objective(head + 0.02 * rng.normal(size=(3, 6))) > objective(head) for _ in range(50)
    )


@pytest.mark.parametrize("augment", [(), ("light",)])
def test_only_the_named_augmentations_are_made(augment):
    pixels, labels = torch.randint(20, 150, (8, 3, 40, 40), dtype=torch.uint8), torch.arange(8)
    batches = Batches(pixels, labels, torch.ones(8, dtype=torch.bool), 8, 0, CPU, augment=augment)
    changed, order = batches[9]
    gains = (changed / pixels[order]).flatten(2)
    assert gains.std(2).max() < 0.02 and 0.5 < gains.min() < 1.01 and gains.max() < 1.45
    assert torch.equal(changed, pixels[order]) == (not augment)
