"""Choosing how images of more than 8 bits are brought down to 8.

One rule serves the whole data set. Scaling each image by its own range would erase a label such as
an absolute temperature, and so would clipping the rare values, which may be the hot spots.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evaluators.data.resizing import ValueRange

# These were chosen by hand.
_VALUES_PER_IMAGE = 1000
_BULK = (5, 95)  # the percentiles between which the bulk of the pixels lie
_MIN_BULK_SHARE = 1 / 8  # of the range, which gives the bulk 32 greys
_MIN_SHARE_OF_DEFAULT = 1 / 2  # data that fills this much of its type's usual range keeps that


def fit_value_range(images: Iterable[NDArray[Any]]) -> ValueRange:
    """Returns the values that become black and white, or None if `fit_image`'s default will do.

    Outliers, such as dead pixels or a mark for missing data, can leave the bulk of the pixels only
    a few greys. The bulk's own limits are then added, which gives it the middle third of the greys.
    """
    samples, extremes = [], []
    default_white = 1
    rng = np.random.default_rng(0)
    for image in images:
        finite = image[np.isfinite(image)]
        if finite.size:
            samples.append(finite[rng.integers(finite.size, size=_VALUES_PER_IMAGE)])
            extremes += [float(finite.min()), float(finite.max())]
        if image.dtype.kind != "f":
            default_white = 65535
    if len(set(extremes)) < 2:
        return None
    low, high = min(extremes), max(extremes)
    values = np.concatenate(samples, dtype=np.float64)
    inner = values[(low < values) & (values < high)]  # a mark for missing data may be most pixels
    if inner.size:
        bulk_low, bulk_high = np.percentile(inner, _BULK).tolist()
        if 0 < bulk_high - bulk_low < _MIN_BULK_SHARE * (high - low):
            return low, bulk_low, bulk_high, high
    fits_default = low >= 0 and high <= default_white
    if fits_default and high - low >= _MIN_SHARE_OF_DEFAULT * default_white:
        return None
    return low, high
