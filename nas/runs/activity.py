"""Whether a run has finished, is being written now, or was stopped."""

from pathlib import Path

from filelock import FileLock, Timeout

from nas.runs.folder import LOCK
from nas.runs.results import Results

FINISHED, LIVE, STOPPED, UNKNOWN = "finished", "live", "stopped", "unknown"


def activity_of(run: Results) -> str:
    return FINISHED if run.state.finished else writer_activity(run.path)


def writer_activity(folder: Path) -> str:
    """A writer holds the folder's lock, which the system frees however the process ends."""
    try:
        if (folder / LOCK).exists():
            FileLock(folder / LOCK).acquire(timeout=0).lock.release()
    except Timeout:
        return LIVE
    except (OSError, NotImplementedError):  # The folder is read-only, or its drive has no locks.
        return UNKNOWN
    return STOPPED
