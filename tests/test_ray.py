import ipaddress
import os
import socket
import sys
from contextlib import suppress

import own_tuner
import psutil
import pytest
from local_cluster import local_cluster

import nas
from nas.execution import executor
from nas.runs.results import Results
from nas.workers import ray_session

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the nodes need Linux"),
    pytest.mark.usefixtures("private_home"),
]

SPACE = """
import nas
from nas import blocks

@nas.space
def tiny(x, choose, classes):
    x = blocks.conv_norm(x, "stem", choose("width", [8, 12, 16, 20]), 3, activation="relu")
    x = blocks.conv_norm(x, "next", choose("next", [8, 16, 24]), 3, stride=2, activation="relu")
    return blocks.pooled_classifier(x, classes)
"""


def of_each_process(read):
    """Joins the lists that `read` gives for this process and its living descendants."""
    results = []
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            results += read(process)
    return results


def is_actor(process):
    return "ray::Worker" in "".join(process.cmdline())


def trial_weights(run):
    file = Results(run).folder.weights_file
    return {
        record.fingerprint: file(record.trial.id).read_bytes()
        for record in Results(run).candidates
        if record.trial
    }


def test_a_local_ray_keeps_to_itself_and_serves_a_users_tuner(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(own_tuner.__file__))
    with nas.local_ray(num_cpus=1):
        best = own_tuner.best_of(3, photos, str(tmp_path))
        sockets = of_each_process(psutil.Process.net_connections)
        commands = " ".join(of_each_process(psutil.Process.cmdline))
        settings, *_ = of_each_process(
            lambda process: [process.environ()] if process.name() == "raylet" else []
        )
        resources = ray_session.import_ray().nodes()[0]["Resources"]
    assert best["val_accuracy"] > 0.8 and best["epochs"] in (1, 3, 9)
    assert sum(link.status == psutil.CONN_LISTEN for link in sockets) > 3
    for end in (end for link in sockets for end in (link.laddr, link.raddr) if end):
        assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback
    assert "dashboard/dashboard.py" not in commands and "TPU" not in resources
    assert (settings["RAY_AUTH_MODE"], settings["RAY_USAGE_STATS_ENABLED"]) == ("token", "0")
    assert len(settings["RAY_AUTH_TOKEN"]) == 64 and "RAY_AUTH_TOKEN" not in os.environ


def test_a_ray_without_the_hook_is_not_started(monkeypatch):
    monkeypatch.delattr(ray_session.import_ray("ray._private.node").Node, "start_api_server")
    monkeypatch.setattr(ray_session.import_ray(), "init", None)
    with pytest.raises(nas.InputError, match="off the network"), nas.local_ray():
        pass


def test_an_address_where_nothing_listens_is_refused_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with (
            pytest.raises(nas.InputError, match="no Ray cluster"),
            ray_session.connected(address, 1),
        ):
            pass


def test_two_nodes_score_as_this_process_does_and_outlive_their_losses(
    photos, tmp_path, monkeypatch, capfd
):
    (tmp_path / "mine.py").write_text(SPACE)
    options = {"space": f"{tmp_path / 'mine.py'}:tiny", "budget": "5M-MACs", "data": photos}
    options |= {"sampler": "random", "trials": 10, "time": "10m"}
    monkeypatch.setattr("nas.sources.space.planner.MAX_EPOCHS", 10)
    monkeypatch.setattr("nas.study.scheduler.Scheduler._run_promotions", lambda _: None)
    # A hurried training would differ.
    monkeypatch.setattr("nas.study.scheduler._TIMEOUT_SECONDS", 100)
    here = nas.search(**options, out=tmp_path / "here", quiet=True)
    start, started = executor.Executor.start, set()

    def sabotaged(self, evaluation, *arguments):
        start(self, evaluation, *arguments)
        if evaluation.id in started:
            return
        started.add(evaluation.id)
        if evaluation.id == 1:
            while self.pool.free < 2:
                self.pool.poll(1)
        if evaluation.id == 2:
            actors = of_each_process(lambda process: [process] if is_actor(process) else [])
            actors[0].kill()
        if evaluation.id == 6:  # This trial goes to one node, and its predecessor to the other.
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=True)

    monkeypatch.setattr(executor.Executor, "start", sabotaged)
    with local_cluster(tmp_path, nodes=2) as cluster:
        there = nas.search(**options, out=tmp_path / "there", ray=cluster.address)
    ours, theirs = trial_weights(here), trial_weights(there)
    assert len(theirs) == 10
    assert "failed" not in set(there.candidates.state)
    both = ours.keys() & theirs.keys()
    assert len(both) >= 8
    assert all(ours[fingerprint] == theirs[fingerprint] for fingerprint in both)
    assert capfd.readouterr().out == ""
