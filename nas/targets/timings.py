"""The former home of this name. Import it from `evaluators.hardware.timings`."""

from evaluators.hardware.timings import read_timings

__all__ = ["read_timings"]
