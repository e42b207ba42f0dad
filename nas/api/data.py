"""The entry point that shows how data is read."""

from typing import Any

from evaluators.data import DataSource
from nas.api import entry_point
from nas.options.declaration import parsed
from nas.progress import Progress
from nas.reports.data import data_report


@entry_point
def data(
    path: Any,
    *,
    task: str = "classify",
    label: str | None = None,
    group: str | None = None,
    split: str | None = None,
    seed: int = 0,
    quiet: bool = False,
) -> dict[str, Any]:
    """Returns the classes, columns, splits and skipped files of some data, as a search reads it."""
    task, seed = parsed("task", task), parsed("seed", seed)
    from evaluators.data.dataset import load_dataset

    with Progress(quiet) as progress:
        source = DataSource(path, parsed("label", label) or (), group, split)
        return {"task": task} | data_report(load_dataset(source, seed, report=progress.status))
