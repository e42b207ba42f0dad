"""Measures how far an export's answers can be trusted, on the images of its run."""

from typing import Any

from safetensors.torch import save

from evaluators.data.examples import TEST
from evaluators.hardware.device import choose_device
from nas.exports.formats import DeviceFile
from nas.models.deployed import Deployed
from nas.models.familiar import FAMILIARITY_FILE, SAMPLE_SIZES, fit_familiarity
from nas.models.loader import load_model
from nas.models.own_images import sample_splits
from nas.reports.evaluation import robustness
from nas.runs.candidate import Candidate
from nas.runs.results import Results
from search_spaces.errors import InputError

_MAX_TESTED = 2000  # images; it was chosen by hand, to keep an export quick


def measure_reliability(
    run: Results, candidate: Candidate, location: Any, file: DeviceFile
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Returns the card's figures for this file, and the further files that the export holds.

    If the run's images are gone and no `location` is given, the export does without both.
    """
    figures = {"task": run.task.name, "temperature": run.result_of(candidate).temperature}
    try:
        samples = sample_splits(run, candidate.input, SAMPLE_SIZES | {TEST: _MAX_TESTED}, location)
    except InputError:
        if location is not None:
            raise
        return figures, {}
    loaded = load_model(run.path.resolve(), candidate.id, weights=True)
    device = choose_device("cpu")
    deployed = Deployed(
        loaded, run.task, candidate.id, file.runtime, file.precision, file.content, device
    )
    pixels, labels = samples[TEST]
    reliability = {
        "images": len(labels),
        **run.task.analyze(deployed.outputs(pixels), labels, deployed.classes),
        "robustness": robustness(deployed, pixels, labels),
    }
    familiarity = save(fit_familiarity(deployed, samples)._asdict())
    return figures | {"reliability": reliability}, {FAMILIARITY_FILE: familiarity}
