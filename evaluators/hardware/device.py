"""The device that trains, and the cores and memory that this process may use."""

import ctypes
import functools
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import ceil
from pathlib import Path, PurePosixPath
from warnings import warn

import psutil
import torch

from search_spaces.errors import InputError

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # These come from glibc's malloc.h.

# Only CUDA's allocator has an exception of its own. The others raise a plain RuntimeError.
_OUT_OF_MEMORY_PHRASES = (
    "can't allocate memory",
    "not enough memory",
    "out of memory",
    "bad_alloc",
    "ALLOC_FAILED",
    "ALLOCATION_FAILED",
    # cuDNN says these two when no algorithm's workspace fits.
    "unable to find an engine",
    "Unable to find a valid cuDNN algorithm",
    # Apple's GPUs say this of a tensor that is larger than any one buffer may be.
    "Invalid buffer size",
)


def choose_device(name: str = "auto") -> torch.device:
    """Returns a device that has just run a kernel. "auto" prefers a GPU to the CPU.

    PyTorch calls a GPU available even if it has no kernels for it, so only a trial can tell.
    """
    if name != "auto":
        if error := device_error(name):
            raise InputError(
                f"cannot use the device {name!r} ({first_line(error)}); try --device cpu"
            )
        return torch.device(name)
    for gpu, backend in (("cuda", torch.cuda), ("mps", torch.backends.mps)):
        if backend.is_available():
            error = device_error(gpu)
            if error is None:
                return torch.device(gpu)
            warn(
                f"PyTorch cannot use the GPU, so the CPU is used: {first_line(error)}", stacklevel=1
            )
    return torch.device("cpu")


def device_error(device: torch.device | str) -> Exception | None:
    """Does a little arithmetic on the device, and returns the error if that fails."""
    try:
        torch.ones(2, device=device).mul(2).sum().item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return error
    return None


def first_line(error: BaseException) -> str:
    """Returns the cause of an error, without the advice on debugging that PyTorch appends."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return str(device)
    threads = torch.get_num_threads()
    return "1 CPU thread" if threads == 1 else f"{threads} CPU threads"


def usable_cores() -> int:
    """Returns the cores that this process may use. PyTorch ignores a container's quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = [
        *_cgroup_limits("", "cpu.max"),
        *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([cores, *(ceil(quota / period) for quota, period in quotas)])


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def total_memory(device: torch.device) -> int:
    """Returns the bytes that this process could have if nothing else were running."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[1]
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    limits = [*_cgroup_limits("", "memory.max"), *_cgroup_limits("memory", "memory.limit_in_bytes")]
    return min([int(psutil.virtual_memory().total), *(limit for (limit,) in limits)])


def available_memory(device: torch.device) -> int:
    """Returns the bytes that this process could allocate now, beside other programs."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return min(total_memory(device), int(psutil.virtual_memory().available))


def _cgroup_limits(controller: str, *file_names: str) -> list[list[int]]:
    """Returns the numbers in these files, for each control group that limits this process.

    Version 1 of cgroups has a tree for each controller, and version 2 has one tree with no name.
    A container sees its own group as the root. A batch job sees the whole tree, and is limited by
    its own group and by each one above it.
    """
    own_group = PurePosixPath()
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text(errors="replace").splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own_group = PurePosixPath(path.lstrip("/"))
    limits = []
    for group in (own_group, *own_group.parents):
        folder = _CGROUP_ROOT / controller / group
        with suppress(OSError):
            words = [word for name in file_names for word in (folder / name).read_text().split()]
            if words and all(word.isdigit() for word in words):  # "max" and "-1" mean no limit.
                limits.append([int(word) for word in words])
    return limits


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return any(phrase in str(error) for phrase in _OUT_OF_MEMORY_PHRASES)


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
