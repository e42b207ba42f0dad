"""A run while one command writes it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nas.dashboard.page import write_report
from nas.files import write_atomically
from nas.progress import Progress
from nas.runs.folder import RunFolder
from nas.runs.record import Record
from nas.runs.run import Run, open_run
from nas.study.clock import Clock
from nas.study.workbench import Workbench
from nas.targets.deployment import Deployment
from nas.workers.work import WorkerContext


@dataclass
class Sitting:
    folder: RunFolder
    record: Record
    clock: Clock
    progress: Progress
    deployment: Deployment

    def workbench(self, site: WorkerContext, seed: int) -> Workbench:
        self.folder.write_split(site.data.split)
        return Workbench(
            self.folder, self.record, self.clock, self.progress, self.deployment, site, seed
        )

    @cached_property
    def run(self) -> Run:
        """For when the sitting has ended."""
        return open_run(self.folder.path)


@contextmanager
def open_sitting(
    folder: RunFolder,
    fixed: Mapping[str, Any],
    free: Mapping[str, Any],
    deployment: Deployment,
    progress: Progress,
    lines: Sequence[str],
    conclude: Callable[[Run], None] = lambda _: None,
) -> Iterator[Sitting]:
    """Starts or resumes the run. Unless an error ends the sitting, the run is then finished.

    `conclude` may add files to it before its report is written.
    """
    with folder.writing(fixed, free) as record:
        # With its own profile, a run prices networks alike when it is resumed, here or elsewhere.
        if deployment.profile and not folder.profile_file.exists():
            write_atomically(folder.profile_file, deployment.profile.to_bytes())
        for line in lines:
            progress.note(line)
        with Clock(record, progress.began) as clock:
            yield (sitting := Sitting(folder, record, clock, progress, deployment))
        record.set_fact("finished", True)
        conclude(sitting.run)
        write_report(sitting.run)
