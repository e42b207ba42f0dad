"""The entry point that shows how data is read."""

from pathlib import Path
from typing import Any

from evaluators.data import DataSource
from nas.api import entry_point
from nas.files import PathLike, check_free, write_folder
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
    sheets: PathLike | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Returns the classes, columns, splits and skipped files of some data, as a search reads it.

    `sheets` is a new folder for a picture of each class, of the copies and of the conflicts.
    """
    task, seed = parsed("task", task), parsed("seed", seed)
    if sheets is not None:
        check_free(Path(sheets))
    from evaluators.data.dataset import load_dataset
    from nas.reports.sheets import data_sheets

    with Progress(quiet) as progress:
        source = DataSource(path, parsed("label", label) or (), group, split)
        dataset = load_dataset(source, seed, report=progress.status)
        if sheets is not None:
            progress.status("Drawing the sheets")
            write_folder(Path(sheets), data_sheets(dataset))
        return {"task": task} | data_report(dataset)
