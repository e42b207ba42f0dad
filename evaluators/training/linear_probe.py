"""Fitting a new classifier to a trained network's frozen features, which takes seconds."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

from evaluators.data.pixels import Pixels, resize
from evaluators.model import Model
from evaluators.tasks import Loss
from evaluators.training.frozen_norms import freeze_norms
from evaluators.training.inference import inference_batch
from evaluators.training.placement import as_input, place
from evaluators.training.weight_sharing import inherit
from search_spaces.backends.module import NetworkModule

# The penalty is on the weights of standardised features, against the summed loss. Of 3, 30 and 300,
# the last did best for four backbones on 1,000 photos of flowers. The others were chosen by hand.
_WEIGHT_PENALTY = 300.0
_MIN_DEVIATION = 0.1  # This share of the mean deviation is added, so dead features stay quiet.
_ITERATIONS = 30
_FOLDS = 4


class Probe(NamedTuple):
    model: Model  # It has the fitted classifier.
    loss: float  # This is cross-validated on the same images. It is smoother than an accuracy.


def linear_probe(
    model: Model, pixels: Pixels, labels: Tensor, loss: Loss, device: torch.device
) -> Probe:
    """Fits the classifier of a `model` that lacks its weights. It must be a linear layer."""
    network = model.network
    assert network.classifier
    with torch.random.fork_rng(devices=[]):
        module = NetworkModule(network)
    inherit(module, model.weights)
    features = _features(place(module.eval(), device), pixels, device)
    deviation, mean = torch.std_mean(features, 0)
    deviation += _MIN_DEVIATION * deviation.mean() + 1e-12
    features = (features - mean) / deviation

    folds, outputs = torch.arange(len(labels)) % _FOLDS, torch.empty(len(labels), network.classes)
    for fold in range(_FOLDS):
        weight, bias = _fit(features[folds != fold], labels[folds != fold], network.classes, loss)
        outputs[folds == fold] = features[folds == fold] @ weight.T + bias
    weight, bias = _fit(features, labels, network.classes, loss)
    weight /= deviation
    name = network.nodes[network.classifier].name
    head = {f"{name}.weight": weight, f"{name}.bias": bias - weight @ mean}
    return Probe(Model(network, model.weights | head), float(loss(outputs, labels)))


@torch.no_grad()
def _features(module: NetworkModule, pixels: Pixels, device: torch.device) -> Tensor:
    network = module.network
    freeze_norms(module)
    taps, parts = network.nodes[network.classifier or 0].inputs, []
    for batch in pixels.split(inference_batch(network, device)):
        images = as_input(resize(batch, network.input[1:]), device)
        parts.append(module.forward_with_features(images, taps)[0].flatten(1).cpu())
    return torch.cat(parts)


def _fit(features: Tensor, labels: Tensor, classes: int, loss: Loss) -> tuple[Tensor, Tensor]:
    """Returns the weight and the bias. PyTorch's own optimisers would import its compiler."""

    def objective(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        head = torch.tensor(flat, dtype=torch.float32).view(classes, -1).requires_grad_()
        weight, bias = head[:, :-1], head[:, -1]
        with torch.enable_grad():
            penalty = _WEIGHT_PENALTY / len(labels) / 2 * weight.square().sum()
            total = loss(features @ weight.T + bias, labels) + penalty
            (gradient,) = torch.autograd.grad(total, head)
        return total.item(), gradient.flatten().double().numpy()

    start = np.zeros(classes * (features.shape[1] + 1))
    result = minimize(
        objective, start, jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS}
    )
    head = torch.tensor(result.x, dtype=torch.float32).view(classes, -1)
    return head[:, :-1].contiguous(), head[:, -1].contiguous()
