"""What a search and a single training both do on opening and closing a run."""

from typing import Any

from evaluators.data.dataset import Dataset
from nas.budgets.units import format_shape
from nas.dashboard.report import write_report
from nas.runs.folder import RunFolder
from nas.runs.record import Record
from nas.runs.run import open_run
from search_spaces.spaces.space import Task


def data_settings(data: Dataset) -> dict[str, Any]:
    return {
        "data_digest": data.digest,
        "class_names": data.classes,
        "images": {name: len(part) for name, part in data.parts.items()},
    }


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
