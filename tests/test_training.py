from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from samples import named_space, random_network, small_network
from scoring import accuracy
from torch.utils._python_dispatch import TorchDispatchMode

import nas
from evaluators.data.pixels import Mapped
from evaluators.model import Model
from evaluators.training import TrainingError, clock, cuda_graphs, learner, trainer
from evaluators.training.batches import Batches
from evaluators.training.checkpoint import Checkpoint
from evaluators.training.distillation import Distillation
from evaluators.training.inference import trained_module
from evaluators.training.muon import orthogonalize
from evaluators.training.precision import Precision
from evaluators.training.speed import Speed
from evaluators.training.trainer import Job, train
from nas.execution.inputs import DistillationConfig
from nas.execution.throughput import Throughput
from search_spaces.backends.module import NetworkModule
from search_spaces.graph import builder
from search_spaces.graph.rewriting import retargeted

CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(8))
def test_any_network_learns_with_the_same_settings(dataset, seed, device):
    network = retargeted(random_network(4 * seed, 0.6), *dataset.task)
    result = train(Job(network, 1500), dataset, device := torch.device(device))
    assert result.validation.metrics["accuracy"] > 0.9
    plain = trained_module(network, result.weights)
    assert (
        accuracy(plain, dataset.val.pixels, dataset.val.labels, device)
        == result.validation.metrics["accuracy"]
    )


def narrowed_reference(name, task):
    space = named_space(f"scale:{name}", task)
    return space.build({"width": 0.125, "depth": 1.0, "resolution": max(task.input)}).network


@pytest.mark.parametrize("name", ["lenet5", "alexnet_2012", "nin", "squeezenet1_1"])
def test_networks_without_batch_norm_learn_too(dataset, name):
    assert (
        train(Job(narrowed_reference(name, dataset.task), 1500), dataset, CPU).validation.metrics[
            "accuracy"
        ]
        > 0.9
    )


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
    monkeypatch.setattr(clock, "monotonic", lambda: next(ticks) / 100)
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
    batches = Batches(pixels, torch.arange(8) % 2, torch.tensor([True, False]), 4, 0, CPU)
    shown = sorted(image.numpy().tobytes() for step in range(4) for image in batches[step][0])
    views = [*pixels, *pixels[::2].flip(3), *pixels[1::2]]
    assert shown == sorted(image.numpy().tobytes() for image in views)


@pytest.mark.parametrize("device", DEVICES)
def test_mapped_and_unlabelled_images_give_the_batches_that_one_tensor_does(device):
    store = torch.randint(256, (24, 16, 16, 3), dtype=torch.uint8)
    pixels, mapped = store.permute(0, 3, 1, 2), Mapped(store.numpy(), np.arange(16), (16, 16))
    rest = torch.arange(24) % 2, torch.tensor([True, False]), 8, 0
    parted = Batches(mapped, *rest, torch.device(device), unlabelled=pixels[16:])
    parted._upload_epoch = 1  # This is what a GPU would get.
    for step in (0, 1, 7):
        expected = Batches(pixels, *rest, CPU)[step]
        torch.testing.assert_close(parted[step], expected, check_device=False)


@needs_gpu
def test_a_gpu_resumes_under_a_teacher_and_trains_a_supernet(dataset, monkeypatch):
    monkeypatch.setattr(trainer, "SNAPSHOT_SECONDS", 0)
    device, snapshots = torch.device("cuda"), []
    large, small = small_network(dataset.task, width=0.5), small_network(dataset.task)
    first = train(Job(large, 1500), dataset, device)
    job = Job(small, 1500, distillation=Distillation(Model(large, first.weights)))
    train(replace(job, on_snapshot=snapshots.append), dataset, device)
    assert (
        train(replace(job, start=snapshots[20]), dataset, device).validation.metrics["accuracy"]
        > 0.9
    )
    assert (
        train(Job(large, 1500, subnets=[small]), dataset, device).validation.metrics["accuracy"]
        > 0.9
    )


def test_the_time_to_test_is_the_cpus_even_if_training_is_far_quicker(dataset):
    runtime, network = SimpleNamespace(seconds_per_image=lambda _: 1.0), small_network(dataset.task)
    inputs = SimpleNamespace(
        data=dataset, teaching=DistillationConfig(), deployment=SimpleNamespace(runtime=runtime)
    )
    throughput = Throughput(Speed(1e-4, 1e-4), inputs)
    closing = throughput.closing(network, [throughput.per_image(network)])
    assert len(dataset.test) < closing < 2 * len(dataset.test)


@pytest.mark.parametrize("shape", [(16, 144), (64, 16)])
def test_orthogonalize_approaches_the_polar_factor(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    u, _, v = torch.linalg.svd(matrix, full_matrices=False)
    in_its_basis = u.T @ orthogonalize(matrix) @ v.T
    torch.testing.assert_close(in_its_basis, in_its_basis.diag().diag(), atol=1e-3, rtol=0)
    assert 0.65 < in_its_basis.diag().min() <= in_its_basis.diag().max() < 1.25


def test_a_thin_strided_pointwise_layer_trains_without_corrupting_memory():
    x = builder.start((4, 16, 16)).apply("thin", nas.ops.Conv(8, stride=(2, 2)))
    module, images = (
        NetworkModule(nas.blocks.pooled_classifier(x, 2).finish()),
        torch.rand(128, 4, 16, 16),
    )
    (expected,) = torch.autograd.grad(module(images).sum(), module.thin.weight)
    for _ in range(30):
        logits = module.channels_last()(images.contiguous(memory_format=torch.channels_last))
        torch.testing.assert_close(
            torch.autograd.grad(logits.sum(), module.thin.weight)[0], expected
        )


def test_out_of_memory_goes_on_from_the_snapshot_with_half_the_batch(dataset, monkeypatch):
    sizes, step = [], learner.Learner.step

    def cramped(self, images, *rest):
        sizes.append(len(images))
        if len(sizes) == 21:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return step(self, images, *rest)

    monkeypatch.setattr(trainer, "SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr(learner.Learner, "step", cramped)
    result = train(Job(small_network(dataset.task), 1280), dataset, CPU)
    assert sizes == [32] * 21 + [16] * 40
    assert result.validation.metrics["accuracy"] > 0.9


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_gives_the_same_gradients_roughly(dataset, dtype):
    def gradients(precision):
        student = learner.Learner(small_network(dataset.task), dataset.train.pixels, CPU, 0)
        student.precision = precision
        student.backward(dataset.train.pixels[::3] / 255, dataset.train.labels[::3])
        precision.unscale(student.parts.parameters())
        return torch.cat([weight.grad.flatten() for weight in student.parts.parameters()])

    mixed, exact = gradients(Precision("cpu", dtype)), gradients(Precision.of(CPU))
    assert 0 < (mixed - exact).norm() < 0.2 * exact.norm()


class Waits(TorchDispatchMode):
    """Notes the operations that would wait for a GPU, or could not be captured."""

    def __init__(self):
        super().__init__()
        self.operations = set()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        is_masked = function.__name__.startswith("index") and any(
            index is not None and index.dtype == torch.bool for index in arguments[1]
        )
        if is_masked or function.__name__.startswith(("_local_scalar", "nonzero", "rand")):
            self.operations.add(function.__name__)
        return function(*arguments, **options or {})


@pytest.mark.parametrize("seed", range(8))
def test_a_step_never_waits_for_the_device(dataset, seed):
    network = retargeted(random_network(4 * seed, 0.6), *dataset.task)
    student = learner.Learner(network, dataset.train.pixels, CPU, 0)
    batches = Batches(dataset.train.pixels, dataset.train.labels, dataset.mirrorable, 8, 0, CPU)
    batches[100]
    with Waits() as waits:
        images, labels = batches[101]
        student.step(images / 255, labels, torch.tensor(0.5))
    assert not waits.operations or not student.repeats_itself


@needs_gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_replayed_steps_equal_eager_ones(dataset, compiled):
    device, losses = torch.device("cuda"), []
    images, labels = dataset.train.pixels.to(device) / 255, dataset.train.labels.to(device)
    for make in (cuda_graphs.stepper, lambda student, _: cuda_graphs.Stepper(student)):
        student = learner.Learner(small_network(dataset.task), dataset.train.pixels, device, 0)
        steps = make(student, device)
        steps.expect(1e6 * compiled)
        losses.append([steps.step(images, labels, 1 / (1 + at)).item() for at in range(10)])
        assert getattr(steps, "_captured", True)
    assert losses[0] == pytest.approx(losses[1], rel=0.05)
