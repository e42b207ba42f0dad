"""Tells whether an image is like the training data, by its features' Mahalanobis distance.

The method follows Lee et al., 2018. The covariance has a few principal directions and one variance
for all the others, so that a few hundred images are enough to fit it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from evaluators.prediction.features import deviations

_DIRECTIONS = 32  # With the last layer alone, 8 flagged fewer photos, and 64 about as many.
_FALSE_ALARMS = 0.05  # This is the customary share of familiar images to flag.


class Familiarity(NamedTuple):
    """It holds statistics of many images, and the features of none."""

    mean: Tensor
    scale: Tensor
    directions: Tensor
    variances: Tensor  # There is one for each direction, and a last one for all that remains.
    limit: Tensor

    @classmethod
    def fit(cls, train: Tensor, val: Tensor) -> "Familiarity":
        """The limit comes from validation, since the training images lie closer than new ones."""
        mean, scale = train.mean(0), deviations(train)
        _, lengths, directions = torch.linalg.svd((train - mean) / scale, full_matrices=False)
        count, squares = min(_DIRECTIONS, len(lengths) // 2), lengths.square() / len(train)
        rest = squares[count:].sum() / (len(mean) - count)
        variances = torch.cat([squares[:count], rest[None]]) + torch.finfo().eps
        fitted = cls(mean, scale, directions[:count].contiguous(), variances, torch.zeros(()))
        limit = fitted.distances(val).quantile(1 - _FALSE_ALARMS, interpolation="higher")
        return fitted._replace(limit=limit)

    def distances(self, features: Tensor) -> Tensor:
        centred = (features - self.mean) / self.scale
        along = (centred @ self.directions.T).square()
        rest = centred.square().sum(1) - along.sum(1)
        return (torch.cat([along, rest[:, None]], 1) / self.variances).sum(1)

    def is_unfamiliar(self, features: Tensor) -> Tensor:
        return self.distances(features) > self.limit
