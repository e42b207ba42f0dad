"""The former names of ONNX Runtime's methods. Use `evaluators.runtimes.runtime_of`."""

from collections.abc import Mapping

from torch import Tensor

from evaluators.data.pixels import Pixels
from evaluators.hardware.target import INT8
from evaluators.runtimes.onnx_runtime import OnnxRuntime
from evaluators.training.inference import balanced_accuracy, judged
from search_spaces.graph.network import Network

onnx_seconds = OnnxRuntime().seconds_per_image


def quantize(network: Network, weights: Mapping[str, Tensor], pixels: Pixels) -> bytes:
    return OnnxRuntime().convert(network, weights, INT8, pixels)


def predict_onnx(model: bytes, pixels: Pixels) -> Tensor:
    return OnnxRuntime().outputs(model, pixels).argmax(1)


def onnx_accuracies(model: bytes, pixels: Pixels, labels: Tensor) -> tuple[float, float]:
    """Returns the plain accuracy and the balanced accuracy."""
    plain, confusion = judged(predict_onnx(model, pixels), labels)
    return plain, balanced_accuracy(confusion)
