"""Quantising a trained network to int8 without training it. All runtimes share this."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evaluators.data.pixels import Pixels, spread
from evaluators.runtimes.calibration import calibrate, sensitivities
from evaluators.runtimes.equalization import channel_factors, rescaled_layer, times_inputs
from evaluators.runtimes.folding import LAYERS, Folding
from evaluators.runtimes.grids import Grid, grid_owners
from search_spaces.graph.network import Network

_CALIBRATION_IMAGES, _SENSITIVITY_IMAGES = 128, 16  # chosen by hand
_MAX_BIAS = 2**30  # This leaves half of an int32 for the sum that the bias starts.
_MIN_WEIGHT_SCALE = 1e-9  # for a filter of zeros, since runtimes refuse a scale of zero


class QuantizedModel(NamedTuple):
    """The weights are equalised but still floats, since runtimes round them differently."""

    network: Network
    weights: dict[str, Tensor]
    grids: list[Grid]  # by node
    input_means: dict[str, Tensor]  # of each layer's input channels, by the layer's name


class IntegerLayer(NamedTuple):
    weight: NDArray[np.int8]
    scales: NDArray[np.float32]  # There is one for each output channel.
    bias: NDArray[np.int32]
    bias_scales: NDArray[np.float32]


def quantize(
    folding: Folding, original_weights: Mapping[str, Tensor], calibration: Pixels
) -> QuantizedModel:
    """Each grid spans every value that was seen. Clipping outliers was tried, and lost accuracy."""
    network, weights = folding.network, folding.weights(original_weights)
    statistics = calibrate(folding, weights, spread(calibration, _CALIBRATION_IMAGES))
    factors = [torch.ones(node.shape[0]) for node in network.nodes]
    if len(calibration) > 1:  # One image, as for a file that is only timed, shows no ranges.
        noises = sensitivities(network, weights, spread(calibration, _SENSITIVITY_IMAGES))
        factors = channel_factors(network, statistics, noises)
    input_means = {}
    for (name, op, inputs, _), factor in zip(network.nodes, factors, strict=True):
        if isinstance(op, LAYERS):
            keys, source = (f"{name}.weight", f"{name}.bias"), inputs[0]
            rescaled = rescaled_layer(weights[keys[0]], weights[keys[1]], factors[source], factor)
            weights.update(zip(keys, rescaled, strict=True))
            input_means[name] = statistics[source].mean / factors[source]
    owners = grid_owners(network)
    lows, highs = dict.fromkeys(owners, 0.0), dict.fromkeys(owners, 0.0)
    for owner, (low, high, _), factor in zip(owners, statistics, factors, strict=True):
        if not (low + high).isfinite().all():
            raise ValueError("its activations are not finite")
        lows[owner] = min(lows[owner], float((low / factor).min()))
        highs[owner] = max(highs[owner], float((high / factor).max()))
    grids = [Grid.spanning(lows[owner], highs[owner]) for owner in owners]
    return QuantizedModel(network, weights, grids, input_means)


def integer_layer(
    weight: Tensor, bias: Tensor, input_grid: Grid, input_mean: Tensor | None, largest: int
) -> IntegerLayer:
    """Rounds the weights to integers of at most `largest`, with a scale for each filter.

    The bias makes up for the mean error that the rounding adds (Nagel et al., 2019).
    """
    scales = weight.flatten(1).abs().amax(1) / largest
    # A filter that has withered leaves a bias that would overflow at the filter's own scale.
    scales = scales.maximum(bias.abs() / (input_grid.scale * _MAX_BIAS)).clamp_min(
        _MIN_WEIGHT_SCALE
    )
    by_filter = scales.view(-1, *[1] * (weight.ndim - 1))
    integers = (weight / by_filter).round()
    if input_mean is not None:
        bias = bias + times_inputs(weight - integers * by_filter, input_mean).flatten(1).sum(1)
    bias_scales = scales * input_grid.scale
    return IntegerLayer(
        integers.to(torch.int8).numpy(),
        scales.numpy(),
        (bias / bias_scales).round().to(torch.int32).numpy(),
        bias_scales.numpy(),
    )
