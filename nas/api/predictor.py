"""The entry points that use a trained network: a run's pick, or an export."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evaluators.data import DataSource
from nas.api import entry_point
from nas.files import PathLike
from nas.options.declaration import parsed
from nas.progress import Progress
from nas.runs.results import Pick
from search_spaces.errors import InputError

if TYPE_CHECKING:
    from evaluators.prediction.familiarity import Familiarity


class Predictor:
    """Loads a run's pick or an export once, for an application that predicts again and again."""

    def __init__(self, model: PathLike, pick: Pick = None, device: str = "auto") -> None:
        from nas.models.deployed import open_deployed

        self._folder = Path(model)
        self._deployed = open_deployed(self._folder, pick, device)

    @property
    def classes(self) -> list[str]:
        """The names of the classes, in the order of the network's outputs."""
        return list(self._deployed.classes)

    @entry_point
    def predict(
        self, images: Any, *, threshold: float | None = None, unfamiliar: bool = False
    ) -> list[dict[str, Any]]:
        """Returns a dict for each image, as `nas.predict` does."""
        return list(self.stream(images, threshold=threshold, unfamiliar=unfamiliar))

    @entry_point
    def stream(
        self,
        images: Any,
        *,
        threshold: float | None = None,
        unfamiliar: bool = False,
        quiet: bool = True,
    ) -> Iterator[dict[str, Any]]:
        """Yields those dicts as they are ready, and reads only a few batches ahead."""
        from nas.reports.prediction import predictions

        threshold = parsed("threshold", threshold)
        with Progress(quiet) as progress:
            familiarity = self._familiarity if unfamiliar else None
            yield from predictions(self._deployed, images, threshold, familiarity, progress)

    @cached_property
    def _familiarity(self) -> "Familiarity":
        from nas.models.familiar import load_familiarity

        return load_familiarity(self._deployed, self._folder)


@entry_point
def predict(
    model: PathLike,
    images: Any,
    *,
    pick: Pick = None,
    threshold: float | None = None,
    unfamiliar: bool = False,
    device: str = "auto",
    quiet: bool = False,
) -> list[dict[str, Any]]:
    """Returns a dict for each image, with its "path", "label", "confidence" and "scores".

    `images` is a file, a folder, a Pillow image, an array, or any iterable of those. Below the
    `threshold` of confidence, the label is None. `unfamiliar` adds a key of that name, which is
    true for an image unlike the training data. An unreadable file has an "error", and no answers.
    """
    predictor = Predictor(model, pick, device)
    return list(predictor.stream(images, threshold=threshold, unfamiliar=unfamiliar, quiet=quiet))


@entry_point
def evaluate(
    model: PathLike,
    data: Any = None,
    *,
    pick: Pick = None,
    device: str = "auto",
    label: str | None = None,
    group: str | None = None,
    split: str | None = None,
    brief: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Measures a run's pick or an export on the data's test split, or else on all of it.

    Images that were used to train or choose the network are not measured on. They are searched for
    wrong labels instead, unless the report is to be `brief`. A run's own data is the default.
    """
    from nas.models.deployed import open_deployed
    from nas.reports import evaluation

    deployed, labels = open_deployed(Path(model), pick, device), parsed("label", label)
    source = DataSource(data, labels or (), group, split)
    if run := deployed.loaded.run:
        source = run.settings.data_source(data, labels, group, split)
    if source.location is None:
        raise InputError(f"{model} does not record where its images are; give --data")
    with Progress(quiet) as progress:
        return evaluation.evaluate(deployed, source, progress, brief=brief).report
