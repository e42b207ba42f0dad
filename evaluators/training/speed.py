"""Predicting how fast a network trains here."""

from math import prod
from time import perf_counter
from typing import NamedTuple

import torch

from evaluators.training.cuda_graphs import EAGER_STEPS, stepper
from evaluators.training.learner import Learner
from search_spaces.blocks.heads import pooled_classifier
from search_spaces.blocks.layers import conv_norm
from search_spaces.blocks.mobile import Shaping, fused, inverted_residual
from search_spaces.graph import ops
from search_spaces.graph.builder import start
from search_spaces.graph.network import Network

# Seconds per unit, fitted to steps of 108 random networks of every space on two x86 cores (80% of
# them within 20%). Only their ratios are assumed elsewhere: `measure` rescales them to the device.
_DENSE_MAC = 0.036e-9
_WIDE_DEPTHWISE_MAC = 0.19e-9  # 3×3 ones cost only their traffic
_MOVED_NUMBER = 1.23e-9  # read or written; for a convolution, covers the norm and ReLU that follow
_RAGGED_PIXEL = 100e-9  # in a batch norm whose channels are no multiple of 8
_POOLED_NUMBER = 0.29e-9
_OTHER_NUMBER = 0.5e-9
_MUON_MAC = 0.064e-9
_LAYER_CALL = 1.1e-3

_RELU = ops.Activation("relu")
_PROBE_BATCH = 64
_PROBE_STEPS = 5


class Speed(NamedTuple):
    """This device's time, as a multiple of the fitted one's."""

    arithmetic: float
    overhead: float

    def seconds_per_image(self, network: Network, batch: int) -> float:
        arithmetic, overhead = _work(network, batch)
        return arithmetic * self.arithmetic + overhead * self.overhead

    def shared(self, workers: int) -> "Speed":
        """For each of those that take turns on the device."""
        return Speed(workers * self.arithmetic, workers * self.overhead)

    @property
    def typical(self) -> float:
        """Seconds for each image of a network like those of a short search."""
        return self.seconds_per_image(_probe(side=24, width=24), _PROBE_BATCH)

    @classmethod
    def measure(cls, device: torch.device) -> "Speed":
        """Times a tiny network, which is nearly all overhead, and a larger one."""
        small = _probe(side=8, width=8)
        large = _probe(side=24, width=24) if device.type == "cpu" else _probe(side=128, width=64)
        (a, b), (c, d) = (_work(network, _PROBE_BATCH) for network in (small, large))
        quick, slow = (_time_per_image(network, device) for network in (small, large))
        arithmetic = max((slow * b - quick * d) / (c * b - a * d), 0.2 * slow / c)
        overhead = max((quick - a * arithmetic) / b, 0.2 * quick / b)
        return cls(arithmetic, overhead)


def _work(network: Network, batch: int) -> tuple[float, float]:
    arithmetic = overhead = 0.0
    for node in network.nodes[1:]:
        op, source = node.op, network.source_shape(node)
        if isinstance(op, ops.Conv | ops.Linear | ops.Concat | ops.Slice | ops.Shuffle | ops.Widen):
            arithmetic += _MOVED_NUMBER * (prod(source) + prod(node.shape))
            if macs := op.macs(source, node.shape):
                overhead += _LAYER_CALL / batch
            if not (isinstance(op, ops.Conv) and op.is_depthwise(source)):
                weights, rows = op.params(source), node.shape[0]
                arithmetic += (
                    _DENSE_MAC * macs + _MUON_MAC * weights * min(rows, weights / rows) / batch
                )
            elif max(op.kernel) > 3:
                arithmetic += _WIDE_DEPTHWISE_MAC * macs
        elif isinstance(op, ops.BatchNorm):
            arithmetic += _RAGGED_PIXEL * prod(source[1:]) * (source[0] % 8 > 0)
        elif isinstance(op, ops.Pool):
            arithmetic += _POOLED_NUMBER * prod(node.shape) * prod(op.kernel)
        elif op != _RELU:
            arithmetic += _OTHER_NUMBER * prod(source)
    return arithmetic, overhead


def _probe(side: int, width: int) -> Network:
    x = conv_norm(start((3, side, side)), "stem", width, 3, activation="relu")
    for stage in (1, 2):
        x = fused(x, f"dense{stage}", Shaping(2 * stage * width, stride=2))
        x = inverted_residual(x, f"inverted{stage}", Shaping(x.channels, expansion=3))
    return pooled_classifier(x, 2).finish()


def _time_per_image(network: Network, device: torch.device) -> float:
    images = torch.rand(_PROBE_BATCH, *network.input, generator=torch.Generator().manual_seed(0))
    steps = stepper(Learner(network, images * 255, device, seed=0), device)
    images = images.to(device, memory_format=torch.channels_last)
    labels = torch.arange(_PROBE_BATCH, device=device) % 2
    timings = []
    for _ in range(_PROBE_STEPS + EAGER_STEPS * (device.type == "cuda")):
        began = perf_counter()
        steps.step(images, labels, rate=1).item()  # reading the loss waits for the device
        timings.append(perf_counter() - began)
    return sorted(timings)[1] / _PROBE_BATCH  # the first steps fill caches
