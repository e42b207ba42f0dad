"""Predicting how fast a network trains here."""

from collections.abc import Callable
from math import prod
from operator import mul
from time import perf_counter
from typing import NamedTuple

import torch

from evaluators.training import TrainingError
from evaluators.training.cuda_graphs import set_up_steps, stepper
from evaluators.training.learner import Learner
from evaluators.training.placement import as_input
from evaluators.training.recovery import run_with_recovery
from search_spaces.blocks.heads import pooled_classifier
from search_spaces.blocks.layers import conv_norm
from search_spaces.blocks.mobile import Shaping, fused, inverted_residual
from search_spaces.graph import ops
from search_spaces.graph.builder import start
from search_spaces.graph.network import Network


class Work(NamedTuple):
    """A number for each kind of work in a training step: how much is done, or what a unit costs."""

    dense_macs: float
    wide_depthwise_macs: float  # A 3×3 depthwise kernel costs only the numbers that it moves.
    moved_numbers: float  # For a convolution, this covers the norm and the ReLU that follow.
    ragged_pixels: float  # These are pixels in a batch norm whose channels are no multiple of 8.
    pooled_numbers: float
    other_numbers: float
    muon_macs: float
    layer_calls: float


# These were fitted to steps of 108 random networks of every space on two x86 cores, and predicted
# 80% of them within 20%. studies/fit_training_speed.py fits them again. Only their ratios are
# assumed to hold elsewhere, because `Speed.measure` rescales them to the device.
UNIT_SECONDS = Work(
    dense_macs=0.036e-9,
    wide_depthwise_macs=0.19e-9,
    moved_numbers=1.23e-9,
    ragged_pixels=100e-9,
    pooled_numbers=0.29e-9,
    other_numbers=0.5e-9,
    muon_macs=0.064e-9,
    layer_calls=1.1e-3,
)

# The probe's sizes were chosen by hand, so that it takes well under a second.
_PROBE_BATCH = 64
_MIN_PROBE_BATCH = 8
_PROBE_STEPS = 4
# Timing noise could make either factor negative, so each must explain this share of its probe's
# time. It was chosen by hand.
_MIN_SHARE = 0.2
_RELU = ops.Activation("relu")


class Speed(NamedTuple):
    """This device's times, as multiples of those of the machine that `UNIT_SECONDS` describes."""

    arithmetic: float
    overhead: float

    def seconds_per_image(self, network: Network, batch: int) -> float:
        seconds = _reference_seconds(network, batch)
        return seconds.arithmetic * self.arithmetic + seconds.overhead * self.overhead

    def shared(self, workers: int) -> "Speed":
        """Returns the speed of each of so many workers that take turns on the device."""
        return Speed(workers * self.arithmetic, workers * self.overhead)

    @property
    def typical(self) -> float:
        """The seconds for each image of a network like those of a short search."""
        return self.seconds_per_image(_probe(side=24, width=24), _PROBE_BATCH)

    @classmethod
    def measure(cls, device: torch.device) -> "Speed":
        """Times the device. If it cannot train even small networks, raises `TrainingError`."""
        try:
            return run_with_recovery(
                lambda batch: _fit_speed(device, batch), _PROBE_BATCH, _MIN_PROBE_BATCH, device
            )
        except TrainingError as error:
            remedy = "free some memory, or reinstall PyTorch"
            if device.type != "cpu":
                remedy = "stop other programs that use it, or try --device cpu"
            raise TrainingError(
                f"the device {device} cannot train a small test network ({error}); {remedy}"
            ) from error


class _Seconds(NamedTuple):
    """The two parts of the time that one image takes."""

    arithmetic: float
    overhead: float


def _fit_speed(device: torch.device, batch: int) -> Speed:
    """Times a tiny network, which is nearly all overhead, and a larger one, and solves for both."""
    tiny_network = _probe(side=8, width=8)
    large_network = _probe(side=24, width=24) if device.type == "cpu" else _probe(128, width=64)
    tiny, large = _reference_seconds(tiny_network, batch), _reference_seconds(large_network, batch)
    tiny_time = time_per_image(tiny_network, device, batch)
    large_time = time_per_image(large_network, device, batch)
    determinant = large.arithmetic * tiny.overhead - tiny.arithmetic * large.overhead
    arithmetic = (large_time * tiny.overhead - tiny_time * large.overhead) / determinant
    arithmetic = max(arithmetic, _MIN_SHARE * large_time / large.arithmetic)
    overhead_time = max(tiny_time - tiny.arithmetic * arithmetic, _MIN_SHARE * tiny_time)
    return Speed(arithmetic, overhead_time / tiny.overhead)


def _reference_seconds(network: Network, batch: int) -> _Seconds:
    seconds = Work(*map(mul, work_per_image(network, batch), UNIT_SECONDS))
    return _Seconds(sum(seconds) - seconds.layer_calls, seconds.layer_calls)


def work_per_image(network: Network, batch: int) -> Work:
    """Counts the work of a training step, and divides it among the images of the batch."""
    work = dict.fromkeys(Work._fields, 0.0)
    for node in network.nodes[1:]:
        op, source = node.op, network.source_shape(node)
        if isinstance(op, ops.Conv | ops.Linear | ops.Concat | ops.Slice | ops.Shuffle | ops.Widen):
            work["moved_numbers"] += prod(source) + prod(node.shape)
            macs = op.macs(source, node.shape)
            if macs:
                work["layer_calls"] += 1 / batch
            if not (isinstance(op, ops.Conv) and op.is_depthwise(source)):
                weights, rows = op.params(source), node.shape[0]
                work["dense_macs"] += macs
                work["muon_macs"] += weights * min(rows, weights / rows) / batch
            elif max(op.kernel) > 3:
                work["wide_depthwise_macs"] += macs
        elif isinstance(op, ops.BatchNorm):
            if source[0] % 8:
                work["ragged_pixels"] += prod(source[1:])
        elif isinstance(op, ops.Pool):
            work["pooled_numbers"] += prod(node.shape) * prod(op.kernel)
        elif op != _RELU:
            work["other_numbers"] += prod(source)
    return Work(**work)


def _probe(side: int, width: int) -> Network:
    x = conv_norm(start((3, side, side)), "stem", width, 3, activation="relu")
    for stage in (1, 2):
        x = fused(x, f"dense{stage}", Shaping(2 * stage * width, stride=2))
        x = inverted_residual(x, f"inverted{stage}", Shaping(x.channels, expansion=3))
    return pooled_classifier(x, 2).finish()


def time_per_image(
    network: Network, device: torch.device, batch: int, timer: Callable[[], float] = perf_counter
) -> float:
    """Times a few training steps on noise, and returns the seconds for each image."""
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (batch, *network.input), generator=generator, dtype=torch.uint8)
    steps = stepper(Learner(network, pixels, device, seed=0), device)
    images = as_input(pixels.contiguous(memory_format=torch.channels_last), device)
    labels = torch.arange(batch, device=device) % 2
    timings = []
    for _ in range(set_up_steps(device) + _PROBE_STEPS):
        began = timer()
        steps.step(images, labels, rate=1).item()  # Reading the loss waits for the device.
        timings.append(timer() - began)
    # The second quickest step is free of set-up, and is not a lucky extreme either.
    return sorted(timings)[1] / batch
