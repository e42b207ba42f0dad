"""Trainers that only take time, to measure everything around them."""

from random import Random
from time import sleep

import torch

from evaluators.tasks import Assessment
from evaluators.training.trainer import Trained
from nas.workers.work import Training


def sleeping(seconds, job, data, device):
    sleep(seconds)
    weights = {"stand-in": torch.zeros(25_000)}  # These are as large as a small network's.
    accuracy = Random(job.network.fingerprint).random()
    validation = Assessment({"accuracy": accuracy, "balanced_accuracy": accuracy}, {})
    return Trained(weights, job.images, seconds, seconds, validation, ())


def unscored(trainer, job, scored):
    """Leaves out the training-free scores, which here would take the driver's cores."""
    return Training(trainer, job)
