import json
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from samples import small_network
from scipy.stats import binomtest
from torch.nn import functional as F

from evaluators.model import Model
from evaluators.tasks import CLASSIFY, Assessment, Augmentation, Metric, Task
from evaluators.training.batches import SHIFT_FROM_EPOCH, Batches
from evaluators.training.distillation import Distillation
from evaluators.training.inference import outputs_of
from evaluators.training.trainer import Job, train
from search_spaces.errors import InputError

CPU = torch.device("cpu")


class OneHot(Task):
    """Regression onto one-hot labels."""

    name = "one-hot"
    metrics = (Metric("mse", "squared error", higher_is_better=False, is_share=False),)

    def loss(self, outputs, labels):
        return F.mse_loss(outputs, F.one_hot(labels, outputs.shape[1]).float())

    def assess(self, outputs, labels, classes):
        return Assessment({"mse": float(self.loss(outputs, labels))}, {})

    def interval(self, metric, value, images):
        return value * (1 - 2.8 / images**0.5), value * (1 + 2.8 / images**0.5)

    def chance(self, metric, labels):
        return float(F.one_hot(labels).float().var(0, correction=0).mean())


def test_a_task_from_outside_the_package_trains_alone_as_a_student_and_in_a_supernet(dataset):
    task, network = OneHot(), small_network(dataset.task)
    job = pickle.loads(pickle.dumps(Job(network, 1280, task=task, objective="mse")))
    trained, brief = train(job, dataset, CPU), train(replace(job, images=32), dataset, CPU)
    model = Model(network, trained.weights)
    error, chance = trained.validation.metrics["mse"], task.chance("mse", dataset.val.labels)
    outputs = outputs_of(model.module(), dataset.val.at(network.input), CPU)
    assert error == pytest.approx(float(task.loss(outputs, dataset.val.labels)), rel=1e-3)
    assert error < chance / 2  # Cross-entropy would drive the outputs far past 0 and 1.
    metric = task.metric("mse")
    assert metric.score(error) > metric.score(brief.validation.metrics["mse"])
    for other in (replace(job, distillation=Distillation(model)), replace(job, subnets=[network])):
        assert train(other, dataset, CPU).validation.metrics["mse"] < chance / 2


class Locate(OneHot):
    """The label is the row and the column of the one bright pixel."""

    def augmentation(self, labels, mirrorable_classes):
        return Augmentation(torch.ones(len(labels), dtype=torch.bool), shifts=True)

    def move_labels(self, labels, movement):
        rows, columns = labels.T
        columns = torch.where(movement.mirrored, movement.size[1] - 1 - columns, columns)
        return torch.stack([rows + movement.down, columns + movement.right], 1)


@pytest.mark.parametrize("task", [Locate(), OneHot()])
def test_labels_move_with_the_images_or_else_the_images_stay(task):
    places = torch.randint(10, 30, (16, 2), generator=torch.Generator().manual_seed(0))
    pixels = torch.zeros(16, 1, 40, 48, dtype=torch.uint8)
    pixels[torch.arange(16), 0, *places.T] = 255
    batches = Batches(pixels, places, torch.tensor([True]), 16, 0, CPU, task=task)
    for epoch in (0, SHIFT_FROM_EPOCH, 9):
        images, labels = batches[epoch]
        assert images[:, 0].nonzero()[:, 1:].tolist() == labels.tolist()
        assert (sorted(labels.tolist()) != sorted(places.tolist())) == isinstance(task, Locate)


def test_a_class_that_was_never_tested_does_not_count_as_right():
    labels, answers = torch.tensor([0, 0, 0, 0, 2, 2]), torch.tensor([0, 0, 0, 1, 2, 2])
    metrics, details, _ = CLASSIFY.assess(F.one_hot(answers, 4).float(), labels, 4)
    assert metrics == {"accuracy": 5 / 6, "balanced_accuracy": (3 / 4 + 0 + 1 + 0) / 4}
    assert json.loads(json.dumps(details)) == {
        "confusion": [[0, 0, 3], [0, 1, 1], [2, 2, 2]],
        "untested_classes": [1, 3],
    }


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy"])
def test_chance_is_the_best_that_a_constant_answer_scores(metric):
    labels = torch.tensor([0, 1, 1, 1, 1, 1, 2, 2])
    constants = [row.expand(len(labels), 3) for row in torch.eye(3)]
    best = max(CLASSIFY.assess(outputs, labels, 3).metrics[metric] for outputs in constants)
    assert CLASSIFY.chance(metric, labels) == best


@pytest.mark.parametrize(("right", "images"), [(0, 7), (13, 20), (500, 500)])
def test_the_interval_is_wilsons(right, images):
    expected = binomtest(right, images).proportion_ci(method="wilson")
    assert CLASSIFY.interval("accuracy", right / images, images) == pytest.approx(
        tuple(expected), abs=1e-6
    )


def test_the_balanced_objective_weighs_every_class_alike():
    labels = torch.tensor([0] * 9 + [1])
    outputs = torch.tensor([[2.0, 0.0]]).expand(10, 2)
    each_class = [CLASSIFY.loss(outputs[:1], torch.tensor([label])) for label in (0, 1)]
    loss = CLASSIFY.loss_for("balanced_accuracy", labels)(outputs, labels)
    torch.testing.assert_close(loss, sum(each_class) / 2)
    assert CLASSIFY.initial_bias("balanced_accuracy", labels, 2) is None
    odds = CLASSIFY.initial_bias("accuracy", labels, 2).softmax(0)
    torch.testing.assert_close(odds, torch.tensor([0.9, 0.1]))


def test_metrics_are_found_by_name_and_formatted():
    assert CLASSIFY.metric("balanced-accuracy").format(0.12345) == "12.3%"
    assert OneHot().metric("mse").format(0.012345678) == "0.01235"
    with pytest.raises(InputError, match="choose from: accuracy, balanced-accuracy"):
        CLASSIFY.metric("mse")


def test_tasks_import_without_tensors():
    code = "import sys, evaluators.tasks; sys.exit(bool({'torch', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
