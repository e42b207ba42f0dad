import pytest
import torch
from samples import named_space, random_network, small_network

from evaluators.training import TrainingError, learner, trainer
from evaluators.training.batches import Batches
from evaluators.training.checkpoint import Checkpoint
from evaluators.training.inference import accuracy, trained_module
from evaluators.training.muon import orthogonalize
from evaluators.training.trainer import Job, train
from search_spaces.graph.rewriting import retargeted

CPU = torch.device("cpu")
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(8))
def test_any_network_learns_with_the_same_settings(dataset, seed, device):
    network = retargeted(random_network(4 * seed, 0.6), *dataset.task)
    result = train(Job(network, 1500), dataset, torch.device(device))
    assert result.val_accuracy > 0.9
    plain = trained_module(network, result.weights)
    assert accuracy(plain, dataset.val.pixels, dataset.val.labels, CPU) == result.val_accuracy


def narrowed_reference(name, task):
    space = named_space(f"scale:{name}", task)
    return space.build({"width": 0.125, "depth": 1.0, "resolution": max(task.input)}).network


@pytest.mark.parametrize("name", ["lenet5", "alexnet_2012", "vgg11", "nin", "squeezenet1_1"])
def test_networks_without_batch_norm_learn_too(dataset, name):
    assert train(Job(narrowed_reference(name, dataset.task), 1500), dataset, CPU).val_accuracy > 0.9


@pytest.mark.parametrize("name", ["resnet20", "nin"])
def test_folding_the_classifier_keeps_the_logits(dataset, name):
    network = narrowed_reference(name, dataset.task)
    student = learner.Learner(network, dataset.train.pixels, CPU, 0)
    images = dataset.train.pixels / 255
    for _ in range(5):
        student.step(images, dataset.train.labels, 1.0)
    expected = student.module.eval()(images)
    assert expected.std() > 0.01
    torch.testing.assert_close(trained_module(network, student.weights())(images), expected)


def test_continuing_and_resuming_are_exact(dataset, tmp_path, monkeypatch):
    def through_disk(checkpoint):
        (tmp_path / "c").write_bytes(checkpoint.to_bytes())
        return Checkpoint.read(tmp_path / "c")

    monkeypatch.setattr(trainer, "SNAPSHOT_SECONDS", 0)
    wanted = {"width": 0.25, "*.se": True, "head.dropout": 0.2, "*.auxiliary": True}
    wanted |= {"stage[12].family": "residual", "stage1.residual.type": "fractal"}
    wanted |= {"stochastic_depth": 0.3, "stage3.family": "inception"}
    network = named_space("hybrid", dataset.task).narrowed(wanted).build({}).network
    plateaus, snapshots = [], []
    whole = train(Job(network, 1280, on_snapshot=snapshots.append), dataset, CPU)
    train(Job(network, 640, on_plateau_end=plateaus.append), dataset, CPU)
    assert 0 < plateaus[0].images < snapshots[30].images
    for start in (plateaus[0], snapshots[30]):
        again = train(Job(network, 1280, start=through_disk(start)), dataset, CPU)
        assert again.images == whole.images == 1280
        torch.testing.assert_close(again.weights, whole.weights, atol=0, rtol=0)


def test_a_job_out_of_time_still_decays_and_ends(dataset, monkeypatch):
    ticks, rates, step = iter(range(10**6)), [], learner.Learner.step
    monkeypatch.setattr(trainer, "monotonic", lambda: next(ticks) / 100)
    monkeypatch.setattr(learner.Learner, "step", lambda *a: rates.append(a[-1]) or step(*a))
    result = train(Job(small_network(dataset.task), 10**9, seconds=1), dataset, CPU)
    assert result.images < 2000
    assert rates[-1] < 0.05 * max(rates)


def test_divergence_and_lack_of_memory_are_training_errors(dataset, monkeypatch):
    job = Job(small_network(dataset.task), 640)
    with monkeypatch.context() as patch:
        patch.setattr(learner, "OTHER_RATE", float("inf"))
        with pytest.raises(TrainingError, match="diverged"):
            train(job, dataset, CPU)
    with monkeypatch.context() as patch:
        patch.setattr(learner.Learner, "step", lambda *_: torch.empty(2**58, dtype=torch.uint8))
        with pytest.raises(TrainingError, match="out of memory"):
            train(job, dataset, CPU)
    monkeypatch.setattr(trainer, "total_memory", lambda device: 100_000)
    with pytest.raises(TrainingError, match="out of memory"):
        train(job, dataset, CPU)


def test_two_epochs_show_each_image_both_ways_unless_its_class_is_handed():
    pixels = torch.randint(256, (8, 1, 6, 6), dtype=torch.uint8)
    batches = Batches(pixels, torch.arange(8) % 2, torch.tensor([True, False]), 4, seed=0)
    shown = sorted(image.numpy().tobytes() for step in range(4) for image in batches[step][0])
    views = [*pixels, *pixels[::2].flip(3), *pixels[1::2]]
    assert shown == sorted(image.numpy().tobytes() for image in views)


@pytest.mark.parametrize("shape", [(16, 144), (64, 16)])
def test_orthogonalize_approaches_the_polar_factor(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    u, _, v = torch.linalg.svd(matrix, full_matrices=False)
    in_its_basis = u.T @ orthogonalize(matrix) @ v.T
    torch.testing.assert_close(in_its_basis, in_its_basis.diag().diag(), atol=1e-3, rtol=0)
    assert 0.65 < in_its_basis.diag().min() <= in_its_basis.diag().max() < 1.25
