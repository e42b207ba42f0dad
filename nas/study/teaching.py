"""A run's teacher and unlabelled images, checked against its data."""

import hashlib
from collections import Counter
from typing import Any, NamedTuple

import torch

from evaluators.data.dataset import Dataset, load_unlabelled
from evaluators.data.pixels import Pixels
from evaluators.training import SOFT
from evaluators.training.distillation import Distillation, as_seen_by
from evaluators.training.inference import predict
from evaluators.training.model import Model
from nas.models.networks import Found
from nas.models.trained import Pretrained, find_pretrained, weights_digest
from nas.study.recipes import Lesson
from search_spaces.errors import InputError

_CHECKED_IMAGES = 256
_LEAD_OVER_GUESSING = 0.25  # of the way from there to being always right


class School(NamedTuple):
    lesson: Lesson
    teacher: Model | None
    unlabelled: Pixels | None
    settings: dict[str, Any]  # those that a resumed run must share
    facts: dict[str, Any]  # for the summary and the model card
    lines: list[str]

    def distillation(self, own: Model | None = None) -> Distillation | None:
        """`own` is the model that is being changed, if it is to teach in the absence of another."""
        teacher = self.teacher or own
        return teacher and Distillation(teacher, self.lesson.method or SOFT, self.unlabelled)


def find_teacher(lesson: Lesson) -> Pretrained | None:
    return None if lesson.teacher is None else find_pretrained(lesson.teacher)


def open_school(lesson: Lesson, pretrained: Pretrained | None, data: Dataset | None) -> School:
    teacher = unlabelled = credit = None
    settings = dict.fromkeys(("teacher_digest", "unlabelled_digest")) | {"distil": lesson.method}
    lines, caveats = [], []
    if pretrained and data:
        found = pretrained.found_for(data.task)
        if fault := unfit_reason(pretrained, found, data):
            raise InputError(
                f"{pretrained.name} cannot teach: {fault}. Train it on these images with "
                "`nas train`, and give that run as --teacher"
            )
        teacher, credit = Model(found.network, found.weights or {}), found.credit
        settings["teacher_digest"] = weights_digest([teacher])
        lines.append(f"Teacher: {credit}.")
        lines += (caveats := pretrained.caveats(data))
    if lesson.unlabelled and data:
        images, notes = load_unlabelled(lesson.unlabelled, data)
        unlabelled, digests = images.pixels, "".join(images.digests).encode()
        settings["unlabelled_digest"] = hashlib.sha256(digests).hexdigest()[:16]
        lines += [f"The teacher also labels {len(images):,} other images.", *notes]
    return School(
        lesson, teacher, unlabelled, settings, {"teacher": credit, "caveats": caveats}, lines
    )


def unfit_reason(pretrained: Pretrained, found: Found, data: Dataset) -> str | None:
    """Why its logits are not for this data's classes, if they are not."""
    if found.network.classes != len(data.classes):
        return f"it has {found.network.classes:,} classes, and the data {len(data.classes):,}"
    if pretrained.classes is not None:
        return None if pretrained.classes == data.classes else "its classes have other names"
    every = slice(None, None, max(1, len(data.train) // _CHECKED_IMAGES))
    pixels, labels = data.train.pixels[every], data.train.labels[every]
    module = Model(found.network, found.weights or {}).module()
    answers = predict(module, as_seen_by(found.network, pixels), torch.device("cpu"))
    right = int((answers == labels).sum()) / len(labels)
    guess = max(Counter(labels.tolist()).values()) / len(labels)
    if right > guess + _LEAD_OVER_GUESSING * (1 - guess):
        return None
    return (
        f"it gets only {right:.0%} of the training images right; it must take images in [0, 1], "
        "with its classes in alphabetical or numerical order"
    )
