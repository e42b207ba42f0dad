"""Whether a trained model already solves a data set's task, and whether it has seen its images."""

from typing import NamedTuple

import torch

from evaluators.data.dataset import Dataset
from evaluators.model import Model
from evaluators.tasks import Task
from evaluators.training.distillation import as_seen_by
from evaluators.training.inference import outputs_of
from nas.models.batch_norms import with_batch_norms
from nas.models.class_order import (
    cross_reordered,
    matching_order,
    order_by_name,
    reordered,
    with_two_logits,
)
from nas.models.loader import LoadedModel, Normalization, unknown_past
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape
from search_spaces.graph.rewriting import as_logits
from search_spaces.importing import with_input_normalization
from search_spaces.spaces.space import TaskShape

# These were chosen by hand.
_CHECKED_IMAGES = 256
_LEAST_OF_A_CLASS = 4
_LEAD_OVER_GUESSING = 0.25  # of the way from guessing to being always right
_LEAD_TO_REORDER = 0.5  # It is larger, since some order suits even a model for another task.
_NAMED_CLASSES = 10
_CLEAR_GAIN = 0.01  # that a normalisation or an order must bring, in the task's first metric


class Checked(NamedTuple):
    model: Model
    mismatch: str | None  # why its outputs are not this data's classes, if they are not
    notes: list[str]
    caveats: list[str]  # why results on this data may be too good


class _Trial(NamedTuple):
    score: float
    model: Model
    notes: list[str]


def trained_model(loaded: LoadedModel, task: TaskShape, input: Shape | None = None) -> Model:
    """Returns it at its own size if it is stored, or else at `input` or near the task's."""
    if not loaded.trained:
        raise InputError(
            f"{loaded.name} has no trained weights; `nas train` gives it some. Or name a trained "
            "model: timm:NAME, torchvision:NAME, FILE.onnx, or FILE.py:NAME,weights=FILE"
        )
    model = loaded.sized_for(input) if input and not loaded.is_stored else loaded.nearest_to(task)
    return model._replace(network=as_logits(model.network))


def check_against(loaded: LoadedModel, model: Model, data: Dataset, task: Task) -> Checked:
    """Puts the model's outputs in the order of the data's classes, if they are those classes.

    A model that was trained elsewhere, or names no classes, is tried on some training images.
    """
    mismatch, notes = None, list[str]()
    if len(data.classes) == 2:
        model = with_two_logits(model)
    order = order_by_name(loaded.classes or (), data.classes)
    if model.network.classes != len(data.classes):
        mismatch = f"it has {model.network.classes:,} classes, and the data {len(data.classes):,}"
    elif loaded.is_imported or loaded.classes is None:
        model = reordered(model, order) if order else model
        model, mismatch, notes = _tried(loaded, model, data, task, knows_order=bool(order))
    elif list(loaded.classes) != data.classes:
        mismatch = "its classes have other names"
    if mismatch and loaded.assumed_normalization == ((0.0,), (1.0,)):
        notes.append(
            f"{loaded.name} is given images in [0, 1]. If it expects others, add mean= and std= to "
            "its name, or normalise in its forward."
        )
    if loaded.has_merged_norms:
        pixels = data.train.pixels[_sample(data.train.labels)]
        model = with_batch_norms(model, as_seen_by(model.network, pixels))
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
    loaded: LoadedModel, model: Model, data: Dataset, task: Task, knows_order: bool
) -> tuple[Model, str | None, list[str]]:
    """Returns the model with the normalisation and class order that suit it best.

    It also returns any mismatch, and notes.
    """
    rows = _sample(data.train.labels)
    pixels = as_seen_by(model.network, data.train.pixels[rows])
    labels, metric = data.train.labels[rows], task.metrics[0]

    def score(outputs: torch.Tensor) -> float:
        return metric.score(task.assess(outputs, labels, len(data.classes)).metrics[metric.name])

    chance = metric.score(task.chance(metric.name, labels))
    perfect = 1 if metric.higher_is_better else 0
    may_reorder = not knows_order and model.network.classifier is not None

    def trial(version: Model, notes: list[str]) -> _Trial:
        outputs = outputs_of(version.module(), pixels, torch.device("cpu"))
        plain = _Trial(score(outputs), version, notes)
        if not (may_reorder and outputs.isfinite().all()):
            return plain
        reached = score(cross_reordered(outputs, labels))
        if reached <= max(
            plain.score + _CLEAR_GAIN, chance + _LEAD_TO_REORDER * (perfect - chance)
        ):
            return plain
        order = matching_order(outputs, labels)
        names = [data.classes[label] for label in sorted(range(len(order)), key=order.__getitem__)]
        listed = ", ".join(names[:_NAMED_CLASSES]) + "…" * (len(names) > _NAMED_CLASSES)
        note = f"{loaded.name} gives its classes in the order {listed}, so they are reordered."
        return _Trial(reached, reordered(version, order), [*notes, note])

    best = trial(model, [])
    needed = best.score + _CLEAR_GAIN
    if loaded.assumed_normalization and needed < perfect:
        for name, wanted in _normalizations(pixels).items():
            version = _renormalized(model, loaded.assumed_normalization, wanted)
            note = f"{loaded.name} does best on {name}, so that normalisation is built in."
            if (attempt := trial(version, [note])).score > max(needed, best.score):
                best = attempt
    if best.score > chance + _LEAD_OVER_GUESSING * (perfect - chance):
        return best.model, None, best.notes
    mismatch = (
        f"its {metric.label} on the training images is only {metric.format(abs(best.score))}; if "
        "it was trained for these classes, give its --input size, and its mean= and std="
    )
    return model, mismatch, []


def _sample(labels: torch.Tensor) -> torch.Tensor:
    """Returns evenly spread rows, class by class, with a few of even the rarest class."""
    chosen = []
    for label in labels.unique():
        rows = (labels == label).nonzero()[:, 0]
        count = max(_LEAST_OF_A_CLASS, _CHECKED_IMAGES * len(rows) // len(labels))
        chosen.append(rows[torch.linspace(0, len(rows) - 1, min(count, len(rows))).round().long()])
    return torch.cat(chosen)


def _renormalized(model: Model, built_in: Normalization, wanted: Normalization) -> Model:
    """Undoes the normalisation that is built in, and puts the wanted one in front."""
    mean, std = (torch.tensor(statistic) for statistic in built_in)
    bare = with_input_normalization(*model, (-mean / std).tolist(), (1 / std).tolist())
    return Model(*with_input_normalization(*bare, *wanted))


def _normalizations(pixels: torch.Tensor) -> dict[str, Normalization]:
    """Returns the means and deviations that models are usually trained behind."""
    std, mean = torch.std_mean(pixels / 255, dim=(0, 2, 3))
    return {
        "images in [0, 1]": ([0.0], [1.0]),
        "images standardised as for ImageNet": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        "images in [-1, 1]": ([0.5], [0.5]),
        "images standardised by this data's statistics": (mean.tolist(), (std + 1e-6).tolist()),
        "images in [0, 255]": ([0.0], [1 / 255]),
    }
