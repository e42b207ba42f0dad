"""Where trainings run: in this process, in others on this machine, or on a Ray cluster."""


class WorkerError(OSError):
    """No worker can be had."""
