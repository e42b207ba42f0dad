"""A trained network's predictions for new images, as a stream of rows."""

from collections.abc import Iterator
from typing import Any

from evaluators.prediction.familiarity import Familiarity
from evaluators.prediction.features import features_of
from evaluators.prediction.images import list_images, read_batches
from nas.models.deployed import Deployed
from nas.progress import Progress

Row = dict[str, Any]


def predictions(
    deployed: Deployed,
    images: Any,
    threshold: float | None,
    familiarity: Familiarity | None,
    progress: Progress,
) -> Iterator[Row]:
    """Yields a row for each image, in order. An unreadable one has an "error", and no answers."""
    batches = read_batches(list_images(images), deployed.input, **deployed.loaded.preprocessing)
    done = 0
    for names, faults, pixels in batches:
        rows = deployed.task.predictions(deployed.outputs(pixels), deployed.classes, threshold)
        if familiarity:
            features = features_of(deployed.module, pixels, deployed.device)
            flags = familiarity.is_unfamiliar(features).tolist()
            rows = [row | {"unfamiliar": flag} for row, flag in zip(rows, flags, strict=True)]
        for position, (name, row) in enumerate(zip(names, rows, strict=True)):
            if position in faults:
                yield {"path": name, **dict.fromkeys(row), "error": faults[position]}
            else:
                yield {"path": name, **row}
        done += len(names)
        progress.status(f"Predicted {done:,} images")
