"""How many workers to have, with how many threads each, and opening their pool."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle, islice
from math import ceil

import psutil
import torch

from evaluators.data.limits import HELD_BYTES
from evaluators.hardware.benchmark_lock import BenchmarkLock
from evaluators.hardware.device import describe_device, total_memory, usable_cores, using_threads
from evaluators.training.speed import Speed
from nas.workers.config import LOCAL, WorkerConfig
from nas.workers.pool import InProcess, RemotePool, WorkerPool
from nas.workers.process_pool import ProcessPool
from nas.workers.ray_session import connected
from nas.workers.shared_arrays import to_arrays
from nas.workers.work import WorkerContext, WorkerResources

# These figures were chosen by hand.
_START_SECONDS = 4.0  # Workers spend about this long importing PyTorch.
_MIN_SECONDS = 60.0  # A shorter search could not win back the time spent on choosing.
_WORKER_BYTES = 2_000_000_000  # This holds PyTorch and a batch's activations.
_USABLE_MEMORY = 0.8
_MIN_GAIN_FROM_SHARING_A_GPU = 1.3


def driver_cores() -> int:
    return min(torch.get_num_threads(), usable_cores())


def fastest_worker_count(
    context: WorkerContext, seconds: float, gain: Callable[[int], float]
) -> int:
    """Chooses the number of workers. `gain(n)` is how much faster n of them are than one."""
    memory = min(total_memory(torch.device("cpu")), psutil.virtual_memory().available)
    worker_bytes = _WORKER_BYTES + min(HELD_BYTES, context.data.train.pixels.nbytes)
    cores = driver_cores()
    max_workers = min(cores, int(_USABLE_MEMORY * memory / worker_bytes))
    if seconds < _MIN_SECONDS or max_workers < 2 or context.device.type not in ("cpu", "cuda"):
        return 1
    if context.device.type == "cuda":
        # A trial is mostly set-up on the CPU, which a second worker's training overlaps.
        gpus = len(_devices(context.device))
        per_gpu = 2 if gain(2 * gpus) > _MIN_GAIN_FROM_SHARING_A_GPU * gain(gpus) else 1
        return min(gpus * per_gpu, max_workers)

    def work_done(workers: int) -> float:
        with using_threads(cores // workers):
            speed = Speed.measure(context.device)
        training_seconds = seconds - _START_SECONDS if workers > 1 else seconds
        return gain(workers) * training_seconds / speed.typical

    thread_counts = [cores // 2**halvings for halvings in range(cores.bit_length())]
    worker_counts = {min(max_workers, cores // threads) for threads in thread_counts}
    return max(sorted(worker_counts), key=work_done)


@contextmanager
def open_pool(
    config: WorkerConfig, context: WorkerContext, benchmark_lock: BenchmarkLock
) -> Iterator[WorkerPool]:
    """Opens the pool. The driver keeps one worker's threads, as it works while a worker waits."""
    workers = min(config.workers or 1, usable_cores())
    threads = max(1, driver_cores() // workers)
    with ExitStack() as stack:
        if config.ray:
            stack.enter_context(connected(config.ray, max(driver_cores(), workers)))
        stack.enter_context(using_threads(1 if config.ray else threads))
        if workers == 1 and not config.ray:
            yield InProcess(context)
            return
        scratch = stack.enter_context(benchmark_lock.shared())
        arrays = to_arrays(context.data, context.unlabelled)
        pool: RemotePool
        if config.ray:
            from nas.workers.ray_pool import RayPool

            requested = workers if config.workers and config.ray == LOCAL else config.workers
            pool = RayPool(requested, config.device, arrays, scratch)
        else:
            devices = islice(cycle(_devices(context.device)), workers)
            resources = [WorkerResources(device, threads, str(scratch)) for device in devices]
            worker_description, per_gpu = (
                describe_device(context.device),
                workers_per_gpu(context.device, workers),
            )
            pool = ProcessPool(resources, worker_description, per_gpu, arrays, scratch)
        stack.enter_context(closing(pool))
        pool.poll(0)  # The workers start up while the driver plans.
        yield pool


def workers_per_gpu(device: torch.device, workers: int) -> int:
    """Returns how many of this machine's workers take turns on one GPU."""
    return 1 if device.type == "cpu" else ceil(workers / len(_devices(device)))


def _devices(device: torch.device) -> list[str]:
    if device.type == "cuda" and device.index is None:
        return [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    return [str(device)]
