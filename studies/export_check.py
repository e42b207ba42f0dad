"""An export against its run, on the run's whole test set, where this project cannot be imported.

python studies/export_check.py RUN
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import nas
from evaluators.data.dataset import load_dataset
from nas.runs.results import Results

STANDALONE = """
import os, sys
sys.modules.update(nas=None, search_spaces=None, evaluators=None)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy, onnxruntime, torch
from PIL import Image
import model

files = sorted(os.listdir("test"))
images = torch.stack([model.preprocess(Image.open(f"test/{name}")) for name in files])
network = model.load().requires_grad_(False)
session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
batches = images.split(100)
numpy.savez(
    "logits",
    module=torch.cat([network(batch) for batch in batches]).numpy(),
    onnx=numpy.concatenate([session.run(None, {"input": batch.numpy()})[0] for batch in batches]),
)
"""


@torch.no_grad()
def main(path):
    run = nas.open_run(path)
    test = load_dataset(Results(run).settings.data, earlier=Results(run).folder.read_split()).test
    batches, module = test.exact(run.network().input)[0].split(100), run.module()
    expected = torch.cat([module(batch / 255) for batch in batches]).numpy()
    print(f"reported test accuracy: {Results(run).pick().result.test['accuracy']:.2%}")
    with TemporaryDirectory() as scratch:
        out = run.export(scratch)
        (out / "test").mkdir()
        for index, example in enumerate(test.examples):
            content, image = example.read()
            file = out / "test" / f"{index:08}"
            file.write_bytes(content) if image.format else image.save(file, "png")
        subprocess.run([sys.executable, "-c", STANDALONE], cwd=out, check=True)
        with np.load(out / "logits.npz") as found:
            for name, logits in found.items():
                accuracy = np.mean(logits.argmax(1) == test.labels.numpy())
                print(f"{name}: {accuracy:.2%}, logits within {abs(logits - expected).max():.1e}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
