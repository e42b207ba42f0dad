"""Going on from a trained model after images or classes were added, and comparing the two."""

from collections.abc import Sequence

import torch
from torch import Tensor

from evaluators.model import Model
from evaluators.training.inference import outputs_of
from nas.execution.open_run import OpenRun
from nas.runs.state import ComparedPart, Comparison


def with_class_names(model: Model, old: Sequence[str], new: Sequence[str]) -> Model:
    """Returns the model for the `new` classes. Those that it knows keep their weights.

    Any other class starts as the mean of the old ones, so that it changes no answer at first.
    """
    prefixes, rows = model.network.classifier_prefixes, _positions(old, new)
    weights = {
        key: torch.cat([value, value.mean(0, keepdim=True)])[rows]
        if key.startswith(prefixes) and value.shape[:1] == (len(old),)
        else value
        for key, value in model.weights.items()
    }
    return Model(model.with_classes(len(new)).network, weights)


def compare(run: OpenRun, name: str, old: Model, classes: Sequence[str], new: Model) -> Comparison:
    """Runs both float models on the test images, of which neither has seen any."""
    data, setup = run.inputs.data, run.inputs.setup
    rows = _positions(classes, data.classes)
    pixels, labels = data.test.exact(old.network.input)
    outputs = outputs_of(old.module(), pixels, setup.device)
    never = outputs.amin(1, keepdim=True) - 1  # The old model cannot answer with a new class.
    before = torch.cat([outputs, never], 1)[:, rows]
    after = outputs_of(new.module(), data.test.exact(new.network.input)[0], setup.device)

    metric = setup.task.metrics[0].name

    def row(subject: str, chosen: Tensor) -> ComparedPart:
        values = (
            setup.task.assess(each[chosen], labels[chosen], len(data.classes)).metrics[metric]
            for each in (before, after)
        )
        return ComparedPart(subject, int(chosen.sum()), *values)

    is_old = torch.tensor(rows)[labels] < len(classes)
    parts = {"all": torch.ones_like(is_old)}
    if is_old.any() and not is_old.all():
        parts |= {"old classes": is_old, "new classes": ~is_old}
    return Comparison(name, [row(subject, chosen) for subject, chosen in parts.items()])


def _positions(old: Sequence[str], new: Sequence[str]) -> list[int]:
    """Returns each new class's position among the old ones, or one past them if it has none."""
    numbers = {name: number for number, name in enumerate(old)}
    return [numbers.get(name, len(old)) for name in new]
