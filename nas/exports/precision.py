"""A pick in the precision that an export asks for, and its accuracies in that precision."""

from typing import Any

import torch

from evaluators.data.dataset import load_dataset
from evaluators.hardware.random_weights import noise
from evaluators.hardware.target import FP32, INT8
from evaluators.training.onnx_inference import onnx_accuracies, quantize
from nas.runs.record import Candidate
from nas.runs.run import Run
from search_spaces.backends.module import NetworkModule
from search_spaces.errors import InputError


def in_precision(
    run: Run, candidate: Candidate, module: NetworkModule, precision: str, data: Any
) -> tuple[bytes | None, dict[str, float | None]]:
    """The int8 file, if that is the precision."""
    result, network = candidate.result, candidate.network
    if result is None:
        pixels = torch.from_numpy(255 * noise(4, network.input))
        return quantize(network, module.state_dict(), pixels) if precision == INT8 else None, {}
    if precision == run.target.precision:
        model = run.int8_model(candidate) if precision == INT8 else None
        names = ("val_accuracy", "test_accuracy", "test_balanced_accuracy", "float_test_accuracy")
        return model, {name: getattr(result, name) for name in names}
    if precision == FP32:
        return None, {"test_accuracy": result.float_test_accuracy}

    source = run.settings["data"] if data is None else data
    if source is None:
        raise InputError(f"quantising needs the images of {run.path}; give them with --data")
    images = load_dataset(
        source, run.settings["split_seed"], network.input, run.folder.read_split()
    )
    if images.digest != run.settings["data_digest"]:
        raise InputError(
            f"quantising needs the images that {run.path} was trained on, and these differ"
        )
    model = quantize(network, module.state_dict(), images.train.pixels)
    test = images.test.from_originals(network.input)
    plain, balanced = onnx_accuracies(model, test, images.test.labels)
    return model, {
        "val_accuracy": onnx_accuracies(model, images.val.pixels, images.val.labels)[0],
        "test_accuracy": plain,
        "test_balanced_accuracy": balanced,
        "float_test_accuracy": result.test_accuracy,
    }
