import os
from functools import cache
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from samples import CLASSES, residual_network, simulated_ms, striped, write_folder

import nas
from evaluators.data.dataset import load_dataset
from evaluators.hardware import energy
from evaluators.hardware.latency import Benchmarker
from evaluators.hardware.measurement import Measurement
from evaluators.hardware.target import Target
from evaluators.training.speed import Speed
from nas.execution import executor
from nas.progress import Progress
from nas.targets import profiling


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=2, help="of the driver, in the fault tests")
    parser.addoption("--slow", action="store_true", help="also the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    """The suite has to stay under ten minutes on two cores, so further cases wait for --slow."""
    if not config.getoption("slow"):
        slow = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_configure(config):
    os.environ["OMP_NUM_THREADS"] = "1"  # so that searches stay in this process unless asked
    os.environ["HF_HUB_OFFLINE"] = "1"  # No test is to download weights.
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Profiles made here are not for the user's searches."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NAS_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def brief_searches():
    """Each would spend seconds on designs, epochs and timings that no test looks at."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nas.sources.space.design._USUAL_SECONDS", 100)
        patch.setattr("nas.sources.space.planner.MAX_EPOCHS", 30)
        patch.setattr("nas.sources.space.supernet.MAX_EPOCHS", 40)
        patch.setattr("nas.sources.pretrained.planner._MAX_EPOCHS", 20)
        patch.setattr(Speed, "measure", cache(Speed.measure))
        yield


@pytest.fixture
def private_home(tmp_path, monkeypatch):
    """A second guard: with this file, Ray asks no cloud where it is running."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(tmp_path))
    with TemporaryDirectory() as short:  # sockets have short paths
        monkeypatch.setenv("RAY_TMPDIR", short)
        yield


@pytest.fixture
def machine(monkeypatch, tmp_path_factory):
    """This machine, with simulated timings that are `slowness` times the profiled ones."""

    class Machine:
        slowness, training = 1.0, False

    def measure(self, networks, *_, **__):
        assert not Machine.training
        return [Measurement(Machine.slowness * simulated_ms(one), 0, 0.005, 0) for one in networks]

    def train(*arguments, train=executor.train):
        Machine.training = True
        result = train(*arguments)
        Machine.training = False
        return result

    monkeypatch.setenv("NAS_CACHE", str(tmp_path_factory.getbasetemp() / "simulated"))
    monkeypatch.setattr(Benchmarker, "measure", measure)
    monkeypatch.setattr(executor, "train", train)
    monkeypatch.setattr(profiling, "_STALE", 1)
    monkeypatch.setattr(energy, "POWERCAP", energy.POWERCAP / "absent")
    profiling.local_profile(Target(), 5, False, Progress(quiet=True))  # This is made only once.
    return Machine


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder of 3 easy classes, 40 colour images each, of slightly different sizes."""
    root = tmp_path_factory.mktemp("data") / "photos"
    write_folder(root, CLASSES, 40, np.random.default_rng(0))
    return root


@pytest.fixture(scope="session")
def stripes(tmp_path_factory):
    """A folder like `photos`, whose classes a network can tell apart only by their patterns."""
    root = tmp_path_factory.mktemp("data") / "stripes"
    write_folder(root, CLASSES, 40, np.random.default_rng(0), striped)
    return root


@pytest.fixture(scope="session")
def trained(stripes, tmp_path_factory):
    """A run of one small residual network."""
    out = tmp_path_factory.mktemp("runs") / "trained"
    return nas.train(residual_network(), data=stripes, epochs=12, seed=3, out=out, quiet=True)


@pytest.fixture(scope="session")
def dataset(photos):
    return load_dataset(photos)


@pytest.fixture(scope="session")
def run(photos, tmp_path_factory):
    """A finished search. Tests that write to it work on a copy."""
    out = tmp_path_factory.mktemp("runs") / "run"
    return nas.search(budget="300M-MACs", data=photos, time="20s", trials=4, out=out, quiet=True)
