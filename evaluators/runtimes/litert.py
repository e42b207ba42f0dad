"""LiteRT, formerly TensorFlow Lite, on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from inspect import getsource
from typing import TYPE_CHECKING, Any

from evaluators.runtimes.base import FP32, INT8, Runtime, UnsupportedError, metadata_allowance
from evaluators.runtimes.folding import Folding, Level
from evaluators.runtimes.tflite.footprint import file_bytes
from evaluators.runtimes.tflite.lowering import UnsupportedLayerError, lower
from evaluators.runtimes.tflite.program import Program
from search_spaces.graph.costs import Costs, costs, live_activations
from search_spaces.graph.network import Network

if TYPE_CHECKING:
    from torch import Tensor

    from evaluators.data.pixels import Pixels
    from evaluators.hardware.target import Target
    from evaluators.runtimes.base import Array

_MAX_FILE_BYTES = 2**31 - 1  # FlatBuffers' limit


class LiteRT(Runtime):
    name = "litert"
    aliases: tuple[str, ...] = ("tflite",)
    precisions = (FP32, INT8)
    suffix = ".tflite"
    format = "tflite"
    package = "ai-edge-litert"
    avoids_copies = False  # See `lower`.

    def version(self) -> str:
        return self.installed_version(LiteRT.package)

    def costs(self, network: Network, precision: str) -> Costs:
        folding, program = self.lowered(network, precision)
        return costs(network)._replace(
            weight_bytes=file_bytes(program) + metadata_allowance(network),
            peak_memory_bytes=self.memory_bytes(folding.network, program),
        )

    def memory_bytes(self, folded: Network, program: Program) -> int:
        return program.bytes_per_number * max(live_activations(folded))

    def check(self, network: Network, precision: str) -> None:
        size = file_bytes(self.lowered(network, precision)[1])
        if size > _MAX_FILE_BYTES:
            raise UnsupportedError(
                f"this network's file would take {size / 2**30:.1f} GiB, and a .tflite file holds "
                "at most 2 GiB; choose a smaller network"
            )

    def lowered(self, network: Network, precision: str) -> tuple[Folding, Program]:
        folding = Folding(network, Level.INT8 if precision == INT8 else Level.THOROUGH)
        try:
            return folding, lower(folding.network, precision == INT8, self.avoids_copies)
        except UnsupportedLayerError as error:
            raise self.refusal(error, precision) from None

    def refusal(self, layer: UnsupportedLayerError, precision: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self.name} cannot run {layer} in {precision}; choose a network without it, or "
            "another --target"
        )

    def serialize(
        self, network: Network, weights: Mapping[str, Tensor], precision: str, calibration: Pixels
    ) -> bytes:
        from evaluators.runtimes.quantization import quantize
        from evaluators.runtimes.tflite.flatbuffer import float_file, int8_file

        folding, program = self.lowered(network, precision)
        if precision == INT8:
            return int8_file(program, quantize(folding, weights, calibration))
        return float_file(program, folding.weights(weights))

    def with_metadata(self, file: bytes, metadata: str) -> bytes:
        from evaluators.runtimes.tflite.flatbuffer import with_metadata

        return with_metadata(file, metadata.encode())

    def load(self, file: bytes, threads: int) -> Callable[[Array], Array]:
        interpreter = open_interpreter(file, threads)
        (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

        def run(image: Any) -> Any:
            interpreter.set_tensor(source["index"], image)
            interpreter.invoke()
            return interpreter.get_tensor(result["index"])

        return for_batches(run, source, result)

    def benchmark_call(self, network: Network, target: Target) -> Callable[[], object]:
        """The image is in the input tensor already, as it is in a kit."""
        file = self.random_weight_file(network, target.precision)
        return timed_call(open_interpreter(file, target.threads), target.batch)

    def kit_loader(self) -> str | None:
        sources = getsource(open_interpreter), getsource(timed_call), getsource(load_on_device)
        return "\n\n".join(sources)


def for_batches(
    run: Callable[[Any], Any], source: Mapping[str, Any], result: Mapping[str, Any]
) -> Callable[[Array], Array]:
    """Makes a function of float N×C×H×W images from one that runs the file's own input tensor.

    `source` and `result` are an interpreter's details of the input and the output.
    """
    import numpy as np

    def grid(details: Mapping[str, Any]) -> tuple[Any, Any]:
        parameters = details["quantization_parameters"]
        return parameters["scales"][0], parameters["zero_points"][0]

    def run_batch(images: Array) -> Array:
        inputs: Any = np.ascontiguousarray(images.transpose(0, 2, 3, 1))
        if source["dtype"] == np.int8:
            scale, zero_point = grid(source)
            inputs = np.clip(np.round(inputs / scale) + zero_point, -128, 127).astype(np.int8)
        outputs = np.concatenate([run(image[None]) for image in inputs]).astype(np.float32)
        if result["dtype"] == np.int8:
            scale, zero_point = grid(result)
            outputs = (outputs - float(zero_point)) * scale
        return np.moveaxis(outputs, -1, 1)

    return run_batch


# Kits copy the next three functions, so these use nothing else from this module.


def open_interpreter(file: bytes, threads: int, delegate: str | None = None) -> Any:
    """`delegate` is the path of an accelerator's library."""
    from ai_edge_litert.interpreter import Interpreter, load_delegate

    delegates = [load_delegate(delegate)] if delegate else None
    interpreter = Interpreter(
        model_content=file, num_threads=threads, experimental_delegates=delegates
    )
    interpreter.allocate_tensors()
    return interpreter


def timed_call(interpreter: Any, batch: int) -> Callable[[], object]:
    """A file takes one image, so a batch is so many calls."""
    import numpy

    (source,) = interpreter.get_input_details()
    image = numpy.random.default_rng(0).random(source["shape"])
    if source["dtype"] == numpy.int8:
        image = 255 * image - 128
    interpreter.set_tensor(source["index"], image.astype(source["dtype"]))
    return lambda: [interpreter.invoke() for _ in range(batch)]


def load_on_device(
    file: bytes, threads: int, batch: int, provider: str | None
) -> tuple[Callable[[], object], str]:
    """Returns a call that runs one batch, and the names of the delegate and library that run it."""
    from importlib.metadata import version

    call = timed_call(open_interpreter(file, threads, provider), batch)
    return call, f"{provider or 'CPU'}, litert {version('ai-edge-litert')}"
