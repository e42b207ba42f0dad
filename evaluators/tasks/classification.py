"""Classification: each image has exactly one class, and the network returns a logit for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import sqrt
from typing import TYPE_CHECKING, Any

from evaluators.tasks.base import Assessment, Augmentation, Findings, Loss, Metric, Task
from evaluators.training import LOGITS

if TYPE_CHECKING:
    from torch import Tensor

ACCURACY = Metric("accuracy", "accuracy")
BALANCED_ACCURACY = Metric("balanced_accuracy", "balanced accuracy")

LABEL_SMOOTHING = 0.1  # This is the value of Szegedy et al., 2016.
_TEMPERATURE = 2.0  # It was chosen by hand, from the range that Hinton et al., 2015, tried.
_LOGIT_WEIGHT = 0.5  # It was chosen by hand.
_NO_CLASS = -1
_Z_95 = 1.959964  # 95% of a normal distribution lies within so many standard deviations.


class Classification(Task):
    name = "classify"
    metrics = (ACCURACY, BALANCED_ACCURACY)
    missing_label = _NO_CLASS

    def assess(self, outputs: Tensor, labels: Tensor, classes: int) -> Assessment:
        """Computes the accuracy, and the mean recall over all of the classes.

        A class with no image here has a recall of zero, since nothing shows that the network knows
        it. The details list such classes as "untested_classes". Their "confusion" has a row of
        label, prediction and count for each pair that occurred.
        """
        from evaluators.tasks.confidence import fit_temperature

        pairs = Counter(zip(labels.tolist(), self.decode(outputs).tolist(), strict=True))
        sizes = Counter(labels.tolist())
        correct = {label: pairs[label, label] for label in sizes}
        recalls = [correct[label] / size for label, size in sizes.items()]
        metrics = {
            ACCURACY.name: sum(correct.values()) / len(labels),
            BALANCED_ACCURACY.name: sum(recalls) / classes,
        }
        details = {
            "confusion": [[*pair, count] for pair, count in pairs.items()],
            "untested_classes": [label for label in range(classes) if label not in sizes],
        }
        return Assessment(metrics, details, fit_temperature(outputs, labels))

    def interval(self, metric: str, value: float, images: int) -> tuple[float, float]:
        """Returns Wilson's interval.

        For balanced accuracy, `images` should be the size of an even set that is as certain as the
        real one, because the smallest classes decide how certain the mean recall is.
        """
        spread = _Z_95**2 / images
        centre = (value + spread / 2) / (1 + spread)
        radius = sqrt(spread * value * (1 - value) + spread**2 / 4) / (1 + spread)
        return max(0.0, centre - radius), min(1.0, centre + radius)

    def chance(self, metric: str, labels: Tensor) -> float:
        """Returns the value of always answering the largest class."""
        sizes = labels.bincount()
        if self.metric(metric) == BALANCED_ACCURACY:
            return 1 / len(sizes)
        return int(sizes.max()) / len(labels)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return _cross_entropies(outputs, labels).mean()

    def loss_for(self, objective: str, train_labels: Tensor) -> Loss:
        """For balanced accuracy, every class weighs the same, however few its images."""
        if self.metric(objective) != BALANCED_ACCURACY:
            return self.loss
        sizes = train_labels.bincount().float()
        weights = sizes.mean() / sizes

        # PyTorch's own class weights also weigh the smoothing, which would pull every image
        # towards the rare classes.
        def weighted_loss(outputs: Tensor, labels: Tensor) -> Tensor:
            return (_cross_entropies(outputs, labels) * weights[labels]).mean()

        return weighted_loss

    def initial_bias(self, objective: str, train_labels: Tensor, classes: int) -> Tensor | None:
        """Starts a new classifier at the classes' log odds, which it would be slow to learn."""
        log_sizes = train_labels.bincount().float().log()
        if self.metric(objective) == BALANCED_ACCURACY or len(log_sizes) != classes:
            return None
        return log_sizes - log_sizes.mean()

    def distillation_loss(self, outputs: Tensor, teacher_outputs: Tensor, method: str) -> Tensor:
        """Matches the logits (Ba and Caruana, 2014) or the soft labels (Hinton et al., 2015)."""
        from torch.nn.functional import kl_div

        if method == LOGITS:
            # The variance ignores a constant that is added to all logits, which means nothing.
            return _LOGIT_WEIGHT * (outputs - teacher_outputs).var(1).mean()
        student = (outputs / _TEMPERATURE).log_softmax(1)
        teacher = (teacher_outputs / _TEMPERATURE).log_softmax(1)
        return _TEMPERATURE**2 * kl_div(student, teacher, reduction="batchmean", log_target=True)

    def subnet_loss(self, outputs: Tensor, supernet_outputs: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, supernet_outputs.softmax(1))

    def augmentation(self, labels: Tensor, mirrorable_classes: Tensor) -> Augmentation:
        """An unlabelled image may be of any class, so it is mirrored only if all classes may be."""
        mirrorable = mirrorable_classes[labels].where(labels != _NO_CLASS, mirrorable_classes.all())
        return Augmentation(mirrorable, shifts=True, erases=True)

    def decode(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(1)

    def predictions(
        self, outputs: Tensor, classes: Sequence[str], threshold: float | None
    ) -> list[dict[str, Any]]:
        """An image whose confidence is below the threshold gets no label."""
        answers, scores = self.decode(outputs).tolist(), outputs.softmax(1).tolist()
        return [
            {
                "label": classes[answer] if row[answer] >= (threshold or 0) else None,
                "confidence": row[answer],
                "scores": dict(zip(classes, row, strict=True)),
            }
            for answer, row in zip(answers, scores, strict=True)
        ]

    def analyze(self, outputs: Tensor, labels: Tensor, classes: Sequence[str]) -> dict[str, Any]:
        """The "confusion" counts each label's images by answer, and leaves out the zeros."""
        from evaluators.tasks.confidence import calibration_error, threshold_table

        answers, confidences = self.decode(outputs), outputs.softmax(1).amax(1)
        pairs = Counter(zip(labels.tolist(), answers.tolist(), strict=True))
        confusion: dict[str, dict[str, int]] = {}
        for (label, answer), count in sorted(pairs.items()):
            confusion.setdefault(classes[label], {})[classes[answer]] = count

        def share_right(among: Tensor) -> dict[str, float]:
            sizes = sorted(Counter(among.tolist()).items())
            return {classes[label]: pairs[label, label] / size for label, size in sizes}

        return {
            "recall": share_right(labels),
            "precision": share_right(answers),
            "confusion": confusion,
            "calibration_error": calibration_error(confidences, answers == labels),
            "thresholds": threshold_table(confidences, answers == labels),
        }

    def mistakes(self, outputs: Tensor, labels: Tensor, classes: Sequence[str]) -> Findings:
        confidences = outputs.softmax(1).amax(1)
        return _disagreements(self.decode(outputs), labels, classes, "confidence", confidences)

    def suspects(self, features: Tensor, labels: Tensor, classes: Sequence[str]) -> Findings:
        """The doubt is the probability of any class but the label."""
        from evaluators.tasks.label_noise import second_opinion

        scores = second_opinion(features, labels)
        doubts = 1 - scores.gather(1, labels[:, None])[:, 0]
        return _disagreements(scores.argmax(1), labels, classes, "doubt", doubts)


def _disagreements(
    answers: Tensor, labels: Tensor, classes: Sequence[str], key: str, values: Tensor
) -> Findings:
    """Returns the images whose answer is not their label, with the highest value first."""
    order = values.argsort(descending=True, stable=True)
    return {
        row: {
            "label": classes[int(labels[row])],
            "predicted": classes[int(answers[row])],
            key: float(values[row]),
        }
        for row in order[(answers != labels)[order]].tolist()
    }


def _cross_entropies(logits: Tensor, labels: Tensor) -> Tensor:
    from torch.nn.functional import cross_entropy

    return cross_entropy(
        logits, labels, ignore_index=_NO_CLASS, reduction="none", label_smoothing=LABEL_SMOOTHING
    )
