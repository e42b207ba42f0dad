"""Trials a second with more workers and nodes, and the most that one driver can feed.

    python studies/cluster_scaling.py [real] [local] [sleeping] [driver] [busy]

A rate is taken from the first finished trial to the last, so it leaves out start-up.
"""

import os
import subprocess
import sys
from contextlib import suppress
from functools import partial
from tempfile import TemporaryDirectory
from time import monotonic
from unittest.mock import patch

import nas  # It comes before PyTorch, as in the command, because it sets how threads wait.

# isort: split
import stand_in_trainers
from local_cluster import local_cluster

from nas.execution import executor
from nas.study.scheduler import Scheduler


class TrialsOver(Exception):
    pass


def rate(trials, trainer=executor.train, **options):
    """Runs a search's trials, and returns the trials and the images trained a second."""
    ends = []
    end = executor.Executor._finish

    def noted(self, evaluation, title, ending):
        end(self, evaluation, title, ending)
        ends.append((monotonic(), ending.images, self.pool.slots))

    with (
        TemporaryDirectory() as out,
        patch.object(executor, "train", trainer),
        patch.object(executor.Executor, "_finish", noted),
        patch.object(Scheduler, "_run_promotions", side_effect=TrialsOver),
        suppress(TrialsOver),
    ):
        options = {"space": "mobile", "budget": "5M-MACs", "time": "10m"} | options
        nas.search(trials=trials, out=out, quiet=True, **options)
    assert len(ends) == trials
    _, _, workers = ends[0]
    first, *later = ends[workers - 1 :]  # By then every worker has started.
    seconds = later[-1][0] - first[0]
    return len(later) / seconds, sum(images for _, images, _ in later) / seconds


def on_nodes(nodes, trials, cpus=1, **options):
    with TemporaryDirectory() as folder, local_cluster(folder, nodes, cpus, pinned=True) as cluster:
        return rate(trials, ray=cluster.address, **options)


def show(name, rates):
    trials, images = rates
    print(f"| {name} | {trials:.2f} trials/s | {images:,.0f} images/s |", flush=True)


def real():
    for nodes in (1, 2):
        show(f"{nodes} node(s)", on_nodes(nodes, 12))


def local():
    for workers in (1, 2):
        show(f"--workers {workers}", rate(12, workers=workers))


def sleeping():
    for nodes in (1, 2):
        trainer = partial(stand_in_trainers.sleeping, 2.0)
        show(f"{nodes} node(s), asleep", on_nodes(nodes, 13, trainer=trainer, sampler="random"))


def driver():
    instant = partial(stand_in_trainers.sleeping, 0)
    with patch("nas.execution.executor.Training", stand_in_trainers.unscored):
        show("random, Ray", on_nodes(2, 400, cpus=2, trainer=instant, sampler="random"))
        show("random, in process", rate(400, instant, sampler="random", workers=1))
    # In one minute trials are short, and get the least screening, as they do with many workers.
    show("front, Ray", on_nodes(2, 60, trainer=instant, time="100s"))


def busy():
    hog = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        for workers in (1, 2):
            show(f"--workers {workers}, busy", rate(8, workers=workers))
    finally:
        hog.kill()


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = os.path.dirname(
        os.path.abspath(__file__)
    )  # Workers import the trainers.
    for part in (real, local, sleeping, driver, busy):
        if part.__name__ in sys.argv or not sys.argv[1:]:
            part()
