"""The interface between the search and the software that runs a network on the device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from time import perf_counter
from typing import TYPE_CHECKING

from search_spaces.errors import InputError, Unbuildable
from search_spaces.graph.costs import Costs, costs
from search_spaces.graph.network import Network

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from torch import Tensor

    from evaluators.data.pixels import Pixels
    from evaluators.hardware.energy import Meter
    from evaluators.hardware.target import Target

    Array = NDArray[np.float32]

FP32, INT8 = "fp32", "int8"

_BATCH = 16  # images that `outputs` runs at once
# A batch of a large network takes seconds, so `seconds_per_image` stops at about this much work.
_TIMED_MACS = 2_000_000_000
_METADATA_BYTES, _CLASS_NAME_BYTES = 256, 20  # chosen by hand


class ConversionError(InputError):
    """A runtime cannot convert, load or run this network, though it may manage others."""


class UnsupportedError(ConversionError, Unbuildable):
    """The graph alone shows that the runtime cannot run it, so a search passes over it."""


def metadata_allowance(network: Network) -> int:
    """Returns the bytes that a file's predicted size leaves for its classes and preprocessing."""
    return _METADATA_BYTES + _CLASS_NAME_BYTES * network.classes


class Runtime(ABC):
    """A subclass sets `name` and `suffix`, and implements `version`, `serialize` and `load`.

    Every other method has a default that is built on those three.
    """

    name: str  # as written in --target
    suffix: str  # of the file that the target loads, such as ".onnx"
    format: str | None = None  # as written in --format, if an export can hold its file
    package: str  # the library, as pip names it
    aliases: tuple[str, ...] = ()
    qualifiers: tuple[str, ...] = ("cpu",)  # words that may accompany the name, and change nothing
    precisions: tuple[str, ...] = (FP32,)  # the first is the default
    can_time: bool = True  # False if it only simulates a device, whose speed it cannot show
    has_profiler: bool = False  # True if it implements `layer_times`

    @abstractmethod
    def version(self) -> str:
        """Returns the installed library's version, or raises InputError if it is missing."""

    @abstractmethod
    def serialize(
        self, network: Network, weights: Mapping[str, Tensor], precision: str, calibration: Pixels
    ) -> bytes:
        """Does the work of `convert`, and may raise whatever the library raises."""

    @abstractmethod
    def load(self, file: bytes, threads: int) -> Callable[[Array], Array]:
        """Returns a function from N×C×H×W images in [0, 1] to the network's raw outputs."""

    def installed_version(self, package: str) -> str:
        """Imports nothing. The extra that installs a runtime's packages has its name."""
        try:
            return version(package)
        except PackageNotFoundError:
            raise InputError(
                f"{self.name} needs the package {package}; in the folder of nas, run: "
                f"pip install -e '.[{self.name}]'"
            ) from None

    def describe_hardware(self) -> str:
        """Names the processor and this runtime's version, or raises InputError if it cannot run."""
        from evaluators.hardware.machine import describe_cpu

        return f"{describe_cpu()}, {self.name} {self.version()}"

    def costs(self, network: Network, precision: str) -> Costs:
        """Returns the counted costs, with size and memory as this runtime stores them.

        The size is at least that of the file that the target loads. This prices every proposal of
        a search, so it must be quick. It may raise UnsupportedError.
        """
        return costs(network)

    def check(self, network: Network, precision: str) -> None:  # noqa: B027
        """Raises ConversionError if the graph alone shows that `convert` would fail.

        It is quick, so a search can call it before it spends time on training.
        """

    def convert(
        self, network: Network, weights: Mapping[str, Tensor], precision: str, calibration: Pixels
    ) -> bytes:
        """Returns the file that the target loads, or raises ConversionError.

        For int8, activation ranges are taken from the `calibration` images.
        """
        if precision not in self.precisions:
            offered = " or ".join(self.precisions)
            raise InputError(f"{self.name} runs networks in {offered}, not in {precision}")
        self.version()  # A missing library is no fault of this network.
        self.check(network, precision)
        with self.conversion_errors(f"convert this network to {precision}"):
            return self.serialize(network, weights, precision, calibration)

    def with_metadata(self, file: bytes, metadata: str) -> bytes:
        """Returns a converted file with this text under the name "nas", if it can hold any."""
        return file

    def export_files(self, file: bytes, network: Network, precision: str) -> dict[str, bytes]:
        """Returns what an export holds for a converted file, by name."""
        return {f"model{self.suffix}": file}

    def outputs(self, file: bytes, pixels: Pixels) -> Tensor:
        """Returns a converted file's raw outputs for uint8 images, or raises ConversionError."""
        import torch

        with self.conversion_errors("load this network"):
            run = self.load(file, torch.get_num_threads())
        outputs = []
        for batch in pixels.split(_BATCH):
            with self.conversion_errors("run this network"):
                # This copies the result, since a runtime may reuse its output buffer.
                outputs.append(torch.tensor(run((batch / 255).contiguous().numpy())))
        return torch.cat(outputs)

    def seconds_per_image(self, network: Network) -> float:
        """Measures what `outputs` would take for each image, once no workers share the cores."""
        from evaluators.hardware.device import using_threads
        from evaluators.hardware.machine import ALL_THREADS
        from evaluators.hardware.random_weights import noise

        count = min(_BATCH, 1 + _TIMED_MACS // (1 + costs(network).macs))
        with using_threads(ALL_THREADS), self.conversion_errors("run this network"):
            run = self.load(self.random_weight_file(network, self.precisions[0]), ALL_THREADS)
            images = noise(count, network.input)
            run(images)  # The first call also allocates memory.
            began = perf_counter()
            run(images)
            return (perf_counter() - began) / count

    def layer_times(
        self, network: Network, target: Target
    ) -> tuple[dict[str, float], float] | None:
        """Measures each node's share of the latency, and the total in milliseconds.

        Returns None if this runtime has no profiler.
        """
        return None

    def random_weight_file(self, network: Network, precision: str) -> bytes:
        """Converts an untrained network to a file that runs as fast as a trained one would."""
        from evaluators.hardware.random_weights import noise_pixels, random_weights

        self.check(network, precision)  # before the weights take any memory
        with self.conversion_errors("convert this network"):
            weights, calibration = random_weights(network), noise_pixels(1, network.input)
        return self.convert(network, weights, precision, calibration)

    def benchmark_call(self, network: Network, target: Target) -> Callable[[], object]:
        """Returns a call that runs one batch to its end. A latency is the time of this call."""
        from evaluators.hardware.random_weights import noise

        run = self.load(self.random_weight_file(network, target.precision), target.threads)
        return partial(run, noise(target.batch, network.input))

    def free_memory(self) -> int:
        """Returns the bytes that are available for timing networks."""
        from evaluators.hardware.machine import free_memory

        return free_memory()

    def energy_meter(self) -> Meter | None:
        """Returns the meter of the chip that this runtime uses, if it can be read."""
        from evaluators.hardware.energy import cpu_meter

        return cpu_meter()

    def kit_loader(self) -> str | None:
        """Returns Python source for a kit's `run.py`, or None if this runtime has no kits.

        The source may import nothing of this project. It defines `load_on_device(file, threads,
        batch, provider)`, which returns a call that runs one batch, and a description of what
        runs it. `provider` is the user's choice of accelerator, or None.
        """
        return None

    @contextmanager
    def conversion_errors(self, action: str) -> Iterator[None]:
        """Turns any error into a ConversionError, since libraries' errors share no other base."""
        try:
            yield
        except ConversionError:
            raise
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".strip(": \n").splitlines()[0]
            raise ConversionError(f"{self.name} cannot {action} ({reason})") from error
