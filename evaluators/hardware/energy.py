"""Energy counters: RAPL for the processor, NVML for an NVIDIA GPU."""

from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

POWERCAP = Path("/sys/class/powercap")
REMEDY = (
    "energy cannot be read on this target. On Linux, make RAPL's counters readable "
    "(/sys/class/powercap/intel-rapl:*/energy_uj); for cuda, pip install nvidia-ml-py; or add an "
    "energy_mj column to the timings of a kit (`nas profile --kit DIR`)"
)


class Counter(NamedTuple):
    read: Callable[[], float]  # millijoules
    wraps_at: float


class Meter(NamedTuple):
    counters: list[Counter]
    window: float  # seconds: many times the counters' update interval

    def millijoules(self, call: Callable[[], object]) -> float:
        """For one call, and for the whole chip: idle power and other programs' work are in it."""
        before, began, calls = [one.read() for one in self.counters], perf_counter(), 0
        while perf_counter() - began < self.window:
            call()
            calls += 1
        pairs = zip(self.counters, before, strict=True)
        return sum((one.read() - start) % one.wraps_at for one, start in pairs) / calls


def cpu_meter() -> Meter | None:
    def counter(zone: Path) -> Counter:
        def read(name: str = "energy_uj") -> float:
            return int((zone / name).read_text()) / 1000

        read()
        return Counter(read, read("max_energy_range_uj"))

    try:
        # Other zones are parts of a package, or hold them all.
        names = sorted(POWERCAP.glob("intel-rapl:*/name"))
        counters = [
            counter(name.parent) for name in names if name.read_text().startswith("package")
        ]
    except (OSError, ValueError):
        return None
    return Meter(counters, window=0.03) if counters else None


def gpu_meter() -> Meter | None:
    import torch

    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
        uuid = torch.cuda.get_device_properties(torch.cuda.current_device()).uuid
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        counter = Counter(
            lambda: float(pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)), 2.0**64
        )
        counter.read()
    except pynvml.NVMLError:
        return None
    return Meter([counter], window=1.0)
