"""What happens when PyTorch fails on a network: a smaller batch, or else a `TrainingError`."""

import gc
from collections.abc import Callable
from typing import TypeVar

import torch

from evaluators.hardware.device import device_error, first_line, is_out_of_memory
from evaluators.training import TrainingError
from evaluators.training.placement import release_caches
from search_spaces.errors import InputError

T = TypeVar("T")


def run_with_recovery(
    attempt: Callable[[int], T], batch_size: int, min_batch_size: int, device: torch.device
) -> T:
    """Calls `attempt` with the batch size, and again with half as much while memory runs out.

    Any other error of the backend, such as a kernel that refuses a shape, is blamed on the network,
    so that a search goes on with the others.
    """
    _check_still_working(device)
    while True:
        try:
            return attempt(batch_size)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                reason = f"PyTorch failed on the {device.type}: {first_line(error)}"
                raise TrainingError(reason) from error
        finally:
            release_caches(device)
        batch_size //= 2
        if batch_size < min_batch_size:
            raise TrainingError("out of memory")
        gc.collect()  # This frees the tensors of the attempt that failed.


def _check_still_working(device: torch.device) -> None:
    """Some CUDA errors break the device for the whole process, and later networks are blameless."""
    error = device_error(device)
    if error and not is_out_of_memory(error):
        raise InputError(
            f"the device {device} has stopped working ({first_line(error)}); "
            "run the same command again to go on"
        )
