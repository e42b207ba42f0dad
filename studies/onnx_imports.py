"""Exports timm's CNNs to ONNX with PyTorch, then imports and compresses each file.

The weights are random, so this checks outputs and costs, and says nothing of accuracy.

    python studies/onnx_imports.py [--legacy] [NAME…]
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import timm
import torch

import nas
from evaluators.runtimes.onnx_runtime import open_session

NAMES = (
    *("resnet10t", "mobilenetv3_small_050", "tf_efficientnet_lite0", "convnext_atto"),
    *("regnety_002", "ghostnet_050", "mobilenetv4_conv_small_035", "dla46x_c"),
    *("mixnet_s", "repghostnet_050"),
)
SHAPE, CLASSES, IMAGES = (3, 64, 64), 4, 80
BUDGET_SHARE = 0.6


def random_model(name, images):
    """Its norms are fitted to the images, or the signal would fade and any outputs be equal."""
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=CLASSES).eval()
    for key, value in model.named_parameters():
        if value.ndim == 1:
            value.data.uniform_(*((-0.2, 0.2) if key.endswith("bias") else (0.5, 1)))
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.training, layer.momentum = True, 1.0
    with torch.no_grad():
        model(images)
    return model.eval()


def check(name, folder, is_legacy):
    rng, labels = np.random.default_rng(0), np.arange(IMAGES) % CLASSES
    pixels = rng.integers(0, 128, (IMAGES, *SHAPE[1:], 3)) + rng.integers(0, 128, (IMAGES, 1, 1, 3))
    pixels = pixels.astype(np.uint8)
    images = torch.tensor(pixels).permute(0, 3, 1, 2).contiguous() / 255
    model, file = random_model(name, images[:32]), folder / f"{name}.onnx"
    torch.onnx.export(model, (images[:1],), file, dynamo=not is_legacy, verbose=False)
    began = time.process_time()
    imported = nas.load(file)
    seconds = time.process_time() - began
    with torch.no_grad():
        expected = model(images[:8])
        error = float((imported(images[:8]) - expected).abs().max() / expected.abs().max())

    macs = nas.inspect(file)["macs"]
    budget = int(BUDGET_SHARE * macs)
    options = {"data": (pixels, labels), "epochs": 1, "trials": 1, "quiet": True}
    run = nas.compress(file, budget=f"{budget}-MACs", out=folder / name, **options)
    cut = nas.inspect(run.network())["macs"]
    session = open_session((run.export(folder / f"{name}-export") / "model.onnx").read_bytes())
    (logits,) = session.run(None, {"input": images[:8].numpy()})
    assert error < 1e-3 and cut <= budget and np.isfinite(logits).all(), (name, error, cut)
    print(f"| `{name}` | {error:.0e} | {seconds:.1f} s | {macs:,} | {cut:,} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--legacy", action="store_true", help="use the TorchScript exporter")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Model | Error | Import | MACs | Compressed |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as temporary:
        for model_name in arguments.names:
            check(model_name, Path(temporary), arguments.legacy)
