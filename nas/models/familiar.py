"""Where the knowledge of a network's usual images comes from: its export, or its run's data."""

from pathlib import Path

from evaluators.data.examples import TRAIN, VAL
from evaluators.model import read_weights
from evaluators.prediction.familiarity import Familiarity
from evaluators.prediction.features import features_of
from nas.models.deployed import Deployed
from nas.models.own_images import Sample, sample_splits
from search_spaces.errors import InputError

FAMILIARITY_FILE = "familiarity.safetensors"
SAMPLE_SIZES = {TRAIN: 500, VAL: 300}  # These were chosen by hand, to keep an export quick.


def fit_familiarity(deployed: Deployed, samples: dict[str, Sample]) -> Familiarity:
    train, val = (
        features_of(deployed.module, samples[side].pixels, deployed.device) for side in (TRAIN, VAL)
    )
    return Familiarity.fit(train, val)


def load_familiarity(deployed: Deployed, folder: Path) -> Familiarity:
    if run := deployed.loaded.run:
        try:
            return fit_familiarity(deployed, sample_splits(run, deployed.input, SAMPLE_SIZES))
        except InputError as error:
            raise InputError(
                f"--unfamiliar needs the training images ({error}); export the run with --data, "
                "and predict with that export"
            ) from None
    if not (folder / FAMILIARITY_FILE).exists():
        raise InputError(
            f"--unfamiliar needs {folder / FAMILIARITY_FILE}; export the run again, with --data"
        )
    return Familiarity(**read_weights(folder / FAMILIARITY_FILE))
