"""How many workers to have, with how many threads each, and opening their runner."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from math import ceil
from pathlib import Path

import psutil
import torch

from evaluators.data.limits import HELD_BYTES
from evaluators.hardware.benchmark_lock import BenchmarkLock
from evaluators.hardware.device import describe_device, total_memory, usable_cores, using_threads
from evaluators.training.speed import Speed
from nas.workers.config import LOCAL, WorkerConfig
from nas.workers.pool import InProcess, WorkerPool
from nas.workers.processes import Processes
from nas.workers.ray_session import connected
from nas.workers.shared_arrays import to_arrays
from nas.workers.work import WorkerContext, WorkerResources

_START_SECONDS = 4.0  # workers spend these importing PyTorch
_MIN_SECONDS = 60.0  # a shorter search could not win back the time of choosing
_WORKER_BYTES = 2_000_000_000  # PyTorch and a batch's activations
_FOR_ONE_GPU = 2


def own_cores() -> int:
    return min(torch.get_num_threads(), usable_cores())


def fastest_worker_count(site: WorkerContext, seconds: float, gain: Callable[[int], float]) -> int:
    """The number of workers. `gain` is how much faster than one of them that many would be."""
    memory = min(total_memory(torch.device("cpu")), psutil.virtual_memory().available)
    room = int(0.8 * memory / (_WORKER_BYTES + min(HELD_BYTES, site.data.train.pixels.nbytes)))
    cores = own_cores()
    if seconds < _MIN_SECONDS or min(room, cores) < 2:
        return 1
    if site.device.type == "cuda":
        # A trial is mostly set-up on the CPU, which a second worker's training overlaps.
        gpus = len(_devices(site.device))
        return min(gpus * (_FOR_ONE_GPU if gain(2 * gpus) > 1.3 * gain(gpus) else 1), room, cores)
    if site.device.type != "cpu":
        return 1

    def worth(workers: int) -> float:
        with using_threads(cores // workers):
            speed = Speed.measure(site.device)
        return gain(workers) * (seconds - _START_SECONDS * (workers > 1)) / speed.typical

    threads = [cores >> halvings for halvings in range(cores.bit_length())]
    return max(sorted({min(room, cores // each) for each in threads}), key=worth)


@contextmanager
def open_pool(
    worker_config: WorkerConfig, site: WorkerContext, quiet: BenchmarkLock
) -> Iterator[WorkerPool]:
    """This process has a worker's threads meanwhile: it works only while a worker waits."""
    workers = min(worker_config.workers or 1, usable_cores())
    threads = max(1, own_cores() // workers)
    with ExitStack() as stack:
        if worker_config.ray:
            stack.enter_context(connected(worker_config.ray, max(own_cores(), workers)))
        stack.enter_context(using_threads(1 if worker_config.ray else threads))
        if workers == 1 and not worker_config.ray:
            yield InProcess(site)
            return
        scratch = tempfile.TemporaryDirectory(prefix="nas-", ignore_cleanup_errors=True)
        quiet.folder = folder = Path(stack.enter_context(scratch))
        stack.callback(setattr, quiet, "folder", None)
        arrays = to_arrays(site.data, site.unlabelled)
        if worker_config.ray:
            from nas.workers.tune.pool import TunePool

            asked = worker_config.workers and (
                workers if worker_config.ray == LOCAL else worker_config.workers
            )
            yield stack.enter_context(
                closing(TunePool(asked, worker_config.device, arrays, folder))
            )
        else:
            devices = _devices(site.device)
            seats = [
                WorkerResources(devices[at % len(devices)], threads, str(folder))
                for at in range(workers)
            ]
            pool = Processes(seats, describe_device(site.device), arrays, folder)
            pool.sharing = sharing(site.device, workers)
            yield stack.enter_context(closing(pool))


def sharing(device: torch.device, workers: int) -> int:
    """Those of this machine's workers that take turns on one GPU."""
    return 1 if device.type == "cpu" else ceil(workers / len(_devices(device)))


def _devices(device: torch.device) -> list[str]:
    if device.type == "cuda" and device.index is None:
        return [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    return [str(device)]
