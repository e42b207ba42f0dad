"""What a run was asked to do, and on which data. It is kept in `settings.json`."""

from dataclasses import dataclass, field
from typing import Any

from cattrs.preconf.json import make_converter

from evaluators.data import DataSource

# Turns the run's dataclasses into JSON's types, and back with their types checked.
converter = make_converter(detailed_validation=False)


@dataclass(frozen=True)
class Settings:
    command: str
    title: str  # what was searched or trained, in a few words
    budget: dict[str, int | float]
    minimize: list[str]
    target: str
    seed: int
    split_seed: int
    task: str = "classify"
    objective: str = "accuracy"
    start: str | None = None  # why it starts as it does, if the user left that open
    teacher: str | None = None
    caveats: list[str] = field(default_factory=list)  # why its accuracies may be too high

    # A run without data has none of these but the name.
    data_name: str = ""
    data: str | None = None  # where a later command finds it; nowhere, if it was in memory
    label: tuple[str, ...] = ()
    group: str | None = None
    split: str | None = None
    data_digest: str | None = None
    data_notes: list[str] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)
    class_counts: dict[str, int] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)  # the heading that had each role
    images: dict[str, int] = field(default_factory=dict)  # by split
    # Intervals use these counts. Groups and uneven classes make a set less certain than its size.
    independent_images: dict[str, int] = field(default_factory=dict)
    balanced_images: dict[str, int] = field(default_factory=dict)
    uneven: bool = False
    preprocessing: dict[str, Any] = field(default_factory=dict)  # keywords of `fit_image`

    def data_source(
        self,
        location: Any = None,
        label: tuple[str, ...] | None = None,
        group: str | None = None,
        split: str | None = None,
    ) -> DataSource:
        """Returns the run's data or other data, with the run's columns unless any are named."""
        location = self.data if location is None else location
        if label or group or split:
            return DataSource(location, label or (), group, split)
        return DataSource(location, self.label, self.group, self.split)
