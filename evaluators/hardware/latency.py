"""Measuring networks on this machine."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import torch

from evaluators.hardware.device import choose_device, using_threads
from evaluators.hardware.energy import find_meter
from evaluators.hardware.measurement import Measurement
from evaluators.hardware.random_weights import noise, random_weight_model
from evaluators.hardware.runtime import open_session
from evaluators.hardware.stopwatch import Stopwatch
from evaluators.hardware.target import CUDA, ONNX, Target
from search_spaces.backends.module import NetworkModule
from search_spaces.backends.onnx import INPUT
from search_spaces.graph.network import Network
from search_spaces.references.mobile import mobilenet_v2
from search_spaces.spaces.space import TaskShape

_TOGETHER = 16  # networks in memory at once


def drift_reference() -> Network:
    return mobilenet_v2(TaskShape((3, 96, 96), 10), width=0.35)


class Benchmarker:
    """It must have the machine to itself: never use it while anything trains."""

    def __init__(self, target: Target, reference_ms: float | None = None) -> None:
        self.target, self._reference_ms = target, reference_ms
        self.meter = find_meter(target)

    @cached_property
    def stopwatch(self) -> Stopwatch:
        with using_threads(self.target.threads):
            return Stopwatch(self.prepared(drift_reference()), self._reference_ms)

    def measure(
        self,
        networks: Sequence[Network],
        turns: int = 7,
        spare_turns: int = 14,
        energy: bool = False,
    ) -> list[Measurement]:
        found = []
        with using_threads(self.target.threads):
            for first in range(0, len(networks), _TOGETHER):
                calls = [self.prepared(network) for network in networks[first : first + _TOGETHER]]
                timings = self.stopwatch.time(calls, turns, spare_turns)
                for call, timing in zip(calls, timings, strict=True):
                    used = self.meter.millijoules(call) if energy and self.meter else None
                    found.append(Measurement(*timing, used))
        return found

    def prepared(self, network: Network) -> Callable[[], object]:
        """A call that runs one batch, already made once."""
        images = noise(self.target.batch, network.input)
        if self.target.runtime == ONNX:
            session = open_session(
                random_weight_model(network, self.target.precision), self.target.threads
            )
            call: Callable[[], object] = partial(session.run, None, {INPUT: images})
        else:
            call = _torch_call(network, torch.from_numpy(images), self.target)
        call()
        return call


def _torch_call(network: Network, images: torch.Tensor, target: Target) -> Callable[[], object]:
    """Eager, as an export's `load()` gives it. On a GPU, the images are already there."""
    device = choose_device(CUDA if target.runtime == CUDA else "cpu")
    with torch.random.fork_rng(devices=[]):
        module, images = NetworkModule(network).eval().to(device), images.to(device)

    @torch.inference_mode()
    def call() -> None:
        module(images)
        if device.type == CUDA:
            torch.cuda.synchronize(device)

    return call
