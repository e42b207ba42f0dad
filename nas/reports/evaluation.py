"""A trained network's results on data of the user's choice, and where it goes wrong."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from evaluators.data import DataSource
from evaluators.data.dataset import Images, load_for_evaluation
from evaluators.data.examples import TEST, Example
from evaluators.data.pixels import Pixels
from evaluators.hardware.target import FP32
from evaluators.prediction.corruptions import CORRUPTIONS, corrupted
from evaluators.prediction.features import features_of
from evaluators.tasks import Findings
from nas.models.deployed import Deployed
from nas.models.loader import unknown_past
from nas.progress import Progress

_MAX_CORRUPTED = 1000  # images; it was chosen by hand, and gives each figure to about ±2 points
_MAX_COMPARED = 5000  # images; it was chosen by hand, so that their matrix takes 100 MB


class Evaluated(NamedTuple):
    report: dict[str, Any]  # This is what `--json` prints.
    examples: dict[str, Example]  # These are the images that the report names, by path.


def evaluate(
    deployed: Deployed, source: DataSource, progress: Progress, *, brief: bool = False
) -> Evaluated:
    """A `brief` report runs the network once on each held-out image, and on no others."""
    loaded, task, classes = deployed.loaded, deployed.task, deployed.classes
    images, notes = load_for_evaluation(
        source,
        classes,
        deployed.input,
        progress.status,
        loaded.provenance,
        tested=loaded.tested,
        with_learned=not brief,
        **loaded.preprocessing,
    )
    progress.status("Running the network")
    outputs = deployed.outputs(images.pixels)
    metrics, details, _ = task.assess(outputs, images.labels, len(classes))
    notes += _notes(deployed, images)
    if untested := [classes[label] for label in details.get("untested_classes", ())]:
        notes.append(f"Balanced accuracy counts classes without images as missed: {untested[:20]}.")
    examples: dict[str, Example] = {}

    def named(findings: Findings, among: Images) -> list[dict[str, Any]]:
        examples.update({among.examples[row].name: among.examples[row] for row in findings})
        return [{"path": among.examples[row].name, **finding} for row, finding in findings.items()]

    first = task.metrics[0].name
    report = {
        "id": deployed.id,
        "task": task.name,
        "images": len(images),
        "split": TEST if images.examples[0].split == TEST else "all",
        "metric": first,
        **metrics,
        "interval": task.interval(first, metrics[first], round(images.independent_count)),
        **task.analyze(outputs, images.labels, classes),
        "mistakes": named(task.mistakes(outputs, images.labels, classes), images),
        "seen_before": images.left_out,
        "notes": [*notes, *loaded.caveats],
    }
    if not brief:
        report["robustness"] = robustness(deployed, images.pixels, images.labels)
        report["suspects"] = []
    if learned := images.learned:
        progress.status("Looking for wrong labels")
        report["suspects"] = named(_suspects(deployed, learned), learned)
    return Evaluated(report, examples)


def _suspects(deployed: Deployed, learned: Images) -> Findings:
    """Compares the images within interleaved parts, which bounds the time for each image."""
    parts, suspects = 1 + (len(learned) - 1) // _MAX_COMPARED, Findings()
    for first in range(parts):
        features = features_of(deployed.module, learned.pixels[first::parts], deployed.device)
        findings = deployed.task.suspects(features, learned.labels[first::parts], deployed.classes)
        suspects |= {first + row * parts: finding for row, finding in findings.items()}
    return dict(sorted(suspects.items(), key=lambda item: -item[1]["doubt"]))


def robustness(deployed: Deployed, pixels: Pixels, labels: Tensor) -> dict[str, float]:
    """Returns the task's first metric on a sample of the images, under each corruption."""
    count = min(len(labels), _MAX_CORRUPTED)
    rows = torch.arange(count) * len(labels) // count
    sample, task, results = pixels[rows], deployed.task, {}
    for name in CORRUPTIONS:
        outputs = deployed.outputs(corrupted(sample, name))
        metrics = task.assess(outputs, labels[rows], len(deployed.classes)).metrics
        results[name] = metrics[task.metrics[0].name]
    return results


def _notes(deployed: Deployed, images: Images) -> list[str]:
    loaded, notes = deployed.loaded, []
    if loaded.provenance is None:
        notes.append(unknown_past(loaded.name))
    elif loaded.run and not (loaded.run.folder.provenance_file.exists() or images.left_out):
        notes.append(
            "This run is from an earlier release. Its training images are recognised only if they "
            "are unchanged, so any copies of them here make this result too high."
        )
    if deployed.precision != FP32:
        notes.append(f"This is the result of the {deployed.precision} file.")
    return notes
