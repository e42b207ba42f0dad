"""The device that trains, and its memory."""

import ctypes
import functools
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from pathlib import Path

import psutil
import torch

from search_spaces.errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        apple = "mps" if torch.backends.mps.is_available() else "cpu"
        return torch.device("cuda" if torch.cuda.is_available() else apple)
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"cannot use the device {name!r} ({reason}); try --device cpu") from None
    return device


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"{threads} CPU thread{'s' * (threads > 1)}" if device.type == "cpu" else str(device)


def usable_cores() -> int:
    """PyTorch counts the machine's cores, even in a container that may use only a few."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quota, period = _CONTAINER_QUOTA.read_text().split() if _CONTAINER_QUOTA.exists() else ("", "")
    return min(cores, ceil(int(quota) / int(period))) if quota.isdigit() else cores


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[1]
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    installed = int(psutil.virtual_memory().total)
    return installed if limit == "max" else min(installed, int(limit))


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch's CPU and MPS allocators, cuBLAS and cuDNN raise a plain RuntimeError."""
    phrases = (
        "can't allocate memory",
        "not enough memory",
        "out of memory",
        "bad_alloc",
        "ALLOC_FAILED",
        "ALLOCATION_FAILED",
    )
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)


@functools.cache
def keep_freed_memory() -> None:
    """Stops glibc from returning large blocks to the system between steps.

    Otherwise every activation is mapped and zeroed page by page on every step, which can take as
    long as the arithmetic.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 30)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
