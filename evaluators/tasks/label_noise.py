"""Predicts each training image's class from the other images, to find labels that are wrong.

The network's own answers would not do, since a few epochs teach it the wrong labels too.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from evaluators.prediction.features import deviations
from evaluators.tasks.confidence import fit_temperature

_RIDGE = 0.5  # This and the kernel were chosen on flowers, with 2% of the labels changed.
_LOGIT_SCALE = 8.0  # This brings the regression's outputs within the reach of a temperature.


def second_opinion(features: Tensor, labels: Tensor) -> Tensor:
    """Returns class probabilities by kernel ridge regression, each from the other images alone."""
    points = normalize((features - features.mean(0)) / deviations(features))
    gram = (points @ points.T).sub_(1).exp_()  # For unit vectors, this is a Gaussian kernel.
    gram.diagonal().add_(_RIDGE)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
    targets = one_hot(labels).float()
    residuals = inverse @ (targets - targets.mean(0)) / inverse.diagonal()[:, None]
    logits = _LOGIT_SCALE * (targets - residuals)
    return (logits / fit_temperature(logits, labels)).softmax(1)
