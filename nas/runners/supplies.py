"""The images that a worker needs, as plain arrays that processes can share."""

from collections.abc import Mapping
from typing import Any
from warnings import catch_warnings

import torch
from numpy.typing import NDArray
from torch import Tensor

from evaluators.data.dataset import Dataset, Images

Arrays = Mapping[str, NDArray[Any]]


def to_arrays(data: Dataset, unlabelled: Tensor | None) -> Arrays:
    """The test images stay with the driver."""
    pixels = {"train": data.train.pixels, "val": data.val.pixels, "unlabelled": unlabelled}
    tensors = {name: one.permute(0, 2, 3, 1) for name, one in pixels.items() if one is not None}
    tensors |= {"train_labels": data.train.labels, "val_labels": data.val.labels}
    tensors["mirrorable"] = data.mirrorable
    return {name: tensor.contiguous().numpy() for name, tensor in tensors.items()}


def from_arrays(arrays: Arrays) -> tuple[Dataset, Tensor | None]:
    """Without copies."""
    with catch_warnings(action="ignore"):  # that they are read-only
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    tensors |= {name: one.permute(0, 3, 1, 2) for name, one in tensors.items() if one.ndim == 4}
    train, val = (Images((), tensors[name], tensors[f"{name}_labels"]) for name in ("train", "val"))
    classes = [str(number) for number in range(len(tensors["mirrorable"]))]
    data = Dataset(classes, train, val, Images((), val.pixels[:0], val.labels[:0]), [])
    data.mirrorable = tensors["mirrorable"]
    return data, tensors.get("unlabelled")
