"""Thumbnails of a network's mistakes, and of the training images that it doubts."""

from base64 import b64encode

from nas.dashboard.charts import Json, panel
from nas.models.deployed import deployed_pick
from nas.progress import Progress
from nas.reports.evaluation import evaluate
from nas.reports.sheets import as_jpeg, thumbnails
from nas.runs.results import Results
from search_spaces.errors import InputError

_MAX_SHOWN = 48  # in one panel; `nas evaluate --json` lists them all
_TITLES = {"mistakes": "Mistakes on held-out images", "suspects": "Probably mislabelled"}


def photo_panels(run: Results, candidate: int) -> list[Json]:
    """Evaluates the network on the run's own images, so this takes as long as `nas evaluate`."""
    source = run.settings.data_source()
    if source.location is None:
        raise InputError(f"{run.path} does not record where its images are")
    deployed = deployed_pick(run, candidate, "cpu")
    report, examples = evaluate(deployed, source, Progress(quiet=True))
    panels = []
    for key, title in _TITLES.items():
        shown = report[key][:_MAX_SHOWN]
        pictures = thumbnails(
            [examples[finding["path"]] for finding in shown],
            run.settings.preprocessing.get("value_range"),
        )
        photos = [
            {
                "image": f"data:image/jpeg;base64,{b64encode(as_jpeg(picture)).decode()}",
                "path": finding["path"],
                "caption": f"{finding['label']}, taken for {finding['predicted']}",
            }
            for finding, picture in zip(shown, pictures, strict=True)
        ]
        note = f"{len(shown)} of {len(report[key]):,}, the clearest cases first."
        panels.append(panel(title, note if shown else "There are none.", photos=photos))
    return panels
