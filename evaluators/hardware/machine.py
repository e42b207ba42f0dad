"""The machine that measurements are made on."""

import platform
from pathlib import Path

import psutil
import torch

from evaluators.hardware.device import total_memory

# This is read on import, because a search lowers the count while its workers run.
ALL_THREADS = torch.get_num_threads()

_CPU_INFO = Path("/proc/cpuinfo")


def describe_cpu() -> str:
    lines = _CPU_INFO.read_text().splitlines() if _CPU_INFO.exists() else []
    pairs = (line.partition(":") for line in lines)
    fields = {key.strip(): value.strip() for key, _, value in pairs}
    name = fields.get("model name") or platform.processor() or platform.machine()
    # Virtual machines give many generations one name, so the family and model are added.
    model = "/".join(fields[key] for key in ("cpu family", "model", "CPU part") if key in fields)
    return f"{name} ({model or platform.machine()}, {psutil.cpu_count()} CPUs)"


def processor(hardware: str) -> str:
    """Removes the runtime and its version from a description of hardware."""
    return hardware.rpartition(", ")[0]


def free_memory() -> int:
    """Returns the bytes of RAM that are free, up to any container's limit."""
    return min(int(psutil.virtual_memory().available), total_memory(torch.device("cpu")))
