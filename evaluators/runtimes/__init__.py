"""The runtimes that a network can be deployed on. To add one, write its file and list it here.

Importing this package loads no numerical library, so that a command can check its options quickly.
A runtime therefore imports its libraries inside its methods.
"""

from typing import TYPE_CHECKING

from evaluators.runtimes.base import ConversionError, Runtime
from evaluators.runtimes.litert import LiteRT
from evaluators.runtimes.onnx_runtime import OnnxRuntime
from evaluators.runtimes.openvino import OpenVino
from evaluators.runtimes.pytorch import TorchCpu, TorchCuda
from evaluators.runtimes.tflite_micro import TFLiteMicro

if TYPE_CHECKING:
    from evaluators.hardware.target import Target

__all__ = ["FORMATS", "RUNTIMES", "ConversionError", "Runtime", "runtime_of"]

RUNTIMES: dict[str, Runtime] = {
    runtime.name: runtime
    for runtime in (OnnxRuntime(), TorchCpu(), TorchCuda(), LiteRT(), TFLiteMicro(), OpenVino())
}
FORMATS = {runtime.format: runtime for runtime in RUNTIMES.values() if runtime.format}


def runtime_of(target: "Target") -> Runtime:
    return RUNTIMES[target.runtime]
