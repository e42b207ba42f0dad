"""Eager PyTorch, as an export's `load()` gives it, on the CPU or on an NVIDIA GPU."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from evaluators.runtimes.base import Runtime
from search_spaces.errors import InputError
from search_spaces.graph import ops
from search_spaces.graph.costs import Costs, costs
from search_spaces.graph.network import Network

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from evaluators.data.pixels import Pixels
    from evaluators.hardware.energy import Meter
    from evaluators.hardware.target import Target
    from evaluators.runtimes.base import Array


_TENSOR_HEADER_BYTES = 84  # beside its layer's name; measured on written files, and rounded up


def _tensor_count(op: ops.Op, source: ops.Shape) -> int:
    """Returns at least the number of tensors that the layer has in a state dict."""
    if isinstance(op, ops.BatchNorm):
        return 5
    return 1 + getattr(op, "bias", True) if op.params(source) + op.buffers(source) else 0


class TorchCpu(Runtime):
    """Its file holds the weights, with the graph as metadata.

    PyTorch's thread count belongs to the whole process, so callers set it with `using_threads`.
    """

    name = "torch"
    aliases: tuple[str, ...] = ("pytorch",)
    suffix = ".safetensors"
    package = "torch"

    def version(self) -> str:
        import torch

        return str(torch.__version__)

    def costs(self, network: Network, precision: str) -> Costs:
        """The size is that of an export's weights, whose header names and describes each tensor."""
        plain = costs(network)
        header = sum(
            tensors * (len(json.dumps(node.name)) + _TENSOR_HEADER_BYTES)
            for node in network.nodes[1:]
            if (tensors := _tensor_count(node.op, network.source_shape(node)))
        )
        return plain._replace(weight_bytes=plain.weight_bytes + header)

    def serialize(
        self, network: Network, weights: Mapping[str, Tensor], precision: str, calibration: Pixels
    ) -> bytes:
        from evaluators.model import Model

        return Model(network, dict(weights)).to_bytes()

    def load(self, file: bytes, threads: int) -> Callable[[Array], Array]:
        import torch

        from evaluators.model import Model

        with TemporaryDirectory() as folder:  # safetensors reads metadata only from a file
            path = Path(folder, f"model{self.suffix}")
            path.write_bytes(file)
            model = Model.read(path)
        device = self._device()
        module = model.module().to(device).requires_grad_(False)
        return lambda images: module(torch.from_numpy(images).to(device)).cpu().numpy()

    def benchmark_call(self, network: Network, target: Target) -> Callable[[], object]:
        """The images are on the device already, so copying them is not timed."""
        import torch

        from evaluators.hardware.random_weights import noise
        from search_spaces.backends.module import NetworkModule

        device = self._device()
        images = torch.from_numpy(noise(target.batch, network.input)).to(device)
        with torch.random.fork_rng(devices=[]):
            module = NetworkModule(network).eval().to(device)

        @torch.inference_mode()
        def call() -> None:
            module(images)
            if images.is_cuda:
                torch.cuda.synchronize(device)

        return call

    def _device(self) -> torch.device:
        import torch

        return torch.device("cpu")


class TorchCuda(TorchCpu):
    name = "cuda"
    aliases = ()
    qualifiers = (TorchCpu.name, *TorchCpu.aliases)

    def describe_hardware(self) -> str:
        import torch

        if self._device().type != "cuda":
            raise InputError(
                "the target cuda needs a GPU here that PyTorch can use; give another --target, "
                "or a profile"
            )
        return f"{torch.cuda.get_device_name()}, torch {self.version()}"

    def free_memory(self) -> int:
        import torch

        reusable = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return torch.cuda.mem_get_info()[0] + reusable

    def energy_meter(self) -> Meter | None:
        from evaluators.hardware.energy import gpu_meter

        return gpu_meter()

    def _device(self) -> torch.device:
        """Without a GPU, as in a search for another machine, accuracy is computed on the CPU."""
        from evaluators.hardware.device import choose_device

        try:
            return choose_device("cuda")
        except InputError:
            return choose_device("cpu")
