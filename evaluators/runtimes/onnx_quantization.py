"""ONNX models in int8, through ONNX Runtime's quantiser."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx
from numpy.typing import NDArray

from evaluators.runtimes.onnx_runtime import onnxruntime
from search_spaces.backends.onnx import INPUT

_BATCH = 16


def quantized(model: onnx.ModelProto, images: NDArray[np.float32]) -> bytes:
    """Quantises statically, in QDQ form, with each activation's range taken from `images`.

    Weights get 7 bits and a scale per channel: with 8, x86 processors without VNNI overflow.
    """
    tools = onnxruntime("quantization")
    feeds = ({INPUT: images[first : first + _BATCH]} for first in range(0, len(images), _BATCH))
    with TemporaryDirectory() as folder, _quiet():
        plain, folded, result = (
            Path(folder, f"{name}.onnx") for name in ("fp32", "folded", "int8")
        )
        onnx.save(model, plain)
        tools.quant_pre_process(plain, folded, skip_symbolic_shape=True)  # This folds batch norms.
        tools.quantize_static(
            folded,
            result,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            quant_format=tools.QuantFormat.QDQ,
            activation_type=tools.QuantType.QUInt8,
            weight_type=tools.QuantType.QInt8,
            per_channel=True,
            reduce_range=True,
            calibration_providers=["CPUExecutionProvider"],
        )
        int8_model = onnx.load(result)
    _drop_unused_opsets(int8_model)
    return bytes(int8_model.SerializeToString())


def _drop_unused_opsets(model: onnx.ModelProto) -> None:
    """The quantiser declares every domain that it knows, and older runtimes refuse some."""
    domains = {node.domain for node in model.graph.node}
    for opset in list(model.opset_import):
        if opset.domain not in domains:
            model.opset_import.remove(opset)


@contextmanager
def _quiet() -> Iterator[None]:
    """The quantiser logs to the root logger, which would also give that logger a handler."""
    root, silent = logging.getLogger(), logging.NullHandler()
    root.addHandler(silent)
    try:
        yield
    finally:
        root.removeHandler(silent)
