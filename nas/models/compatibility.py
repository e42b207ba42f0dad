"""Whether a trained model already solves a data set's task, and whether it has seen its images."""

from typing import NamedTuple

import torch

from evaluators.data.dataset import Dataset
from evaluators.model import Model
from evaluators.tasks import Task
from evaluators.training.distillation import as_seen_by
from evaluators.training.inference import outputs_of
from nas.models.loader import LoadedModel, unknown_past
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape
from search_spaces.graph.rewriting import as_logits
from search_spaces.importing import with_input_normalization
from search_spaces.spaces.space import TaskShape

# These three were chosen by hand.
_CHECKED_IMAGES = 256
_LEAD_OVER_GUESSING = 0.25  # of the way from guessing to being always right
_CLEAR_GAIN = 0.01  # that a normalisation must bring, in the task's first metric


class Checked(NamedTuple):
    model: Model
    mismatch: str | None  # why its outputs are not this data's classes, if they are not
    notes: list[str]
    caveats: list[str]  # why results on this data may be too good


def trained_model(loaded: LoadedModel, task: TaskShape, input: Shape | None = None) -> Model:
    """Returns it at its own size if it is stored, or else at `input` or near the task's."""
    if not loaded.trained:
        raise InputError(f"{loaded.name} has no trained weights; `nas train` gives it some")
    model = loaded.sized_for(input) if input and not loaded.is_stored else loaded.nearest_to(task)
    return model._replace(network=as_logits(model.network))


def check_against(loaded: LoadedModel, model: Model, data: Dataset, task: Task) -> Checked:
    """A model that does not name its classes is tried on some of the training images."""
    mismatch, notes = None, list[str]()
    if model.network.classes != len(data.classes):
        mismatch = f"it has {model.network.classes:,} classes, and the data {len(data.classes):,}"
    elif loaded.classes is None:
        model, mismatch, notes = _tried(loaded, model, data, task)
    elif list(loaded.classes) != data.classes:
        mismatch = "its classes have other names"
    caveats = list(loaded.caveats)
    if not _has_known_past(loaded, data):
        caveats.append(unknown_past(loaded.name))
    return Checked(model, mismatch, notes, caveats)


def _has_known_past(loaded: LoadedModel, data: Dataset) -> bool:
    if loaded.data_digest == data.digest:
        return True
    if loaded.run and not loaded.run.folder.provenance_file.exists():
        # Its digests do not recognise the same pictures once they are saved another way.
        return bool(data.recognised) or loaded.classes != data.classes
    return loaded.provenance is not None


def _tried(
    loaded: LoadedModel, model: Model, data: Dataset, task: Task
) -> tuple[Model, str | None, list[str]]:
    """Returns the model with the normalisation that suits it best, any mismatch, and notes."""
    rows = slice(None, None, max(1, len(data.train) // _CHECKED_IMAGES))
    pixels = as_seen_by(model.network, data.train.pixels[rows])
    labels, metric = data.train.labels[rows], task.metrics[0]

    def score(version: Model) -> float:
        outputs = outputs_of(version.module(), pixels, torch.device("cpu"))
        return metric.score(task.assess(outputs, labels, len(data.classes)).metrics[metric.name])

    best, best_score, notes = model, score(model), []
    needed = best_score + _CLEAR_GAIN
    normalizations = _normalizations(pixels) if loaded.may_expect_standardised else {}
    for name, (mean, std) in normalizations.items():
        version = Model(*with_input_normalization(*model, mean, std))
        if (reached := score(version)) > max(needed, best_score):
            best, best_score = version, reached
            notes = [f"{loaded.name} does best on {name}, so that normalisation is built in."]
    chance = metric.score(task.chance(metric.name, labels))
    perfect = 1 if metric.higher_is_better else 0
    if best_score > chance + _LEAD_OVER_GUESSING * (perfect - chance):
        return best, None, notes
    mismatch = (
        f"its {metric.label} on the training images is only {metric.format(abs(best_score))}; it "
        "must take images in [0, 1], with its classes in alphabetical or numerical order"
    )
    return model, mismatch, []


def _normalizations(pixels: torch.Tensor) -> dict[str, tuple[list[float], list[float]]]:
    """Returns the means and deviations that models are usually trained behind."""
    std, mean = torch.std_mean(pixels / 255, dim=(0, 2, 3))
    return {
        "images standardised as for ImageNet": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        "images in [-1, 1]": ([0.5], [0.5]),
        "images standardised by this data's statistics": (mean.tolist(), (std + 1e-6).tolist()),
        "images in [0, 255]": ([0.0], [1 / 255]),
    }
