"""Predicting how fast a network trains here."""

from math import prod
from time import perf_counter
from typing import NamedTuple

import torch

from evaluators.training.learner import Learner
from search_spaces.blocks.heads import pooled_classifier
from search_spaces.blocks.layers import conv_norm
from search_spaces.blocks.mobile import Shaping, fused, inverted_residual
from search_spaces.graph import ops
from search_spaces.graph.builder import start
from search_spaces.graph.network import Network

# Seconds per unit, fitted to steps of 70 random networks on two x86 cores (80% of them within
# 18%). Only their ratios are assumed elsewhere: `measure` rescales them to the device.
_DENSE_MAC = 0.034e-9
_WIDE_DEPTHWISE_MAC = 0.24e-9  # 3×3 ones cost only their traffic
_CONVOLVED_NUMBER = 1.13e-9  # read or written; covers the norm and ReLU that follow
_OTHER_NUMBER = 0.85e-9
_MUON_MAC = 0.096e-9
_CONVOLUTION_CALL = 0.93e-3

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
        if isinstance(op, ops.Conv):
            overhead += _CONVOLUTION_CALL / batch
            arithmetic += _CONVOLVED_NUMBER * (prod(source) + prod(node.shape))
            if op.groups < source[0] or op.groups == 1:
                weights = op.params(source)
                arithmetic += _DENSE_MAC * op.macs(source, node.shape)
                arithmetic += _MUON_MAC * weights * min(op.channels, weights / op.channels) / batch
            elif max(op.kernel) > 3:
                arithmetic += _WIDE_DEPTHWISE_MAC * op.macs(source, node.shape)
        elif op != _RELU and not isinstance(op, ops.BatchNorm):
            arithmetic += _OTHER_NUMBER * prod(source) + _DENSE_MAC * op.macs(source, node.shape)
    return arithmetic, overhead


def _probe(side: int, width: int) -> Network:
    x = conv_norm(start((3, side, side)), "stem", width, 3, activation="relu")
    for stage in (1, 2):
        x = fused(x, f"dense{stage}", Shaping(2 * stage * width, stride=2))
        x = inverted_residual(x, f"inverted{stage}", Shaping(x.channels, expansion=3))
    return pooled_classifier(x, 2).finish()


def _time_per_image(network: Network, device: torch.device) -> float:
    images = torch.rand(_PROBE_BATCH, *network.input, generator=torch.Generator().manual_seed(0))
    learner = Learner(network, images * 255, device, seed=0)
    images = images.to(device, memory_format=torch.channels_last)
    labels = torch.arange(_PROBE_BATCH, device=device) % 2
    timings = []
    for _ in range(_PROBE_STEPS):
        began = perf_counter()
        learner.step(images, labels, rate=1).item()  # reading the loss waits for the device
        timings.append(perf_counter() - began)
    return sorted(timings)[1] / _PROBE_BATCH  # the first steps fill caches
