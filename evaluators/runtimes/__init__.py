"""The runtimes that a network can be deployed on. To add one, write its file and list it here.

Importing this package loads no numerical library, so that a command can check its options quickly.
A runtime therefore imports its libraries inside its methods.
"""

from typing import TYPE_CHECKING

from evaluators.runtimes.base import ConversionError, Runtime
from evaluators.runtimes.onnx_runtime import OnnxRuntime
from evaluators.runtimes.pytorch import TorchCpu, TorchCuda

if TYPE_CHECKING:
    from evaluators.hardware.target import Target

__all__ = ["RUNTIMES", "ConversionError", "Runtime", "runtime_of"]

RUNTIMES: dict[str, Runtime] = {
    runtime.name: runtime for runtime in (OnnxRuntime(), TorchCpu(), TorchCuda())
}


def runtime_of(target: "Target") -> Runtime:
    return RUNTIMES[target.runtime]
