import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from samples import CLASSES, picture

import nas
from nas.budgets.units import format_count
from nas.runs.results import Results

# Runs where importing this project fails.
STANDALONE = """
import json, os, sys
sys.modules.update(nas=None, search_spaces=None, evaluators=None)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime, torch
from PIL import Image
import model

images = torch.stack([model.preprocess(Image.open(path)) for path in sys.argv[1:]])
network = model.load()
session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
print(json.dumps({
    "classes": model.CLASSES,
    "images": images.tolist(),
    "torch": network(images).tolist(),
    "onnx": session.run(None, {"input": images.numpy()})[0].tolist(),
    "maps": list(network.feature_maps(images)),
    "other": model.load(num_classes=5)(images).shape[1],
    "kept": torch.equal(model.load(num_classes=5).stem.conv.weight, network.stem.conv.weight),
}))
"""


def python(code, folder, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_an_export_stands_alone_and_gives_the_reported_accuracy(run, photos, tmp_path):
    out = run.export(tmp_path / "deep/er")
    names = list(json.loads(Results(run).folder.split_file.read_bytes())["test"])
    result = python(STANDALONE, out, *(photos / name for name in names))
    assert result.returncode == 0, result.stderr
    found, facts = json.loads(result.stdout), json.loads((out / "model.json").read_bytes())
    assert found["classes"] == facts["classes"] == CLASSES
    assert found["maps"] == ["stem", "stage1", "stage2", "stage3", "stage4"]
    assert (found["other"], found["kept"]) == (5, True)
    expected = run.module()(torch.tensor(found["images"])).detach().numpy()
    labels = [CLASSES.index(name.split("/")[0]) for name in names]
    for runtime in ("torch", "onnx"):
        assert np.abs(expected - found[runtime]).max() < 1e-4
        assert np.mean(np.argmax(found[runtime], 1) == labels) == facts["test_accuracy"]
    card = (out / "README.md").read_text("utf-8")
    size = (out / "model.onnx").stat().st_size
    assert f"{format_count(size)}B, in fp32" in card and 0.95 < size / facts["weight_bytes"] <= 1
    assert nas.inspect(out / "network.json")["macs"] == facts["macs"]


def test_an_untrained_export_says_so_and_needs_no_pillow(run, tmp_path):
    run.export(tmp_path, "at-budget")
    facts = json.loads((tmp_path / "model.json").read_bytes())
    assert (facts["trained"], facts["test_accuracy"]) == (False, None)
    code = (
        "import sys; sys.modules['PIL'] = None; import model; model.load(weights=False); print(1)"
    )
    result = python(code + "; model.load()", tmp_path)
    assert result.stdout == "1\n"
    assert "is untrained" in result.stderr


def test_an_export_replaces_nothing(run, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(nas.InputError, match="not empty"):
        run.export(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["mine.txt"]


def test_names_stay_text(tmp_path):
    names = ['"""; raise SystemExit #\\', "<script>x</script>\x1b[2J\n" + " long words" * 20]
    rng = np.random.default_rng(0)
    pairs = [(picture(index % 2, rng), names[index % 2]) for index in range(20)]
    run = nas.train("mobilenet_v2", data=pairs, input="3x16x16", epochs=1, out=tmp_path / "r&d")
    out = run.export(tmp_path / "out")
    result = python("import model, json; print(json.dumps(model.CLASSES))", out)
    assert json.loads(result.stdout) == names
    card = (out / "README.md").read_text(encoding="utf-8")
    assert "<script>" not in card and "\x1b" not in card
    page = Results(run).folder.report_file.read_text(encoding="utf-8")
    assert "r&amp;d" in page and "r&d" not in page
    assert "showSendToCloud: false" in page and "<script src" not in page
