"""Workers that freeze are replaced, and those that only seem to are left alone."""

import multiprocessing
import os
import pickle
import re
import signal
import sys
import time
from contextlib import closing, contextmanager

import numpy as np
import psutil
import pytest
import torch
from errands import Errand, Freeze, GiveWay, SumOfPixels
from filelock import FileLock
from samples import slow_except

from evaluators.hardware.benchmark_lock import BenchmarkLock
from nas.progress import Progress
from nas.workers import sizing
from nas.workers.config import WorkerConfig
from nas.workers.dispatcher import Assignment, Dispatcher
from nas.workers.messages import Lost, Measured
from nas.workers.process_pool import ProcessPool
from nas.workers.shared_arrays import to_arrays
from nas.workers.work import WorkerContext, WorkerResources
from nas.workers.worker import Heartbeat, Worker

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="these send signals, and start Ray"),
    pytest.mark.usefixtures("private_home"),
]

BEATS = 4


@contextmanager
def opened(kind, dataset, folder):
    """Opens a pool of one worker, which is given up after a few missed heartbeats."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.path.dirname(__file__))
        patch.setattr("nas.workers.pool.MAX_MISSED_BEATS", BEATS)
        if kind == "ray":
            context = WorkerContext(dataset, None, torch.device("cpu"))
            manager = sizing.open_pool(WorkerConfig(1, "local", "cpu"), context, BenchmarkLock())
        else:
            manager = closing(one_process(to_arrays(dataset, None), folder))
        with manager as pool:
            yield Dispatcher(pool, Progress())


def one_process(arrays, folder):
    return ProcessPool([WorkerResources("cpu", 1, str(folder))], "1 CPU thread", 1, arrays, folder)


def worker_of(dispatcher, errand=None):
    ending = dispatcher.run(lambda: errand or Errand(), lambda _: None)
    return psutil.Process(int(ending.machine))


def wait_until_dead(process):
    psutil.wait_procs([process], timeout=30)
    assert not process.is_running()


@pytest.mark.parametrize("kind", slow_except(["processes", "ray"], ["processes"]))
def test_a_job_goes_on_from_the_snapshot_of_a_worker_that_froze_with_a_lock(
    kind, dataset, tmp_path, capfd
):
    heard = []

    def make_work():
        return Errand() if heard else Freeze(tmp_path / "lock")

    with opened(kind, dataset, tmp_path) as dispatcher:
        dispatcher.submit(Assignment(make_work, heard.append))
        dispatcher._work_until(lambda: heard)
        frozen = psutil.Process(int(heard[0].snapshot))
        with FileLock(tmp_path / "lock", timeout=60):  # The driver does not poll as it waits.
            wait_until_dead(frozen)
        dispatcher.drain()
    assert isinstance(heard[-1], Measured) and int(heard[-1].machine) != frozen.pid
    assert re.search(rf"process {frozen.pid}\b.*froze", capfd.readouterr().err)


@pytest.mark.slow
def test_a_slow_worker_is_kept_until_it_freezes_before_a_large_job(dataset, tmp_path):
    with opened("processes", dataset, tmp_path) as dispatcher:
        first = worker_of(dispatcher)
        assert worker_of(dispatcher, Errand(seconds=BEATS + 1)) == first
        first.suspend()
        assert worker_of(dispatcher, Errand(payload=bytes(5_000_000))) != first
        wait_until_dead(first)


def test_a_worker_that_freezes_while_idle_is_named(dataset, tmp_path, capfd):
    with opened("processes", dataset, tmp_path) as dispatcher:
        idle = worker_of(dispatcher)
        idle.suspend()
        wait_until_dead(idle)
        dispatcher.drain()
    assert f"process {idle.pid}: it froze" in capfd.readouterr().err


def test_a_worker_that_freezes_as_it_starts_is_replaced(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("nas.workers.pool.MAX_MISSED_BEATS_AT_START", BEATS)
    with opened("processes", dataset, tmp_path) as dispatcher:
        dispatcher.drain()  # This launches the worker.
        starting = psutil.Process(dispatcher.runner._workers[0]._process.pid)
        starting.suspend()
        assert worker_of(dispatcher) != starting
        wait_until_dead(starting)


def drive_and_suspend(arrays, folder):
    with closing(one_process(arrays, folder)) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr("nas.workers.pool.MAX_MISSED_BEATS", BEATS)
        dispatcher = Dispatcher(pool, Progress())
        worker = worker_of(dispatcher)
        worker.suspend()
        os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(1.2)  # The worker wakes after the driver, as it may after a machine has slept.
        worker.resume()
        assert worker_of(dispatcher) == worker


@pytest.mark.slow
def test_a_worker_is_kept_after_it_and_its_driver_were_suspended(dataset, tmp_path):
    arguments = to_arrays(dataset, None), tmp_path
    child = multiprocessing.get_context("spawn").Process(target=drive_and_suspend, args=arguments)
    child.start()
    driver = psutil.Process(child.pid)
    while child.is_alive() and driver.status() != psutil.STATUS_STOPPED:
        time.sleep(0.1)
    time.sleep(BEATS + 1)
    driver.resume()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("waits_for", ["nothing", "the benchmark lock", "a deadlock"])
def test_a_worker_gives_itself_up_only_in_a_deadlock(waits_for, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("nas.workers.worker.HEARTBEAT_SECONDS", 0.02)
    # CPU time is counted in hundredths of a second, which a wait for the lock is slow to use.
    beats = 300 if waits_for == "the benchmark lock" else 20
    monkeypatch.setattr("nas.workers.worker._MAX_BLOCKED_BEATS", beats)
    worker = Worker()
    if waits_for != "nothing":
        worker.submit(pickle.dumps(Errand(seconds=600) if waits_for == "a deadlock" else GiveWay()))
    resources = pickle.dumps(WorkerResources("cpu", 1, str(tmp_path)))
    lock = BenchmarkLock()
    lock.folder = tmp_path
    with lock.held():
        worker.start(resources, to_arrays(dataset, None))
        *_, last = (worker.next_report() for _ in range(beats + 50))
    assert isinstance(last, Lost if waits_for == "a deadlock" else Heartbeat)


@pytest.mark.parametrize("deleted", ["before the pool opens", "before the worker starts"])
def test_a_worker_maps_images_whose_cache_file_has_gone(deleted, dataset, tmp_path):
    arrays = dict(to_arrays(dataset, None))
    expected = arrays["train"].sum()
    cached = tmp_path / "pixels.npy"
    np.save(cached, arrays["train"])
    arrays["train"] = np.load(cached, mmap_mode="r")
    if deleted == "before the pool opens":
        cached.unlink()
    with closing(one_process(arrays, tmp_path)) as pool:
        assert (tmp_path / "train.npy").exists() != cached.exists()  # It is copied only if need be.
        cached.unlink(missing_ok=True)
        ending = Dispatcher(pool, Progress()).run(SumOfPixels, lambda _: None)
    assert int(ending.machine) == expected
