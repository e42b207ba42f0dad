"""What a search and a single training both do on opening and closing a run."""

import os
from pathlib import Path
from typing import Any

from evaluators.data import DEMO
from evaluators.data.dataset import Dataset
from nas.budgets.units import format_shape
from nas.dashboard.report import write_report
from nas.runs.folder import RunFolder
from nas.runs.record import Record
from nas.runs.run import open_run
from nas.study.settings import data_name
from search_spaces.spaces.space import Task


def data_settings(data: Dataset) -> dict[str, Any]:
    return {
        "data_digest": data.digest,
        "class_names": data.classes,
        "images": {name: len(part) for name, part in data.parts.items()},
    }


def data_origin(source: Any) -> dict[str, str | None]:
    """What to call the data, and where a later command finds it: nowhere, if it was in memory."""
    location = None
    if isinstance(source, str | os.PathLike):
        location = DEMO if source == DEMO else str(Path(source).resolve())
    return {"data": location, "data_name": None if source is None else data_name(source)}


def describe_task(task: Task) -> str:
    return f"{task.classes:,} classes of {format_shape(task.input)} images"


def describe_data(data: Dataset) -> list[str]:
    sizes = (
        f"{len(data.train):,} to train, {len(data.val):,} to validate, {len(data.test):,} to test"
    )
    return [f"Data: {describe_task(data.task)}; {sizes}.", *data.notes]


def finish(folder: RunFolder, record: Record) -> None:
    record.set_fact("finished", True)
    write_report(open_run(folder.path))
