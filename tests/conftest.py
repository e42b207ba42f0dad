import os

import numpy as np
import pytest
import torch
from samples import CLASSES, write_folder

import nas
from evaluators.data.dataset import load_dataset


def pytest_configure(config):
    if "PYTEST_XDIST_WORKER" in os.environ:  # a core each, for subprocesses too
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Profiles made here are not for the user's searches."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nas.targets.profiling.user_cache_path", lambda *_, **__: folder)
        yield folder


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder of 3 easy classes, 40 colour images each, of slightly different sizes."""
    root = tmp_path_factory.mktemp("data") / "photos"
    write_folder(root, CLASSES, 40, np.random.default_rng(0))
    return root


@pytest.fixture(scope="session")
def dataset(photos):
    return load_dataset(photos)


@pytest.fixture(scope="session")
def run(photos, tmp_path_factory):
    """A finished search. Tests that write to it work on a copy."""
    out = tmp_path_factory.mktemp("runs") / "run"
    return nas.search(budget="300M-MACs", data=photos, time="20s", trials=4, out=out, quiet=True)
