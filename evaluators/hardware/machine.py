"""Naming the hardware that a measurement holds for."""

import platform
from pathlib import Path

import psutil
import torch

from evaluators.hardware.runtime import onnxruntime
from evaluators.hardware.target import CUDA, ONNX, Target
from search_spaces.errors import InputError

_CPU_INFO = Path("/proc/cpuinfo")


def describe_hardware(target: Target) -> str:
    """What a profile holds for: the processor and the runtime's version."""
    if target.runtime == CUDA:
        if not torch.cuda.is_available():
            raise InputError(
                "the target cuda needs a GPU here; give another --target, or a profile"
            )
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    lines = _CPU_INFO.read_text().splitlines() if _CPU_INFO.exists() else []
    # Virtual machines give many generations one name, so the family and model are added.
    facts = {key.strip(): value.strip() for key, _, value in (one.partition(":") for one in lines)}
    name = facts.get("model name") or platform.processor() or platform.machine()
    model = "/".join(facts[key] for key in ("cpu family", "model", "CPU part") if key in facts)
    version = onnxruntime().__version__ if target.runtime == ONNX else torch.__version__
    chip = f"{name} ({model or platform.machine()}, {psutil.cpu_count()} CPUs)"
    return f"{chip}, {target.runtime} {version}"


def processor(hardware: str) -> str:
    """Without the runtime."""
    return hardware.rpartition(", ")[0]
