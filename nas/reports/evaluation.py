"""A trained network's accuracy on data of the user's choice."""

from typing import Any

from evaluators.data.dataset import load_for_evaluation
from evaluators.data.examples import TEST, TRAIN, VAL
from evaluators.data.sources import Source
from evaluators.hardware.device import choose_device
from evaluators.hardware.target import INT8
from evaluators.training.inference import balanced_accuracy, judged, predict
from evaluators.training.onnx_inference import predict_onnx
from nas.progress import Progress
from nas.runs.record import Candidate
from nas.runs.run import Run
from nas.runs.uncertainty import confidence_interval


def evaluate(run: Run, candidate: Candidate, data: Source, device: str) -> dict[str, Any]:
    module = run.module(candidate.id)
    classes = run.settings["class_names"]
    with Progress() as progress:
        images, notes = load_for_evaluation(data, classes, candidate.input, progress.status)
    split = run.folder.read_split()
    used = {*split[TRAIN].values(), *split[VAL].values()}
    if seen := sum(digest in used for digest in images.digests):
        notes.append(
            f"{seen:,} of these images were used to train or choose this network, "
            "so this accuracy flatters it."
        )
    if run.target.precision == INT8:
        notes.append("This is the accuracy of the int8 ONNX file.")
        found = predict_onnx(run.int8_model(candidate), images.pixels)
    else:
        found = predict(module, images.pixels, choose_device(device))
    right = found == images.labels
    accuracy, confusion = judged(found, images.labels)
    per_class = {name: right[images.labels == label] for label, name in enumerate(classes)}
    return {
        "id": candidate.id,
        "images": len(images),
        "split": TEST if images.examples[0].split == TEST else "all",
        "accuracy": accuracy,
        "balanced_accuracy": balanced_accuracy(confusion),
        "interval": confidence_interval(accuracy, len(images)),
        "recall": {
            name: int(hits.sum()) / len(hits) for name, hits in per_class.items() if len(hits)
        },
        "seen_before": seen,
        "notes": notes,
    }
