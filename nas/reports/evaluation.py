"""A trained network's results on data of the user's choice."""

from collections import Counter
from typing import Any

from evaluators.data import DataSource
from evaluators.data.dataset import load_for_evaluation
from evaluators.data.examples import TEST
from evaluators.hardware.device import choose_device
from evaluators.hardware.target import FP32
from evaluators.runtimes import runtime_of
from evaluators.training.inference import outputs_of
from nas.models.loader import run_provenance
from nas.progress import Progress
from nas.runs.candidate import Candidate
from nas.runs.results import Results


def evaluate(run: Results, candidate: Candidate, data: DataSource, device: str) -> dict[str, Any]:
    model, settings, chosen_device = run.model(candidate), run.settings, choose_device(device)
    classes, seen = settings.class_names, run_provenance(run)
    with Progress() as progress:
        images, notes = load_for_evaluation(
            data, classes, candidate.input, progress.status, seen, **settings.preprocessing
        )
    if not (run.folder.provenance_file.exists() or images.left_out):
        notes.append(
            "This run is from an earlier release. Its training images are recognised only if they "
            "are unchanged, so any copies of them here make this result too high."
        )
    if run.target.precision == FP32:
        outputs = outputs_of(model.module(), images.pixels, chosen_device)
    else:
        notes.append(f"This is the result of the {run.target.precision} file.")
        outputs = runtime_of(run.target).outputs(run.quantized(candidate), images.pixels)
    metrics, details = run.task.assess(outputs, images.labels, len(classes))
    if untested := [classes[label] for label in details.get("untested_classes", ())]:
        notes.append(f"Balanced accuracy counts classes without images as missed: {untested[:20]}.")
    totals = Counter(images.labels.tolist())
    right = {label: n for label, answer, n in details.get("confusion", ()) if label == answer}
    recall = {classes[label]: right.get(label, 0) / totals[label] for label in sorted(totals)}
    first = run.task.metrics[0].name
    return {
        "id": candidate.id,
        "images": len(images),
        "split": TEST if images.examples[0].split == TEST else "all",
        "metric": first,
        **metrics,
        "interval": run.task.interval(first, metrics[first], round(images.independent_count)),
        "recall": recall if "confusion" in details else {},
        "seen_before": images.left_out,
        "notes": [*notes, *settings.caveats],
    }
