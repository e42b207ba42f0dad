"""OpenVINO on the CPU. No other module imports the library, so its telemetry is always off."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Mapping
from functools import cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from zipfile import ZipFile, ZipInfo

from evaluators.runtimes.base import FP32, INT8, ConversionError, Runtime
from evaluators.runtimes.onnx_runtime import OnnxRuntime
from evaluators.runtimes.onnx_sizes import Overheads, onnx_costs
from search_spaces.graph.costs import Costs
from search_spaces.graph.network import Network

if TYPE_CHECKING:
    from torch import Tensor

    from evaluators.data.pixels import Pixels
    from evaluators.runtimes.base import Array

_GRAPH, _WEIGHTS = "model.xml", "model.bin"
# These were chosen by hand, to allow for rounding that differs from ONNX Runtime's.
_CHECKED_IMAGES, _ERROR_FACTOR, _ERROR_SHARE = 16, 2, 0.03
# These were measured on written files, and rounded up.
_OVERHEADS = {
    FP32: Overheads(file=1000, layer=4400, window=200, step=200, constant=1050, result=1650),
    INT8: Overheads(file=2000, layer=14800, window=400, step=800, constant=700, result=4100),
}


class OpenVino(Runtime):
    """It converts the ONNX file. A run keeps the resulting graph and weights in one zip file."""

    name = "openvino"
    precisions = (FP32, INT8)
    suffix = ".zip"
    format = "openvino"
    package = "openvino"

    def version(self) -> str:
        return self.installed_version(self.package)

    def costs(self, network: Network, precision: str) -> Costs:
        return onnx_costs(network, precision, _OVERHEADS[precision])

    def check(self, network: Network, precision: str) -> None:
        OnnxRuntime().check(network, precision)

    def serialize(
        self, network: Network, weights: Mapping[str, Tensor], precision: str, calibration: Pixels
    ) -> bytes:
        onnx_file = OnnxRuntime().serialize(network, weights, precision, calibration)
        file = _zipped(_core().read_model(onnx_file))
        if precision == INT8 and len(calibration) > 1:  # A file that is only timed has one image.
            in_float = OnnxRuntime().serialize(network, weights, FP32, calibration)
            self._check_int8(file, onnx_file, in_float, calibration[:_CHECKED_IMAGES])
        return file

    def _check_int8(self, file: bytes, onnx_file: bytes, in_float: bytes, pixels: Pixels) -> None:
        """OpenVINO rewrites an int8 graph as it loads it, and gets some wrong without an error."""
        expected = OnnxRuntime().outputs(in_float, pixels)
        usual_error = (OnnxRuntime().outputs(onnx_file, pixels) - expected).norm()
        error = (self.outputs(file, pixels) - expected).norm()
        if error > _ERROR_FACTOR * usual_error + _ERROR_SHARE * expected.norm():
            raise ConversionError(
                "openvino gives wrong results for this network in int8; use fp32 or another runtime"
            )

    def with_metadata(self, file: bytes, metadata: str) -> bytes:
        model = _unzipped(file)
        model.set_rt_info(metadata, "nas")
        return _zipped(model)

    def export_files(self, file: bytes, network: Network, precision: str) -> dict[str, bytes]:
        with ZipFile(BytesIO(file)) as archive:
            return {name: archive.read(name) for name in (_GRAPH, _WEIGHTS)}

    def load(self, file: bytes, threads: int) -> Callable[[Array], Array]:
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",  # It would use 16 bits where the processor can.
            "PERFORMANCE_HINT": "LATENCY",
            "ENABLE_CPU_PINNING": False,  # Other processes may be running networks too.
        }
        request = _core().compile_model(_unzipped(file), "CPU", settings).create_infer_request()
        return lambda images: request.infer([images])[0]


def openvino() -> Any:
    """Imports OpenVINO, which would otherwise send a usage event as it is imported."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    return importlib.import_module("openvino")


@cache
def _core() -> Any:
    return openvino().Core()


def _zipped(model: Any) -> bytes:
    content = BytesIO()
    with TemporaryDirectory() as folder, ZipFile(content, "w") as archive:
        openvino().save_model(model, Path(folder, _GRAPH), compress_to_fp16=False)
        for name in (_GRAPH, _WEIGHTS):
            archive.writestr(ZipInfo(name), Path(folder, name).read_bytes())
    return content.getvalue()


def _unzipped(file: bytes) -> Any:
    with ZipFile(BytesIO(file)) as archive:
        return _core().read_model(archive.read(_GRAPH), archive.read(_WEIGHTS))
