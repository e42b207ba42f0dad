"""A trained network's accuracy on data of the user's choice."""

from typing import Any

from safetensors.torch import load_file

from evaluators.data.dataset import load_for_evaluation
from evaluators.data.examples import TEST
from evaluators.data.sources import Source
from evaluators.hardware.device import choose_device
from evaluators.training.inference import predict, trained_module
from nas.analysis.uncertainty import confidence_interval
from nas.runs.record import Candidate
from nas.runs.run import Run


def evaluate(run: Run, candidate: Candidate, data: Source, device: str) -> dict[str, Any]:
    module = trained_module(candidate.network, load_file(run.weights_file(candidate)))
    classes = run.settings["class_names"]
    images, notes = load_for_evaluation(data, classes, candidate.network.input)
    if seen := len(run.folder.seen_digests() & set(images.digests)):
        notes.append(
            f"{seen:,} of these images were used to train or choose this network, "
            "so this accuracy flatters it."
        )
    right = predict(module, images.pixels, choose_device(device)) == images.labels
    accuracy = int(right.sum()) / len(images)
    per_class = {name: right[images.labels == label] for label, name in enumerate(classes)}
    return {
        "id": candidate.id,
        "images": len(images),
        "split": TEST if images.examples[0].split == TEST else "all",
        "accuracy": accuracy,
        "interval": confidence_interval(accuracy, len(images)),
        "recall": {
            name: int(hits.sum()) / len(hits) for name, hits in per_class.items() if len(hits)
        },
        "seen_before": seen,
        "notes": notes,
    }
