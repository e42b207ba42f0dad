"""The accuracy of any module, for comparing peers with our own networks."""

from evaluators.training.inference import outputs_of


def accuracy(module, pixels, labels, device):
    return int((outputs_of(module, pixels, device).argmax(1) == labels).sum()) / len(labels)
