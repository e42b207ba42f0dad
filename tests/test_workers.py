import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing
from functools import partial

import psutil
import pytest
import stand_in_trainers
import torch
from safetensors.torch import save
from samples import small_network

import nas
from evaluators.hardware.benchmark_lock import BenchmarkLock, WorkerActivity
from evaluators.model import Model
from evaluators.training.distillation import Distillation
from evaluators.training.speed import Speed
from evaluators.training.trainer import Job, train
from nas.execution import executor
from nas.execution.throughput import remembered
from nas.progress import Progress
from nas.runs.results import Results
from nas.sources.space.evaluators import EVALUATORS, PROXY, TRAIN
from nas.study import pipeline
from nas.study.scheduler import Scheduler
from nas.workers import WorkerError, sizing
from nas.workers.config import WorkerConfig
from nas.workers.dispatcher import Assignment, Dispatcher
from nas.workers.messages import Failed, Lost, Ready
from nas.workers.pool import RemotePool, WorkerHandle
from nas.workers.ray_shares import Share, divide
from nas.workers.shared_arrays import from_arrays, to_arrays
from nas.workers.work import Training, WorkerContext, run_job

CPU = torch.device("cpu")


class SimulatedWorker(WorkerHandle):
    name = "a simulated worker"

    def __init__(self, pool):
        self.pool = pool

    def send(self, job):
        self.pool.jobs.append((self, job))
        self.pool.most_at_once = max(self.pool.most_at_once, len(self.pool.jobs))

    def messages(self):
        return iter(())

    def kill(self):
        pass


class SimulatedPool(RemotePool):
    """Its workers finish, oldest first, only when nothing else can happen.

    Without a context, every job kills its worker.
    """

    def __init__(self, slots, context=None, first_message=None):
        super().__init__(slots, "nothing", 1)
        self.context, self.first_message = context, first_message or Ready()
        self.jobs, self.most_at_once = [], 0

    def _launch(self):
        worker = SimulatedWorker(self)
        self._inbox.put((worker, self.first_message))
        return worker

    def poll(self, seconds):
        if seconds and self.jobs:
            worker, job = self.jobs.pop(0)
            ending = run_job(job, self.context, lambda _: None) if self.context else Lost("killed")
            self._inbox.put((worker, ending))
        return super().poll(0)


@pytest.fixture
def simulated(monkeypatch):
    pools = []

    def open_pool(config, context, benchmark_lock):
        pools.append(SimulatedPool(config.workers, context))
        return closing(pools[-1])

    monkeypatch.setattr(pipeline, "open_pool", open_pool)
    return pools


@pytest.mark.slow
def test_64_candidates_in_flight_are_all_different(simulated, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "train", partial(stand_in_trainers.sleeping, 0))
    monkeypatch.setattr("nas.samplers.screening._SCORED_SHARE", 0)
    monkeypatch.setattr(Scheduler, "_run_promotions", lambda _: None)
    monkeypatch.setattr("nas.study.pipeline.evaluate_front", lambda *_: None)
    options = {"budget": "300K-MACs", "time": "10m", "trials": 72, "workers": 64, "quiet": True}
    run = nas.search(data=photos, out=tmp_path, **options)
    trainings = [
        training for candidate in Results(run).candidates for training in candidate.finished
    ]
    trials = [training.candidate for training in trainings if training.phase == "trial"]
    finals = [training.candidate for training in trainings if training.phase == "final"]
    assert simulated[0].most_at_once == 64
    assert len(trials) == len(set(trials)) == 72
    assert len(finals) == len(set(finals)) > 32


def test_a_training_that_kills_every_worker_fails_alone(monkeypatch):
    monkeypatch.setattr("nas.workers.dispatcher._SAME_LOSS_SECONDS", 0)
    heard = []
    with closing(SimulatedPool(2)) as pool:
        dispatcher = Dispatcher(pool, Progress(quiet=True))
        dispatcher.submit(Assignment(lambda: None, heard.append))
        dispatcher.drain()
    assert heard == [Failed("its worker died 5 times (a simulated worker: killed)")]


def test_a_training_outlives_a_node_whose_idle_workers_are_reported_one_by_one(monkeypatch):
    monkeypatch.setattr("nas.workers.dispatcher.monotonic", lambda: 0)
    heard = []
    with closing(SimulatedPool(9)) as pool:
        dispatcher = Dispatcher(pool, Progress(quiet=True))
        dispatcher.submit(Assignment(lambda: None, heard.append))
        for _ in range(8):
            dispatcher.wait_for_worker()
            pool.poll(1)
        dispatcher.wait_for_worker()
    assert heard == [] and len(pool.jobs) == 1


def test_workers_that_cannot_start_end_the_run():
    pool = SimulatedPool(1, first_message=Lost("no such device"))
    with closing(pool), pytest.raises(WorkerError, match=r"keep dying.*no such device"):
        Dispatcher(pool, Progress(quiet=True)).run(lambda: None, lambda _: None)


def test_a_job_gives_the_same_result_from_shared_arrays(dataset):
    network, more = small_network(dataset.task), dataset.test.pixels
    distillation = Distillation(Model(network, train(Job(network, 320), dataset, CPU).weights))
    direct = train(
        Job(network, 960, distillation=distillation._replace(unlabelled=more)), dataset, CPU
    )
    context = WorkerContext(*from_arrays(to_arrays(dataset, more)), CPU)
    job = pickle.dumps(Training(train, Job(network, 960, distillation=distillation)))
    assert run_job(job, context, lambda _: None).weights == save(direct.weights)
    assert len(context.data.test) == 0


def test_workers_pause_while_latency_is_measured():
    lock, steps, stop = BenchmarkLock(), [], threading.Event()
    folder = (stack := ExitStack()).enter_context(lock.shared())

    def work():
        with WorkerActivity(folder) as activity:
            while not stop.is_set():
                time.sleep(0.01)
                steps.append(None)
                activity.give_way()

    (worker := threading.Thread(target=work)).start()
    while not steps:
        time.sleep(0.01)
    with lock.held():
        before = len(steps)
        time.sleep(0.2)
        during = len(steps) - before
    while len(steps) == before:
        time.sleep(0.01)
    stop.set()
    worker.join()
    stack.close()
    assert during == 0


@pytest.mark.parametrize(
    ("evaluator", "speed_up", "workers"),
    [(TRAIN, 1.6, 2), (TRAIN, 1.95, 1), (PROXY, 1.6, 1), (PROXY, 0.8, 2)],
)
def test_the_default_split_is_the_quicker(dataset, monkeypatch, evaluator, speed_up, workers):
    def measure(_):
        return Speed(*[1 / speed_up if torch.get_num_threads() == 2 else 1] * 2)

    monkeypatch.setattr(sizing, "driver_cores", lambda: 2)
    monkeypatch.setattr(Speed, "measure", measure)
    assert (
        sizing.fastest_worker_count(
            WorkerContext(dataset, None, CPU), 300, EVALUATORS[evaluator].speedup
        )
        == workers
    )


def test_a_machine_keeps_its_first_speed_until_that_is_off_by_a_factor_of_two():
    first, near, far = Speed(1, 1), Speed(1.9, 1.9), Speed(2.1, 2.1)
    kept = [remembered(speed, "a machine") for speed in (first, near, far, near)]
    assert kept == [first, first, far, far]
    assert remembered(near, "another") == near


def test_workers_share_the_cores_and_map_one_copy_of_the_images(dataset, monkeypatch):
    monkeypatch.setattr(sizing, "driver_cores", lambda: 2)
    monkeypatch.setattr(sizing, "usable_cores", lambda: 2)
    job, heard = Job(small_network(dataset.task), 320), []
    with sizing.open_pool(
        WorkerConfig(8, None, "auto"), WorkerContext(dataset, None, CPU), BenchmarkLock()
    ) as pool:
        while pool.free < pool.slots:
            pool.poll(1)
        workers = [psutil.Process(worker._process.pid) for worker in pool._workers]
        mapped = [
            {region.path for region in worker.memory_maps() if "train.npy" in region.path}
            for worker in workers
        ]
        # On Windows, a worker would hang in its imports if it read its jobs from descriptor 0.
        assert {os.readlink(f"/proc/{worker.pid}/fd/0") for worker in workers} == {os.devnull}
        done = Dispatcher(pool, Progress(quiet=True)).run(
            lambda: Training(train, job), heard.append
        )
    assert len(workers) == 2 and mapped[0] == mapped[1] != set()
    assert done.device == "1 CPU thread"
    assert done.weights == save(train(job, dataset, CPU).weights)
    assert not any(worker.is_running() for worker in workers)


@pytest.mark.parametrize(
    ("workers", "device", "share", "room"),
    [
        (None, "auto", Share(1, 1), 2),
        (6, "auto", Share(1, 0.3333), 6),
        (None, "cpu", Share(1, 0), 12),
        (3, "cpu", Share(4, 0), 3),
        (4, "cpu", Share(2, 0), 6),
    ],
)
def test_a_cluster_is_divided_evenly(workers, device, share, room):
    nodes = [{"CPU": 8, "GPU": 2}, {"CPU": 4}]
    assert divide(nodes, workers, device) == share
    assert share.fitting(nodes) == room


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"workers": 0}, "--workers must be"),
        ({"ray": "ray://head:10001"}, "HOST:PORT"),
        ({"ray": "local", "device": "cuda:1"}, "Ray chooses"),
        ({"sampler": "ray:best"}, "ray:optuna"),
    ],
)
def test_bad_options_are_refused(options, reason):
    with pytest.raises(nas.InputError, match=reason):
        nas.search(budget="1M-MACs", **options)


def test_ray_is_imported_only_when_it_is_used():
    code = "import sys, nas.study.pipeline; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_worker_is_spared_the_slow_imports():
    code = (
        "import sys, torch; from nas.workers import work;"
        "context = work.WorkerContext(None, None, torch.device('cpu'));"
        "work.SpeedProbe().run(context, print);"
        "print(*{'onnx', 'torch._dynamo', 'optuna'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


def test_a_worker_can_send_heartbeats_before_it_has_imported_torch():
    code = "import sys, nas.workers.process_worker; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
