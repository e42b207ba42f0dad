"""Where trainings run: in this process, in others on this machine, or on a Ray cluster."""

import subprocess
from typing import Any

# With these options, Ctrl-C reaches only the driver. POSIX reads the first, and Windows the second.
OWN_PROCESS_GROUP: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}


class WorkerError(OSError):
    """No worker is available."""
