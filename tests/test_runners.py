import asyncio
import pickle
import subprocess
import sys
import threading
import time
from functools import partial

import psutil
import pytest
import stand_in_trainers
import torch
from samples import small_network

import nas
from evaluators.hardware.benchmark_lock import BenchmarkLock, WorkerActivity
from evaluators.training.distillation import Distillation
from evaluators.training.model import Model
from evaluators.training.speed import Speed
from evaluators.training.trainer import Job, train
from nas.progress import Progress
from nas.study import staffing, workbench
from nas.study.evaluating import PROXY, TRAIN
from nas.study.funnel import Funnel
from nas.study.speeds import steadied
from nas.workers import WorkerError, sizing
from nas.workers.config import WorkerConfig
from nas.workers.dispatcher import Assignment, Dispatcher
from nas.workers.messages import Failed, Lost, Ready
from nas.workers.pool import RemotePool
from nas.workers.shared_arrays import from_arrays, to_arrays
from nas.workers.tune.desk import Desk
from nas.workers.tune.shares import Share, divide
from nas.workers.work import Training, WorkerContext, serve

CPU = torch.device("cpu")


class Simulated(RemotePool):
    """Its workers finish, oldest first, only when nothing else can happen."""

    seat = "nothing"

    def __init__(self, slots, site=None, dying=False):
        super().__init__()
        self.slots, self.site, self.dying = slots, site, dying
        self.orders, self.most = [], 0
        for worker in range(slots):
            self.inbox.put((worker, Ready()))

    def _send(self, worker, order):
        self.orders.append((worker, order))
        self.most = max(self.most, len(self.orders))

    def _replace(self, worker):
        self.inbox.put((worker + self.slots, Lost("again") if self.site is False else Ready()))

    def attend(self, seconds):
        if seconds and self.orders:
            worker, order = self.orders.pop(0)
            ending = Lost("killed") if self.dying else serve(order, self.site, lambda _: None)
            self.inbox.put((worker, ending))
            if not self.dying:
                self.inbox.put((worker, Ready()))
        super().attend(0)


@pytest.fixture
def simulated(monkeypatch):
    pools = []

    class open_pool:
        def __init__(self, worker_config, site, quiet):
            pools.append(Simulated(worker_config.workers, site))

        def __enter__(self):
            return pools[-1]

        def __exit__(self, *_):
            pass

    monkeypatch.setattr(staffing, "open_pool", open_pool)
    return pools


def test_64_candidates_in_flight_are_all_different(simulated, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(workbench, "train", partial(stand_in_trainers.sleeping, 0))
    monkeypatch.setattr("nas.samplers.screening._SCORED_SHARE", 0)
    monkeypatch.setattr(Funnel, "_run_promotions", lambda _: None)
    monkeypatch.setattr("nas.study.searching.measure_front", lambda *_: None)
    options = {"budget": "300K-MACs", "time": "10m", "trials": 72, "workers": 64, "quiet": True}
    run = nas.search(data=photos, out=tmp_path, **options)
    done = [one for candidate in run.records for one in candidate.finished]
    trials, finals = ([one.candidate for one in done if one.phase == p] for p in ("trial", "final"))
    assert simulated[0].most == 64
    assert len(trials) == len(set(trials)) == 72
    assert len(finals) == len(set(finals)) > 32


def test_a_training_that_kills_every_worker_fails_alone(monkeypatch):
    monkeypatch.setattr("nas.workers.dispatcher._ONE_LOSS", 0)
    heard, dispatcher = [], Dispatcher(Simulated(2, dying=True), Progress(quiet=True))
    dispatcher.submit(Assignment(lambda: None, heard.append))
    dispatcher.drain()
    assert heard == [Failed("its worker died 5 times (killed)")]


def test_a_training_outlives_a_node_whose_idle_workers_are_reported_one_by_one(monkeypatch):
    monkeypatch.setattr("nas.workers.dispatcher.monotonic", lambda: 0)
    pool, heard = Simulated(9, dying=True), []
    dispatcher = Dispatcher(pool, Progress(quiet=True))
    dispatcher.submit(Assignment(lambda: None, heard.append))
    for _ in range(8):
        dispatcher.wait_for_worker()
        pool.attend(1)
    dispatcher.wait_for_worker()
    assert heard == [] and [worker for worker, _ in pool.orders] == [8]


def test_workers_that_cannot_start_end_the_run():
    dispatcher = Dispatcher(Simulated(1, site=False, dying=True), Progress(quiet=True))
    with pytest.raises(WorkerError, match="keep dying"):
        dispatcher.run(lambda: None, lambda _: None)


def test_a_trial_that_has_ended_gets_no_order_though_it_said_ready_twice():
    """After a restart of the desk, its second word can be overtaken by its result."""
    pool = Simulated(1)
    pool.serves_one_order = True
    pool.attend(0)
    pool.start(None, lambda _: None)
    for message in (Failed("for a reason"), Ready()):
        pool.inbox.put((0, message))
    pool.attend(0)
    assert pool.free == 0


def test_a_trial_that_asks_again_after_a_broken_connection_gets_its_order():
    async def ask_twice():
        desk = Desk()
        asked = [asyncio.create_task(desk.take("trial")) for _ in range(2)]
        await desk.collect()
        await desk.give("trial", b"order")
        return await asyncio.wait_for(asyncio.gather(*asked), 5)

    assert asyncio.run(ask_twice()) == [b"order"] * 2


def test_an_order_gives_the_same_result_from_shared_arrays(dataset):
    network, more = small_network(dataset.task), dataset.test.pixels
    distillation = Distillation(Model(network, train(Job(network, 320), dataset, CPU).weights))
    direct = train(
        Job(network, 960, distillation=distillation._replace(unlabelled=more)), dataset, CPU
    )
    site = WorkerContext(*from_arrays(to_arrays(dataset, more)), CPU)
    order = pickle.dumps(Training(train, Job(network, 960, distillation=distillation)))
    assert serve(order, site, lambda _: None).weights == workbench.save(direct.weights)
    assert len(site.data.test) == 0


def test_workers_pause_while_latency_is_measured(tmp_path):
    quiet, steps, stop = BenchmarkLock(), [], threading.Event()
    quiet.folder = tmp_path

    def work():
        with WorkerActivity(tmp_path) as noise:
            while not stop.is_set():
                time.sleep(0.01)
                steps.append(None)
                noise.give_way()

    (worker := threading.Thread(target=work)).start()
    while not steps:
        time.sleep(0.01)
    with quiet.kept():
        before = len(steps)
        time.sleep(0.2)
        during = len(steps) - before
    while len(steps) == before:
        time.sleep(0.01)
    stop.set()
    worker.join()
    assert during == 0


@pytest.mark.parametrize(
    ("evaluator", "speed_up", "workers"),
    [(TRAIN, 1.6, 2), (TRAIN, 1.95, 1), (PROXY, 1.6, 1), (PROXY, 0.8, 2)],
)
def test_the_default_split_is_the_quicker(dataset, monkeypatch, evaluator, speed_up, workers):
    def measure(_):
        return Speed(*[1 / speed_up if torch.get_num_threads() == 2 else 1] * 2)

    monkeypatch.setattr(sizing, "own_cores", lambda: 2)
    monkeypatch.setattr(Speed, "measure", measure)
    assert (
        sizing.fastest_worker_count(WorkerContext(dataset, None, CPU), 300, evaluator.gain)
        == workers
    )


def test_a_machine_keeps_its_first_speed_until_that_is_off_by_a_factor_of_two():
    first, near, far = Speed(1, 1), Speed(1.9, 1.9), Speed(2.1, 2.1)
    found = [steadied(one, "a machine") for one in (first, near, far, near)]
    assert found == [first, first, far, far]
    assert steadied(near, "another") == near


def test_workers_share_the_cores_and_map_one_copy_of_the_images(dataset, monkeypatch):
    monkeypatch.setattr(sizing, "own_cores", lambda: 2)
    monkeypatch.setattr(sizing, "usable_cores", lambda: 2)
    job, heard = Job(small_network(dataset.task), 320), []
    with sizing.open_pool(
        WorkerConfig(8, None, "auto"), WorkerContext(dataset, None, CPU), BenchmarkLock()
    ) as runner:
        while runner.free < runner.slots:
            runner.attend(1)
        workers = [psutil.Process(one.pid) for one in runner._workers]
        mapped = [{m.path for m in one.memory_maps() if "train.npy" in m.path} for one in workers]
        done = Dispatcher(runner, Progress(quiet=True)).run(
            lambda: Training(train, job), heard.append
        )
    assert len(workers) == 2 and mapped[0] == mapped[1] != set()
    assert done.device == "1 CPU thread"
    assert done.weights == workbench.save(train(job, dataset, CPU).weights)
    assert not any(one.is_running() for one in workers)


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
    code = "import sys, nas.study.searching, nas.inheriting.running; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_worker_is_spared_the_slow_imports():
    code = (
        "import sys, torch; from nas.workers import work;"
        "context = work.WorkerContext(None, None, torch.device('cpu'));"
        "work.SpeedProbe().carry_out(context, print);"
        "print(*{'onnx', 'torch._dynamo', 'optuna'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"
