"""TFLite Micro, for microcontrollers. Its interpreter also runs here, for accuracy alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from evaluators.runtimes.base import FP32, INT8
from evaluators.runtimes.folding import Folding
from evaluators.runtimes.litert import LiteRT, for_batches
from evaluators.runtimes.tflite.footprint import arena_bytes
from evaluators.runtimes.tflite.lowering import UnsupportedLayerError
from evaluators.runtimes.tflite.operators import OPERATORS
from evaluators.runtimes.tflite.program import Program
from search_spaces.graph.network import Network

if TYPE_CHECKING:
    from torch import Tensor

    from evaluators.data.pixels import Pixels
    from evaluators.runtimes.base import Array

_SPARE_BYTES = 1 << 20  # With twice the tensors' bytes, this is far more than any arena needs.


class TFLiteMicro(LiteRT):
    name = "tflite-micro"
    aliases = ("tflm",)
    precisions = (INT8, FP32)
    format = "c"
    package = "tflite-micro"
    can_time = False
    avoids_copies = True

    def version(self) -> str:
        super().version()  # The file is written with LiteRT's schema.
        return self.installed_version(self.package)

    def describe_hardware(self) -> str:
        return f"a microcontroller, {self.name} {self.version()}"

    def memory_bytes(self, folded: Network, program: Program) -> int:
        return arena_bytes(program)

    def lowered(self, network: Network, precision: str) -> tuple[Folding, Program]:
        folding, program = super().lowered(network, precision)
        for operator in program.operators:
            kind = OPERATORS[operator.name]
            if kind.micro_method is None or (program.is_int8 and not kind.has_micro_int8):
                raise self.refusal(UnsupportedLayerError(operator.node), precision)
        return folding, program

    def serialize(
        self, network: Network, weights: Mapping[str, Tensor], precision: str, calibration: Pixels
    ) -> bytes:
        """The real allocator confirms that the predicted arena is enough."""
        file = super().serialize(network, weights, precision, calibration)
        open_interpreter(file, self.costs(network, precision).peak_memory_bytes)
        return file

    def load(self, file: bytes, threads: int) -> Callable[[Array], Array]:
        from evaluators.runtimes.tflite.flatbuffer import tensor_bytes

        interpreter = open_interpreter(file, _SPARE_BYTES + 2 * tensor_bytes(file))

        def run(image: Any) -> Any:
            interpreter.set_input(image, 0)
            interpreter.invoke()
            return interpreter.get_output(0).copy()

        return for_batches(run, interpreter.get_input_details(0), interpreter.get_output_details(0))

    def export_files(self, file: bytes, network: Network, precision: str) -> dict[str, bytes]:
        from evaluators.runtimes.tflite.c_source import c_files

        program = self.lowered(network, precision)[1]
        return super().export_files(file, network, precision) | c_files(file, program)


def open_interpreter(file: bytes, arena_size: int) -> Any:
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    return Interpreter.from_bytes(file, arena_size=arena_size)
