"""Making a classifier's confidences match how often it is right, and checking that they do."""

from typing import Any

import torch
from torch import Tensor

THRESHOLDS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)

_BINS = 15  # This is the number of Guo et al., 2017.
# These were chosen by hand. The limit keeps the weights of a network that only guesses trainable.
_MAX_TEMPERATURE = 8.0
_MAX_FITTED_LOGITS = 5_000_000
_BISECTIONS = 14


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Returns the divisor of the logits that makes the labels likeliest (Guo et al., 2017).

    As in Platt, 1999, the labels are doubted by about one image in all. A network that makes no
    mistake here would otherwise become infinitely sure.
    """
    step = 1 + logits.numel() // _MAX_FITTED_LOGITS
    logits, labels = logits[::step].float(), labels[::step]
    doubt = 1 / (len(labels) + 2)
    wanted = (1 - doubt) * logits.gather(1, labels[:, None]).mean() + doubt * logits.mean()
    low, high = 1 / _MAX_TEMPERATURE, _MAX_TEMPERATURE
    for _ in range(_BISECTIONS):
        # The likelihood peaks where the expected logit equals that of the labels.
        middle = (low * high) ** 0.5
        expected = ((logits / middle).softmax(1) * logits).sum(1).mean()
        low, high = (middle, high) if expected > wanted else (low, middle)
    return float(round(middle, 2))  # Rounding leaves calibrated weights exactly as they are.


def calibration_error(confidences: Tensor, is_right: Tensor) -> float:
    """Returns the expected calibration error: the mean gap between confidence and accuracy."""
    bins = (confidences * _BINS).long().clamp(0, _BINS - 1)
    gaps = torch.zeros(_BINS).index_add(0, bins, confidences - is_right.float())
    return float(gaps.abs().sum()) / len(confidences)


def threshold_table(confidences: Tensor, is_right: Tensor) -> list[dict[str, Any]]:
    """Returns the share of images that reach each threshold, and the accuracy on those."""
    answers = {threshold: is_right[confidences >= threshold] for threshold in THRESHOLDS}
    return [
        {
            "threshold": threshold,
            "coverage": len(answered) / len(is_right),
            "accuracy": int(answered.sum()) / len(answered) if len(answered) else None,
        }
        for threshold, answered in answers.items()
    ]
