"""What earlier releases stored must open whole. `stored/write_format1.py` made these files."""

import json
import shutil
import tarfile
from math import prod
from pathlib import Path

import pytest
import torch

import nas
from nas.cli.main import main

FINISHED = ["scratch", "proxy", "supernet", "int8", "train", "from", "compress", "packed"]
FINISHED += ["fine-tuned", "design", "explore", "explore-proxy"]
INTERRUPTED = ["interrupted", "interrupted-from", "interrupted-train"]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format1")
    with tarfile.open(Path(__file__).parent / "stored/format1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def stored(unpacked, tmp_path, monkeypatch):
    """The current folder is a copy of the stored files."""
    monkeypatch.chdir(shutil.copytree(unpacked, tmp_path / "stored"))


def expected_of(name):
    return json.loads(Path(f"{name}.json").read_text())


def command_of(name):
    """The photos have moved since the runs were made, so a command from a run has to name them."""
    words = expected_of(name)["command"].split()
    moved = [] if {"--data", "--classes"} & {*words} else ["--data", "photos"]
    return [*words, *moved, "--out", name, "--quiet"]


def assert_contains(found, expected, path="summary"):
    """A later release may add keys, but every value of the earlier one must still be there."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(found[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), path
        for index, (item, value) in enumerate(zip(found, expected, strict=True)):
            assert_contains(item, value, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-5), path
    else:
        assert found == expected, path


def logits_of(module, shape):
    return module(torch.linspace(0, 1, prod(shape)).view(1, *shape))[0].tolist()


def contents(folder):
    """SQLite's shared-memory file changes whenever a killed run's record is read."""
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {file: file.read_bytes() for file in files if not file.name.endswith("-shm")}


@pytest.mark.parametrize("name", FINISHED + INTERRUPTED)
def test_a_format_1_run_opens_whole_and_is_left_as_it_was(name, stored):
    before, expected = contents(name), expected_of(name)
    run = nas.open_run(name)
    assert_contains(json.loads(json.dumps(run.summary())), expected["summary"])
    assert main(["show", name]) == 0
    assert nas.write_dashboard(run, "page.html").stat().st_size > 1_000_000
    if expected["logits"]:
        assert_contains(logits_of(run.module(), run.network().input), expected["logits"])
        assert run.evaluate("photos")["images"] > 0
        assert (run.export("exported") / "model.onnx").exists()
    assert contents(name) == before


@pytest.mark.parametrize("name", INTERRUPTED)
def test_an_interrupted_format_1_run_resumes(name, stored):
    expected = expected_of(name)
    assert main(command_of(name)) == 0
    summary = nas.open_run(name).summary()
    assert summary["finished"] and not expected["summary"]["finished"]
    now = {row["id"]: row for row in summary["candidates"]}
    for row in expected["summary"]["candidates"]:
        assert now[row["id"]]["fingerprint"] == row["fingerprint"]
        assert (now[row["id"]]["val_accuracy"] or 0) >= (row["val_accuracy"] or 0)
    assert now[summary["best"]]["test_accuracy"] > 0.6


@pytest.mark.parametrize("name", ["scratch", "supernet", "from", "packed", "design"])
def test_repeating_a_finished_format_1_command_keeps_its_results(name, stored):
    expected = expected_of(name)
    assert main(command_of(name)) == 0
    del expected["summary"]["seconds"]
    assert_contains(json.loads(json.dumps(nas.open_run(name).summary())), expected["summary"])


def test_a_format_1_profile_still_predicts(stored):
    described = nas.inspect("resnet20", target="profile.json")
    assert 0.05 < described["predicted_latency_ms"] < 50


@pytest.mark.parametrize(("export", "run"), [("export", "train"), ("packed-export", "packed")])
def test_a_format_1_export_keeps_its_network_and_weights(export, run, stored):
    network = nas.open_run(run).network()
    assert nas.inspect(export)["fingerprint"] == network.fingerprint
    module = nas.load(f"{export}/model.py:load", input=network.input)
    assert_contains(logits_of(module, network.input), expected_of(run)["logits"])
