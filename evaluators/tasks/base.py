"""The interface between a task and the trainer, the search and the reports."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import nan
from typing import TYPE_CHECKING, Any, NamedTuple

from search_spaces.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

# A loss takes a batch's outputs and labels, and returns one number.
Loss = Callable[["Tensor", "Tensor"], "Tensor"]
# Findings describe some images of a set, by their rows. The most notable comes first.
Findings = dict[int, dict[str, Any]]


class Metric(NamedTuple):
    """A figure that says how good a network's predictions are."""

    name: str  # The JSON keys are f"val_{name}" and f"test_{name}".
    label: str  # Reports print this.
    higher_is_better: bool = True
    is_share: bool = True  # A share is shown as a percentage.

    def format(self, value: float) -> str:
        return f"{value:.1%}" if self.is_share else f"{value:.4g}"

    def score(self, value: float) -> float:
        """Returns the value, negated if lower is better, so that the best score is the highest."""
        return value if self.higher_is_better else -value


class Assessment(NamedTuple):
    """How a network did on one set of images."""

    metrics: dict[str, float]  # There is a value for the name of each of the task's metrics.
    details: dict[str, Any]  # These can be written as JSON.
    temperature: float | None = None  # Dividing the outputs by this would calibrate them.


class Augmentation(NamedTuple):
    """The changes that the trainer may make to the training images."""

    mirrorable: Tensor  # This holds one boolean for each image.
    shifts: bool = False
    erases: bool = False


class Movement(NamedTuple):
    """How each image of a batch was moved: first mirrored from left to right, then shifted."""

    mirrored: Tensor
    down: Tensor  # The shifts are in pixels, and may be negative.
    right: Tensor
    size: tuple[int, ...]  # The images have this height and width.


class Task(ABC):
    """What a network predicts, how it learns that, and how its predictions are assessed.

    Labels are one tensor with a row for each image. A row has a fixed shape, and may be a class, a
    vector, a mask or a padded list of boxes. Outputs are what the network returns, undecoded.

    A task holds no state, because it is pickled to the workers and shared between trainings. Its
    losses and `move_labels` run on the training device at each step, so they must not read a
    tensor's value: that would wait for a GPU, and could not be replayed from a CUDA graph.
    """

    name: str
    metrics: tuple[Metric, ...]  # The first is the default objective.
    missing_label: float = nan  # This fills the labels of images that only a teacher answers.

    def metric(self, name: str) -> Metric:
        """Returns the metric of this name. A hyphen may stand for an underscore."""
        for metric in self.metrics:
            if metric.name == name.replace("-", "_"):
                return metric
        names = ", ".join(metric.name.replace("_", "-") for metric in self.metrics)
        raise InputError(f"the task {self.name} has no metric {name!r}; choose from: {names}")

    @abstractmethod
    def assess(self, outputs: Tensor, labels: Tensor, classes: int) -> Assessment:
        """Computes every metric from the outputs for a whole set of images."""

    @abstractmethod
    def interval(self, metric: str, value: float, images: int) -> tuple[float, float]:
        """Returns the 95% confidence interval of a value that was measured on so many images."""

    @abstractmethod
    def chance(self, metric: str, labels: Tensor) -> float:
        """Returns the best value that a network can reach if it ignores the image."""

    @abstractmethod
    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Returns a batch's mean loss. An image with `missing_label` must add nothing to it."""

    def loss_for(self, objective: str, train_labels: Tensor) -> Loss:
        """Returns the loss that best serves this metric on this training set."""
        return self.loss

    def initial_bias(self, objective: str, train_labels: Tensor, classes: int) -> Tensor | None:
        """Returns what to add to a new head's bias, so that it starts at the best constant."""
        return None

    def distillation_loss(self, outputs: Tensor, teacher_outputs: Tensor, method: str) -> Tensor:
        """Returns how far a student is from its teacher. `method` is the user's choice of loss."""
        return (outputs - teacher_outputs).square().mean()

    def subnet_loss(self, outputs: Tensor, supernet_outputs: Tensor) -> Tensor:
        """Returns how far a subnet is from the largest network that shares its weights."""
        return (outputs - supernet_outputs).square().mean()

    def augmentation(self, labels: Tensor, mirrorable_classes: Tensor) -> Augmentation:
        """Says how the images may be changed. By default they are not, which suits any label."""
        return Augmentation(mirrorable_classes.new_zeros(len(labels)))

    def move_labels(self, labels: Tensor, movement: Movement) -> Tensor:
        """Returns a batch's labels for its moved images. Masks and boxes have to move with them."""
        return labels

    def decode(self, outputs: Tensor) -> Tensor:
        """Turns outputs into predictions, in the form that the labels have."""
        return outputs

    def predictions(
        self, outputs: Tensor, classes: Sequence[str], threshold: float | None
    ) -> list[dict[str, Any]]:
        """Returns what `nas predict` says of each image, as JSON. `classes` names the outputs."""
        rows = self.decode(outputs).tolist()
        return [{"values": dict(zip(classes, row, strict=True))} for row in rows]

    def analyze(self, outputs: Tensor, labels: Tensor, classes: Sequence[str]) -> dict[str, Any]:
        """Returns the task's own parts of an evaluation and of a model card, as JSON."""
        return {}

    def mistakes(self, outputs: Tensor, labels: Tensor, classes: Sequence[str]) -> Findings:
        """Returns the held-out images that the network got wrong."""
        return {}

    def suspects(self, features: Tensor, labels: Tensor, classes: Sequence[str]) -> Findings:
        """Returns the training images whose labels may be wrong, each with its "doubt"."""
        return {}
