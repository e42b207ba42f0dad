"""What every data source is reduced to before anything is decoded."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

TRAIN, VAL, TEST = "train", "val", "test"
SPLIT_NAMES = {
    "train": TRAIN,
    "training": TRAIN,
    "val": VAL,
    "valid": VAL,
    "validation": VAL,
    "dev": VAL,
    "test": TEST,
    "testing": TEST,
}


class Example(NamedTuple):
    name: str  # where the user can find it
    source: Path | bytes | NDArray[np.uint8]  # a file, a file's content, or pixels
    label: str
    split: str | None = None

    def read(self) -> tuple[bytes, Image.Image]:
        """The bytes that identify the image, and the image, not yet decoded."""
        if isinstance(self.source, np.ndarray):
            return self.source.tobytes(), Image.fromarray(self.source)
        content = self.source.read_bytes() if isinstance(self.source, Path) else self.source
        return content, Image.open(io.BytesIO(content))


class Listing(NamedTuple):
    examples: list[Example]
    classes: list[str]  # in the order of the logits
