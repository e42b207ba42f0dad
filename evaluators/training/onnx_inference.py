"""Running a trained network as its export would. Workers are spared this module's slow imports."""

from collections.abc import Mapping
from time import perf_counter

import torch
from torch import Tensor

from evaluators.data.pixels import Pixels, spread
from evaluators.hardware.quantization import quantized
from evaluators.hardware.random_weights import noise, random_weight_model
from evaluators.hardware.runtime import open_session
from evaluators.hardware.target import FP32
from evaluators.training.inference import balanced_accuracy, judged
from search_spaces.backends.onnx import INPUT, to_onnx
from search_spaces.graph.costs import costs
from search_spaces.graph.network import Network

_ALL_THREADS = torch.get_num_threads()  # testing has them, once the workers have gone
_ONNX_BATCH = 16
_TIMED_MACS = 2_000_000_000  # enough to time by; a whole batch can take seconds
_CALIBRATION_IMAGES = 256


def quantize(network: Network, weights: Mapping[str, Tensor], pixels: Pixels) -> bytes:
    """An int8 ONNX file, calibrated on some of these training images."""
    sample = spread(pixels, _CALIBRATION_IMAGES)
    return quantized(to_onnx(network, weights), (sample / 255).contiguous().numpy())


def predict_onnx(model: bytes, pixels: Pixels) -> Tensor:
    session = open_session(model, torch.get_num_threads())
    feeds = ({INPUT: (batch / 255).contiguous().numpy()} for batch in pixels.split(_ONNX_BATCH))
    return torch.cat([torch.from_numpy(session.run(None, feed)[0]).argmax(1) for feed in feeds])


def onnx_seconds(network: Network) -> float:
    """What `predict_onnx` would take for each test image."""
    session = open_session(random_weight_model(network, FP32), _ALL_THREADS)
    count = min(_ONNX_BATCH, 1 + _TIMED_MACS // (1 + costs(network).macs))
    feed = {INPUT: noise(count, network.input)}
    session.run(None, feed)
    began = perf_counter()
    session.run(None, feed)
    return (perf_counter() - began) / count


def onnx_accuracies(model: bytes, pixels: Pixels, labels: Tensor) -> tuple[float, float]:
    """The plain one, and the balanced."""
    plain, confusion = judged(predict_onnx(model, pixels), labels)
    return plain, balanced_accuracy(confusion)
