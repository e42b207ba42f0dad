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


class EnergyCounter(NamedTuple):
    read: Callable[[], float]  # returns millijoules
    wraps_at: float


class Meter(NamedTuple):
    counters: list[EnergyCounter]
    window: float  # in seconds; chosen by hand, to span many of the counters' updates

    def millijoules(self, call: Callable[[], object]) -> float:
        """Measures the whole chip during one call, with idle power and other programs' work."""
        starts = [counter.read() for counter in self.counters]
        began = perf_counter()
        calls = 0
        while perf_counter() - began < self.window:
            call()
            calls += 1
        pairs = zip(self.counters, starts, strict=True)
        return sum((counter.read() - start) % counter.wraps_at for counter, start in pairs) / calls


def cpu_meter() -> Meter | None:
    def counter(zone: Path) -> EnergyCounter:
        def read(name: str = "energy_uj") -> float:
            return int((zone / name).read_text()) / 1000

        read()  # This fails now if the counter is not readable.
        return EnergyCounter(read, read("max_energy_range_uj"))

    try:
        # Other zones are parts of a package or contain them all, and would count energy twice.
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
        counter = EnergyCounter(
            lambda: float(pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)), 2.0**64
        )
        counter.read()
    except pynvml.NVMLError:
        return None
    return Meter([counter], window=1.0)
