"""ONNX Runtime on the CPU. No other module imports the library, so its telemetry is always off."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from inspect import getsource
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from evaluators.runtimes.base import FP32, INT8, ConversionError, Runtime
from evaluators.runtimes.onnx_sizes import Overheads, onnx_costs
from search_spaces.graph.costs import Costs, costs
from search_spaces.graph.network import Network

if TYPE_CHECKING:
    import onnx
    from torch import Tensor

    from evaluators.data.pixels import Pixels
    from evaluators.hardware.target import Target
    from evaluators.runtimes.base import Array

_MAX_FILE_BYTES = 2**31 - 1  # Protocol Buffers' limit on one message
_PROFILED_RUNS = 9  # chosen by hand, so that the median ignores the slow first runs
_ERRORS_ONLY = 3  # a log severity
# These were measured on written files, and rounded up.
_OVERHEADS = {
    FP32: Overheads(file=100, layer=150, window=88, step=24, constant=28, result=2),
    INT8: Overheads(file=200, layer=372, window=70, step=32, constant=12, result=50),
}


class OnnxRuntime(Runtime):
    name = "onnxruntime"
    aliases = ("onnx", "ort")
    precisions = (FP32, INT8)
    suffix = ".onnx"
    format = "onnx"
    package = "onnxruntime"
    has_profiler = True

    def version(self) -> str:
        return str(onnxruntime().__version__)

    def costs(self, network: Network, precision: str) -> Costs:
        return onnx_costs(network, precision, _OVERHEADS[precision])

    def check(self, network: Network, precision: str) -> None:
        size = costs(network).weight_bytes  # An int8 file is made from the float one.
        if size > _MAX_FILE_BYTES:
            raise ConversionError(
                f"this network has {size / 2**30:.1f} GiB of float weights, and an ONNX file holds "
                "at most 2 GiB; choose a smaller network, or --target torch"
            )

    def serialize(
        self, network: Network, weights: Mapping[str, Tensor], precision: str, calibration: Pixels
    ) -> bytes:
        from evaluators.runtimes.onnx_files import shorten_names

        model = self._model(network, weights, precision, calibration)
        shorten_names(model)
        return bytes(model.SerializeToString())

    def _model(
        self, network: Network, weights: Mapping[str, Tensor], precision: str, calibration: Pixels
    ) -> onnx.ModelProto:
        from evaluators.runtimes.onnx_files import float_model, int8_model

        if precision == INT8:
            return int8_model(network, weights, calibration)
        return float_model(network, weights)

    def with_metadata(self, file: bytes, metadata: str) -> bytes:
        import onnx

        model = onnx.load_from_string(file)
        onnx.helper.set_model_props(model, {"nas": metadata})
        return bytes(model.SerializeToString())

    def load(self, file: bytes, threads: int) -> Callable[[Array], Array]:
        from search_spaces.backends.onnx import INPUT

        session = open_session(file, threads)
        return lambda images: session.run(None, {INPUT: images})[0]

    def layer_times(self, network: Network, target: Target) -> tuple[dict[str, float], float]:
        """Layers that the runtime has fused are counted under the name of one of them."""
        self.check(network, target.precision)
        with self.conversion_errors("profile this network"):
            kernel_times = self._kernel_microseconds(network, target)
        node_names = {node.name for node in network.nodes}
        owner = network.nodes[1].name
        spent: dict[str, float] = defaultdict(float)
        for kernel, microseconds in kernel_times.items():
            # A kernel with no node's name is a change of layout, and goes to the layer before it.
            node_name = kernel.partition("/")[0]
            if node_name in node_names:
                owner = node_name
            spent[owner] += median(microseconds)
        total = max(1, sum(spent.values()))
        return {name: round(amount / total, 5) for name, amount in spent.items()}, total / 1000

    def _kernel_microseconds(self, network: Network, target: Target) -> dict[str, list[int]]:
        from evaluators.hardware.random_weights import noise, noise_pixels, random_weights
        from search_spaces.backends.onnx import INPUT

        # The kernels are named after the tensors, so this model keeps its full names.
        weights, calibration = random_weights(network), noise_pixels(1, network.input)
        model = self._model(network, weights, target.precision, calibration)
        feed = {INPUT: noise(target.batch, network.input)}
        with TemporaryDirectory() as folder:
            session = open_session(model, target.threads, trace=Path(folder, "trace"))
            for _ in range(_PROFILED_RUNS):
                session.run(None, feed)
            events = json.loads(Path(session.end_profiling()).read_bytes())
        kernel_times = defaultdict(list)
        for event in events:
            if event["name"].endswith("_kernel_time"):
                kernel_times[event["name"]].append(event["dur"])
        return kernel_times

    def kit_loader(self) -> str:
        sources = getsource(onnxruntime), getsource(session_options), getsource(load_on_device)
        return "\n\n".join(sources)


def open_session(
    model: onnx.ModelProto | bytes, threads: int = 1, trace: Path | None = None
) -> Any:
    """Opens a CPU session. With `trace`, it logs kernel times to a file whose name starts so."""
    options = session_options(threads)
    options.log_severity_level = _ERRORS_ONLY
    if trace:
        options.enable_profiling = True
        options.profile_file_prefix = str(trace)
    content = model if isinstance(model, bytes) else model.SerializeToString()
    return onnxruntime().InferenceSession(content, options, providers=["CPUExecutionProvider"])


# Kits copy the next three functions, so these use nothing else from this module.


def onnxruntime() -> Any:
    """Imports ONNX Runtime with its telemetry off."""
    import importlib
    import os

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The library reads this when it is imported.
    return importlib.import_module("onnxruntime")


def session_options(threads: int) -> Any:
    options = onnxruntime().SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    # Idle threads would otherwise spin, and take cores from the next network to be timed.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def load_on_device(
    file: bytes, threads: int, batch: int, provider: str | None
) -> tuple[Callable[[], object], str]:
    """Returns a call that runs one batch, and the names of the provider and library that run it."""
    import numpy

    library = onnxruntime()
    provider = provider or "CPUExecutionProvider"
    if provider not in library.get_available_providers():
        raise ValueError(f"the providers here are {', '.join(library.get_available_providers())}")
    options = session_options(threads)
    if provider != "CPUExecutionProvider":
        # Some accelerators leave layers to the CPU unless every size is fixed.
        options.add_free_dimension_override_by_name("batch", batch)
    session = library.InferenceSession(file, options, providers=[provider])
    # If a provider fails, now or during a run, the library goes on with the CPU in its place.
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"{provider} did not start; check that its libraries are installed")
    session.disable_fallback()
    first_input = session.get_inputs()[0]
    feed = {first_input.name: numpy.random.rand(batch, *first_input.shape[1:]).astype("float32")}
    return lambda: session.run(None, feed), f"{provider}, onnxruntime {library.__version__}"
