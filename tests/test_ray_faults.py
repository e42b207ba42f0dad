"""Ways of losing a Ray worker that are slow to test. `pytest --slow` includes them."""

import os
import sys
import time
from contextlib import contextmanager

import psutil
import pytest
import torch
from errands import Errand
from local_cluster import local_cluster

import nas
from evaluators.hardware.benchmark_lock import BenchmarkLock
from nas.progress import Progress
from nas.workers.config import WorkerConfig
from nas.workers.dispatcher import Assignment, Dispatcher
from nas.workers.messages import Measured
from nas.workers.ray_session import NO_ACCELERATOR_LOOK_UP, import_ray
from nas.workers.sizing import open_pool
from nas.workers.work import WorkerContext

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the nodes need Linux"),
    pytest.mark.slow,
    pytest.mark.usefixtures("private_home"),
]


@pytest.fixture(autouse=True)
def importable_errands(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(__file__))


@contextmanager
def two_workers(address, dataset):
    context = WorkerContext(dataset, None, torch.device("cpu"))
    with open_pool(WorkerConfig(2, address, "cpu"), context, BenchmarkLock()) as pool:
        while pool.free < 2:
            pool.poll(1)
        yield Dispatcher(pool, Progress(quiet=False))


def test_a_replacement_joins_although_trials_end_sooner_than_it_starts(dataset):
    with nas.local_ray(num_cpus=2), two_workers("auto", dataset) as dispatcher:
        heard, began = [], time.monotonic()
        psutil.Process(int(dispatcher.run(Errand, lambda _: None).machine)).kill()
        while len({ending.machine for ending in heard}) < 2:
            assert time.monotonic() - began < 60
            dispatcher.submit(Assignment(lambda: Errand(seconds=0.5), heard.append))
            dispatcher.wait_for_worker()


def test_a_preempted_nodes_training_goes_on_elsewhere(dataset, tmp_path, capfd):
    heard = []
    with local_cluster(tmp_path, 2) as cluster, two_workers(cluster.address, dataset) as dispatcher:
        for _ in range(2):
            dispatcher.submit(Assignment(lambda: Errand(seconds=6), heard.append))
        dispatcher._work_until(lambda: True)  # Both have begun.
        (node,) = cluster.worker_nodes
        control = import_ray("ray._raylet").GcsClient(address=cluster.address)
        reason = import_ray("ray.core.generated.autoscaler_pb2").DRAIN_NODE_REASON_PREEMPTION
        control.drain_node(node.node_id, reason, "a spot machine", int(1000 * time.time()))
        cluster.remove_node(node, allow_graceful=True)
        dispatcher.drain()
    assert [type(ending) for ending in heard] == [Measured] * 2
    assert "A worker was lost" in capfd.readouterr().err


def test_a_worker_that_ray_kills_for_its_memory_costs_only_its_training(dataset, tmp_path, capfd):
    memory, once = psutil.virtual_memory(), tmp_path / "once"
    threshold = (memory.total - memory.available + 3e9) / memory.total
    settings = {"memory_usage_threshold": threshold}
    once.touch()
    with (
        nas.local_ray(num_cpus=2, _system_config=settings),
        two_workers("auto", dataset) as dispatcher,
    ):
        ending = dispatcher.run(lambda: Errand(hoarding=once), lambda _: None)
    assert isinstance(ending, Measured) and not once.exists()
    assert "memory" in capfd.readouterr().err.partition("A worker was lost")[2]


def test_a_node_that_joins_gets_a_worker(dataset, tmp_path):
    context = WorkerContext(dataset, None, torch.device("cpu"))
    with (
        local_cluster(tmp_path, 1) as cluster,
        open_pool(WorkerConfig(None, cluster.address, "cpu"), context, BenchmarkLock()) as pool,
    ):
        assert pool.slots == 1
        cluster.add_node(num_cpus=1, resources=NO_ACCELERATOR_LOOK_UP, include_dashboard=False)
        while pool.free < 2:
            pool.poll(1)
        assert pool.slots == 2


def test_a_worker_without_room_is_asked_of_the_autoscaler_and_never_given_up(
    dataset, monkeypatch, capfd
):
    monkeypatch.setattr("nas.workers.pool.MAX_MISSED_BEATS_AT_START", 8)
    monkeypatch.setattr("nas.workers.pool.MAX_MISSED_BEATS", 8)
    context = WorkerContext(dataset, None, torch.device("cpu"))
    with (
        nas.local_ray(num_cpus=1),
        open_pool(WorkerConfig(2, "auto", "cpu"), context, BenchmarkLock()) as pool,
    ):
        Dispatcher(pool, Progress()).run(lambda: Errand(seconds=10), lambda _: None)
        address = import_ray().get_runtime_context().gcs_address
        status = import_ray("ray.autoscaler.v2.sdk").get_cluster_status(address)
    (demand,) = status.resource_demands.ray_task_actor_demand
    assert [(each.bundle, each.count) for each in demand.bundles_by_count] == [({"CPU": 1}, 1)]
    assert "lost" not in capfd.readouterr().err
