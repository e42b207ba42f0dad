"""Learning from a teacher's answers, and from its feature maps."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from evaluators.data.pixels import Pixels, resize
from evaluators.model import Model
from evaluators.tasks import Task
from evaluators.training import ATTENTION, HINTS, SOFT
from evaluators.training.inference import inference_batch
from evaluators.training.placement import place
from evaluators.training.precision import Precision
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape
from search_spaces.surgery.layers import stage_ends

# These were chosen by hand. The weights are relative to the loss on the teacher's outputs.
LABEL_WEIGHT = 0.3
_HINT_WEIGHT = 1.0
_ATTENTION_WEIGHT = 1.0
_PAIRED_STAGES = 3  # The feature maps of so many final stages are compared.
_RIDGE = 1e-3


class Distillation(NamedTuple):
    teacher: Model
    method: str = SOFT
    unlabelled: Pixels | None = None  # These have the size that the data is held at.

    def input_for(self, student: Network, held: Shape) -> Shape:
        """Returns the batches' shape, so that the teacher sees all it can of the `held` images."""
        sides = max(student.input[1:], min(held[1:], self.teacher.network.input[1:]))
        return (student.input[0], *sides)


class Distiller:
    """The teacher sees each augmented batch, so its answers always match the student's view."""

    def __init__(
        self, distillation: Distillation, student: Network, task: Task, device: torch.device
    ) -> None:
        self.method = distillation.method
        self._task = task
        self._precision = Precision.of(device)
        self._teacher = place(distillation.teacher.module(), device)
        self._chunk = inference_batch(self._teacher.network, device)
        self.taps: list[int] = []
        self._teacher_taps: list[int] = []
        if self.method in (HINTS, ATTENTION):
            student_ends, teacher_ends = stage_ends(student), stage_ends(self._teacher.network)
            count = min(len(student_ends), len(teacher_ends), _PAIRED_STAGES)
            self.taps = student_ends[len(student_ends) - count :]
            self._teacher_taps = teacher_ends[len(teacher_ends) - count :]

    def loss(self, images: Tensor, maps: list[Tensor], outputs: Tensor) -> Tensor:
        """Returns the student's distance from the teacher. `maps` are its values at `taps`."""
        with torch.no_grad():
            chunks = [
                self._precision.run(self._teacher.forward_with_features, chunk, self._teacher_taps)
                for chunk in as_seen_by(self._teacher.network, images).split(self._chunk)
            ]
            *teacher_maps, teacher_outputs = map(torch.cat, zip(*chunks, strict=True))
        loss = self._task.distillation_loss(outputs, teacher_outputs, self.method)
        compare = _hint_loss if self.method == HINTS else _attention_loss
        for student, teacher in zip(maps, teacher_maps, strict=True):
            loss = loss + compare(student, resize(teacher, student.shape[2:])) / len(maps)
        return loss


def as_seen_by(network: Network, images: Tensor) -> Tensor:
    """Returns the images at the network's input size, and with its number of channels."""
    channels, *sides = network.input
    if channels != images.shape[1]:
        images = images.float().mean(1, keepdim=True).expand(-1, channels, -1, -1)
    return resize(images, sides)


def _hint_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """This is FitNets (Romero et al., 2015), with the regressor solved for each batch."""
    x, y = (maps.movedim(1, -1).flatten(0, 2) for maps in (student, teacher))
    x, y = x - x.mean(0), y - y.mean(0)
    with torch.no_grad():
        gram = x.T @ x
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-12)
        regressor = torch.linalg.solve(gram, x.T @ y)
    return _HINT_WEIGHT * F.mse_loss(x @ regressor, y) / (y.square().mean() + 1e-12)


def _attention_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """Compares where in the image the channels respond (Zagoruyko and Komodakis, 2017)."""
    x, y = (F.normalize(maps.square().mean(1).flatten(1)) for maps in (student, teacher))
    return _ATTENTION_WEIGHT * (x - y).square().sum(1).mean()
