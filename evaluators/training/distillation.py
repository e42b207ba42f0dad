"""Learning from a teacher's answers, and from its feature maps."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from evaluators.data.pixels import Pixels, resize
from evaluators.tasks import Task
from evaluators.training import ATTENTION, HINTS, SOFT
from evaluators.training.inference import inference_batch
from evaluators.training.model import Model
from evaluators.training.placement import place
from evaluators.training.precision import Precision
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape
from search_spaces.surgery.layers import stage_ends

LABEL_WEIGHT = 0.3  # beside the teacher's answers
_HINT_WEIGHT, _ATTENTION_WEIGHT = 1.0, 1.0
_PAIRED_STAGES = 3
_RIDGE = 1e-3


class Distillation(NamedTuple):
    teacher: Model
    method: str = SOFT
    unlabelled: Pixels | None = None  # bytes, at the size that the data is held at

    def input_for(self, student: Network, held: Shape) -> Shape:
        """The batches' size: the teacher is to see as much of the `held` images as it can."""
        sides = max(student.input[1:], min(held[1:], self.teacher.network.input[1:]))
        return (student.input[0], *sides)


class Distiller:
    """The teacher sees each augmented batch, so its answers always match the student's view."""

    def __init__(
        self, distillation: Distillation, student: Network, task: Task, device: torch.device
    ) -> None:
        self._task = task
        self.method, self._precision = distillation.method, Precision.of(device)
        self._teacher = place(distillation.teacher.module(), device)
        self._chunk = inference_batch(self._teacher.network, device)
        ours, theirs = stage_ends(student), stage_ends(self._teacher.network)
        count = min(len(ours), len(theirs), _PAIRED_STAGES) * (self.method in (HINTS, ATTENTION))
        self.taps, self._taps = ours[len(ours) - count :], theirs[len(theirs) - count :]

    def loss(self, images: Tensor, maps: list[Tensor], logits: Tensor) -> Tensor:
        """`maps` are the student's values at `taps`."""
        with torch.no_grad():
            chunks = [
                self._precision.run(self._teacher.forward_with_features, chunk, self._taps)
                for chunk in as_seen_by(self._teacher.network, images).split(self._chunk)
            ]
            *wanted, answers = map(torch.cat, zip(*chunks, strict=True))
        loss = self._task.distillation_loss(logits, answers, self.method)
        compare = _hint_loss if self.method == HINTS else _attention_loss
        for ours, theirs in zip(maps, wanted, strict=True):
            loss = loss + compare(ours, resize(theirs, ours.shape[2:])) / len(maps)
        return loss


def as_seen_by(network: Network, images: Tensor) -> Tensor:
    channels, *sides = network.input
    if channels != images.shape[1]:
        images = images.float().mean(1, keepdim=True).expand(-1, channels, -1, -1)
    return resize(images, sides)


def _hint_loss(ours: Tensor, theirs: Tensor) -> Tensor:
    """FitNets (Romero et al., 2015). The regressor is solved for each batch, and not trained."""
    x, y = (one.movedim(1, -1).flatten(0, 2) for one in (ours, theirs))
    x, y = x - x.mean(0), y - y.mean(0)
    with torch.no_grad():
        gram = x.T @ x
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-12)
        regressor = torch.linalg.solve(gram, x.T @ y)
    return _HINT_WEIGHT * F.mse_loss(x @ regressor, y) / (y.square().mean() + 1e-12)


def _attention_loss(ours: Tensor, theirs: Tensor) -> Tensor:
    """Zagoruyko and Komodakis, 2017: where in the image the channels respond."""
    x, y = (F.normalize(one.square().mean(1).flatten(1)) for one in (ours, theirs))
    return _ATTENTION_WEIGHT * (x - y).square().sum(1).mean()
