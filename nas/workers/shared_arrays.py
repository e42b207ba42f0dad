"""The images that a worker needs, as plain arrays that processes can share."""

from collections.abc import Mapping
from typing import Any
from warnings import catch_warnings

import torch
from numpy.typing import NDArray
from torch import Tensor

from evaluators.data.dataset import Dataset, Images
from evaluators.data.pixels import Mapped, Pixels

Arrays = Mapping[str, NDArray[Any]]


def to_arrays(data: Dataset, unlabelled: Pixels | None) -> Arrays:
    """Returns the arrays for workers, which name neither the test images nor their labels."""
    arrays = {"mirrorable": data.mirrorable.numpy()}
    arrays |= {"train_labels": data.train.labels.numpy(), "val_labels": data.val.labels.numpy()}
    for name, pixels in (
        ("train", data.train.pixels),
        ("val", data.val.pixels),
        ("more", unlabelled),
    ):
        if isinstance(pixels, Mapped):  # The training and validation images share one store.
            arrays |= {_store(name): pixels.store, f"{name}_rows": pixels.rows}
        elif pixels is not None:
            arrays[name] = pixels.permute(0, 2, 3, 1).contiguous().numpy()
    return arrays


def from_arrays(arrays: Arrays) -> tuple[Dataset, Pixels | None]:
    """Rebuilds the dataset and the unlabelled images, without copying the arrays."""

    def tensor(name: str) -> Tensor:
        with catch_warnings(action="ignore"):  # PyTorch warns that the array is read-only.
            return torch.from_numpy(arrays[name])

    def pixels(name: str) -> Pixels:
        if name in arrays:
            return tensor(name).permute(0, 3, 1, 2)
        store = arrays[_store(name)]
        return Mapped(store, arrays[f"{name}_rows"], store.shape[1:3])

    train, val = (Images((), pixels(name), tensor(f"{name}_labels")) for name in ("train", "val"))
    classes = [str(number) for number in range(len(arrays["mirrorable"]))]
    data = Dataset(classes, train, val, Images((), val.pixels[:0], val.labels[:0]), [])
    data.mirrorable = tensor("mirrorable")
    return data, pixels("more") if arrays.keys() & {"more", "more_rows"} else None


def _store(name: str) -> str:
    return "more_store" if name == "more" else "store"
