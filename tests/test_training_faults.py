"""Faults of devices and of saved state. The GPUs are mocks, and the CPU does the arithmetic."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import save
from samples import small_network
from torch import nn

import nas
from evaluators.hardware import device as devices
from evaluators.model import Model
from evaluators.training import TrainingError, clock, cuda_graphs, placement, recovery, trainer
from evaluators.training.checkpoint import Checkpoint
from evaluators.training.inference import outputs_of
from evaluators.training.learner import Learner
from evaluators.training.speed import Speed
from evaluators.training.trainer import Job, train
from search_spaces.backends.module import NetworkModule
from search_spaces.errors import InputError
from search_spaces.graph import builder

CPU = torch.device("cpu")
measure_speed = Speed.measure  # A fixture replaces this with one that remembers its first result.


@pytest.fixture
def job(dataset):
    return Job(small_network(dataset.task), 640)


def before_each_step(monkeypatch, action):
    step = Learner.step

    def preceded(learner, images, *rest, **options):
        action(images)
        return step(learner, images, *rest, **options)

    monkeypatch.setattr(Learner, "step", preceded)


@pytest.mark.parametrize("kind", [RuntimeError, NotImplementedError, torch.linalg.LinAlgError])
def test_a_backend_error_fails_one_network_and_names_the_cause(job, dataset, monkeypatch, kind):
    monkeypatch.setattr(nn.Conv2d, "forward", Mock(side_effect=kind("no such kernel\nTry gdb.")))
    with pytest.raises(TrainingError, match=r"no such kernel$"):
        train(job, dataset, CPU)
    with pytest.raises(TrainingError, match=r"no such kernel$"):
        outputs_of(NetworkModule(job.network), dataset.val.pixels, CPU)
    with pytest.raises(TrainingError, match=r"cannot train a small test network .*no such kernel"):
        measure_speed(CPU)


@pytest.mark.parametrize("kind", [KeyboardInterrupt, OSError])
def test_an_interrupt_or_a_full_disk_is_not_blamed_on_the_network(job, dataset, kind):
    with pytest.raises(kind):
        train(replace(job, on_progress=Mock(side_effect=kind)), dataset, CPU)


def test_a_device_that_has_broken_is_not_blamed_on_the_next_network(job, dataset, monkeypatch):
    monkeypatch.setattr(recovery, "device_error", lambda _: RuntimeError("illegal memory access"))
    with pytest.raises(InputError, match=r"stopped working \(illegal memory access"):
        train(job, dataset, CPU)


@pytest.mark.parametrize(
    "message",
    ["GET was unable to find an engine to execute this computation", "Invalid buffer size: 9 GB"],
)
def test_training_inference_and_the_speed_probe_halve_their_batch(
    job, dataset, monkeypatch, message
):
    module, forward = NetworkModule(job.network), nn.Conv2d.forward
    expected = outputs_of(module, dataset.train.pixels, CPU)

    def cramped(layer, images):
        if len(images) > 16:
            raise RuntimeError(message)
        return forward(layer, images)

    monkeypatch.setattr(nn.Conv2d, "forward", cramped)
    monkeypatch.setattr(recovery, "gc", Mock())  # Each collection takes a noticeable time.
    assert train(replace(job, images=48), dataset, CPU).images == 48
    torch.testing.assert_close(outputs_of(module, dataset.train.pixels, CPU), expected)
    assert min(measure_speed(CPU)) > 0


@pytest.mark.parametrize("gpu", ["cuda", "mps"])
def test_auto_takes_a_gpu_only_if_a_kernel_runs_on_it(monkeypatch, gpu):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu == "cuda")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: gpu == "mps")
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))
    assert devices.choose_device() == torch.device(gpu)
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError("no kernel image")))
    with pytest.warns(UserWarning, match="so the CPU is used: no kernel image"):
        assert devices.choose_device() == CPU
    with pytest.raises(InputError, match=r"no kernel image.*--device cpu"):
        devices.choose_device(gpu)


@pytest.mark.parametrize(
    ("own_groups", "files"),
    [
        ("0::/", {"memory.max": "5000", "cpu.max": "250000 100000"}),
        (
            "0::/job/step",
            {"job/memory.max": "5000", "job/step/memory.max": "max", "job/step/cpu.max": "30 10"},
        ),
        (
            "4:memory:/docker/a1\n3:cpu,cpuacct:/docker/a1",
            {
                "memory/memory.limit_in_bytes": "5000",
                "cpu/cpu.cfs_quota_us": "250000",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {
                "memory/memory.limit_in_bytes": "9223372036854771712",
                "memory/job/memory.limit_in_bytes": "5000",
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "cpu/job/cpu.cfs_quota_us": "300000",
                "cpu/job/cpu.cfs_period_us": "100000",
            },
        ),
    ],
    ids=["v2 container", "v2 batch job", "v1 container", "v1 batch job"],
)
def test_the_limits_of_control_groups_are_read(tmp_path, monkeypatch, own_groups, files):
    monkeypatch.setattr(devices, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(devices, "_OWN_CGROUPS", tmp_path / "own")
    many_cores = SimpleNamespace(sched_getaffinity=lambda _: range(64), cpu_count=lambda: 64)
    monkeypatch.setattr(devices, "os", many_cores)
    assert devices.usable_cores() == 64
    for name, text in (files | {"own": own_groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (devices.usable_cores(), devices.total_memory(CPU)) == (3, 5000)


def test_apples_gpus_get_plain_layouts_and_no_adaptive_pools(dataset, monkeypatch):
    x = builder.start(dataset.task.input).apply("scale", nas.ops.Normalize())
    x = x.apply("conv", nas.ops.Conv(8, (3, 3))).apply("norm", nas.ops.BatchNorm())
    x = x.apply("uneven", nas.ops.AdaptivePool((7, 5))).apply("late", nas.ops.Conv(8, (3, 3)))
    job = Job(nas.blocks.pooled_classifier(x, 3).finish(), 96)
    expected = train(job, dataset, CPU)
    pool, norm = nn.AdaptiveAvgPool2d.forward, nn.BatchNorm2d.forward

    def divisible_pool(layer, maps):
        assert layer.output_size == 1
        return pool(layer, maps)

    def contiguous_norm(layer, maps):
        assert maps.is_contiguous()
        return norm(layer, maps)

    monkeypatch.setattr(nn.AdaptiveAvgPool2d, "forward", divisible_pool)
    monkeypatch.setattr(nn.BatchNorm2d, "forward", contiguous_norm)
    monkeypatch.setattr(placement, "APPLE_GPU", "cpu")
    monkeypatch.setattr(torch.mps, "empty_cache", Mock())
    trained = train(job, dataset, CPU)
    assert torch.mps.empty_cache.called
    assert trained.weights.keys() == expected.weights.keys()
    for name in ("conv.weight", "late.weight", "norm.weight"):
        torch.testing.assert_close(trained.weights[name], expected.weights[name], atol=1e-3, rtol=0)


def test_a_failed_capture_leaves_a_usable_generator_and_eager_steps(monkeypatch):
    cuda = Mock(stream=lambda _: nullcontext(), device=lambda _: nullcontext())
    cuda.graph.side_effect = RuntimeError("capture invalidated")
    generator = Mock()
    cuda.default_generators = {cuda.current_device(): generator}
    monkeypatch.setattr(cuda_graphs, "torch", SimpleNamespace(cuda=cuda))
    learner = Mock()
    steps = cuda_graphs.stepper(learner, torch.device("cuda"))
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        for _ in range(6):
            steps.step(torch.zeros(1), torch.zeros(1), 1.0)
    assert learner.step.call_count == 6
    generator.graphsafe_set_state.assert_called_once_with(generator.clone_state())


@pytest.fixture
def fake_time(monkeypatch):
    """Time stands still, except that each step takes a second."""
    time = SimpleNamespace(now=0.0, delays=[])
    monkeypatch.setattr(clock, "monotonic", lambda: time.now)

    def take_time(_):
        time.now += 1 + (time.delays.pop() if time.delays else 0)

    before_each_step(monkeypatch, take_time)
    return time


def test_a_slow_first_step_and_validation_are_not_training_time(
    job, dataset, fake_time, monkeypatch
):
    def slow_validation(*arguments):
        fake_time.now += 7
        return outputs_of(*arguments)

    monkeypatch.setattr(trainer, "outputs_of", slow_validation)
    fake_time.delays.append(500)
    trained = train(replace(job, seconds=80), dataset, CPU)
    assert (trained.images, trained.training_seconds, trained.seconds) == (640, 20, 527)


def test_a_short_set_up_still_counts_towards_the_deadline(job, dataset, fake_time):
    fake_time.delays.append(3)
    assert train(replace(job, seconds=12), dataset, CPU).seconds == 12


def test_a_checkpoint_of_other_weights_or_another_network_is_refused(job, dataset):
    job, checkpoints = replace(job, images=192), []
    tuning = replace(job, inherited=train(job, dataset, CPU).weights)
    train(replace(tuning, on_plateau_end=checkpoints.append), dataset, CPU)
    for other in (job, replace(job, network=small_network(dataset.task, width=0.5))):
        with pytest.raises(TrainingError, match="checkpoint does not match"):
            train(replace(other, start=checkpoints[0]), dataset, CPU)


@pytest.mark.parametrize(
    "content", [None, b"torn", save({"a": torch.ones(1)}), save({}, {"position": "{"})]
)
def test_a_damaged_checkpoint_is_passed_over_and_damaged_weights_are_named(tmp_path, content):
    damaged, whole = tmp_path / "damaged", tmp_path / "whole"
    whole.write_bytes(Checkpoint({}, 64).to_bytes())
    if content:
        damaged.write_bytes(content)
    assert Checkpoint.first_whole([damaged, whole]).images == 64
    with pytest.raises(InputError, match="damaged is missing or damaged"):
        Model.read(damaged)
