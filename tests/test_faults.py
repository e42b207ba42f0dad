"""`pytest tests/test_faults.py --slow --kills 50 --timeout 0` is the long form."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from random import Random

import psutil
import pytest
from samples import slow_except, val_accuracy

import nas
from evaluators.hardware.device import usable_cores
from nas.runs.results import Results

resource = pytest.importorskip("resource")  # these tests send POSIX signals
pytestmark = pytest.mark.usefixtures("private_home")

# The command, with a plan that does not depend on how busy this machine is.
STEADY = """
from nas.cli.main import main
from nas.execution import executor
from nas.sources.space import design, planner
from nas.sources import samples
from nas.sources.pretrained import planner as pretrained
from nas.study import scheduler

executor.remembered = lambda *_: executor.Speed(1.0, 1.0)
scheduler._TIMEOUT_SECONDS = design._USUAL_SECONDS = 100
planner.MAX_EPOCHS = 30
pretrained._MAX_EPOCHS = samples._MAX_EPOCHS = 8
raise SystemExit(main())
"""


class Search:
    """One command, run again and again. After each stop it checks what must always hold."""

    def __init__(self, out, *options, command="search"):
        self.command = command
        self.out, self.options, self.kept = out, [str(one) for one in options], set()
        self.mark, self.log = uuid.uuid4().hex, out.with_name(f"{out.name}.log")

    def start(self, *more, file_limit=resource.RLIM_INFINITY):
        def prepare():
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, resource.RLIM_INFINITY))

        with self.log.open("w") as log:
            self.driver = subprocess.Popen(
                [
                    sys.executable,
                    "-c",
                    STEADY,
                    self.command,
                    *self.options,
                    *more,
                    "--out",
                    self.out,
                    "--json",
                ],
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | {"NAS_TEST_MARK": self.mark, "SPT_NOENV": "1"},
                preexec_fn=prepare,
            )
        return self

    def finished(self):
        try:
            records = Results(nas.open_run(self.out)).candidates
        except nas.InputError:  # not created yet
            return set()
        return {(one.fingerprint, *done_as(done)) for one in records for done in one.finished}

    def wait_for(self, condition):
        while not condition():
            assert self.driver.poll() is None, self.log.read_text()
            time.sleep(0.05)

    def is_under_way(self):
        log = self.log.read_text()
        return "Resuming" in log or "has finished" in log or self.finished() or "Cut 1 of" in log

    def wait_for_result(self):
        before = len(self.finished())
        self.wait_for(lambda: len(self.finished()) > before)

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                found += [process] * (process.environ().get("NAS_TEST_MARK") == self.mark)
        return found

    def kill_a_worker(self, rng):
        """Whether there was one."""
        for process in rng.sample(found := self.processes(), len(found)):
            with suppress(psutil.Error):
                command = " ".join(process.cmdline())
                if "process_worker" in command or "ray::Worker" in command:
                    process.kill()
                    return True
        return False

    def end(self, status, stop=None):
        if stop:
            self.driver.send_signal(stop)
        self.printed = self.driver.communicate()[0]
        assert self.driver.returncode == status, self.log.read_text()
        assert "Traceback" not in self.log.read_text()
        deadline = time.monotonic() + 20
        while left := self.processes():
            assert time.monotonic() < deadline, left
            time.sleep(0.1)
        earlier, self.kept = self.kept, self.finished()
        assert earlier <= self.kept

    def check_whole(self, trials):
        assert json.loads(self.printed)["finished"]
        run = nas.open_run(self.out)
        tried = [
            done.candidate
            for one in Results(run).candidates
            for done in one.finished
            if is_trial(done)
        ]
        assert len(tried) == len(set(tried)) == trials
        assert all(run.module(one.id) for one in Results(run).candidates if one.result)
        assert "failed" not in set(run.candidates.state)
        return [
            (one.fingerprint, one.trial and one.trial.val_score) for one in Results(run).candidates
        ]


def done_as(done):
    return done.id, done.seconds, done.val_score


def is_trial(done):
    return done.phase == "trial"


@pytest.fixture(autouse=True)
def no_driver_left():
    """After a failure, it would slow the tests that follow."""
    yield
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if STEADY in child.cmdline():
                child.kill()


@pytest.fixture
def kills(request):
    return request.config.getoption("kills")


@pytest.fixture
def options(photos, kills):
    seconds = f"{200 + 4 * kills}s"
    return "--space", "mobile", "--budget", "200K-MACs", "--data", photos, "--time", seconds


def test_an_interrupted_run_ends_as_an_unbroken_one(options, kills, tmp_path):
    trials, rng = 4 + 2 * kills, Random(0)
    options = (*options, "--trials", trials, "--workers", 1, "--sampler", "front")
    began, unbroken = time.monotonic(), Search(tmp_path / "unbroken", *options).start()
    unbroken.wait_for_result()
    start_up = time.monotonic() - began
    unbroken.wait_for(lambda: len(unbroken.finished()) >= trials)
    unbroken.end(130, signal.SIGINT)

    search = Search(tmp_path / "run", *options)
    for number in range(kills):
        search.start()
        if number % 4 == 0:  # while it starts, designs, plans or resumes
            until = time.monotonic() + rng.uniform(0.2, 0.9) * start_up
            search.wait_for(
                lambda until=until: time.monotonic() > until or not search.kept >= search.finished()
            )
        else:
            search.wait_for_result()
            time.sleep(rng.random() / 4)
        search.end(-signal.SIGKILL, signal.SIGKILL)

    search.start(file_limit=40_000).end(1)  # as on a full disk
    assert "Finished trainings are kept" in search.log.read_text()
    for file in (search.out / "checkpoints").iterdir():
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    search.out = shutil.move(search.out, tmp_path / "moved")
    search.start().wait_for_result()
    with pytest.raises(nas.InputError, match="another process is writing"):
        nas.search(space="mobile", budget="200K-MACs", data=options[5], out=search.out)
    search.end(0)
    records = Results(nas.open_run(unbroken.out)).candidates
    expected = [(one.fingerprint, one.trial and one.trial.val_score) for one in records]
    assert search.check_whole(trials) == expected


COMMANDS = {
    "train": "train {run} --epochs 40",
    "compress": "compress {run} --budget 1M-MACs --epochs 20 --schedule gradual",
    "search --from": "search --from {run} --budget 1M-MACs --trials 3 --time 10m",
    "explore": "explore --space mobile --budget 200K-MACs --data {data} --trials 4 --time 10m",
}


@pytest.mark.parametrize("name", slow_except(COMMANDS, ["train", "compress"]))
def test_every_command_survives_kills(name, trained, stripes, kills, tmp_path):
    command, *options = COMMANDS[name].format(run=trained.path, data=stripes).split()
    search, rng = Search(tmp_path / "run", *options, command=command), Random(2)
    for _ in range(max(1, kills // 8)):
        search.start().wait_for(search.is_under_way)
        time.sleep(rng.random() / 2)
        search.driver.kill()
        search.end(search.driver.wait())
    search.start().end(0)
    assert json.loads(search.printed)["finished"]
    for candidate in Results(search.out).candidates:
        phases = [done.phase for done in candidate.evaluations if done.phase != "promotion"]
        assert len(phases) == len(set(phases)) and candidate.state == "complete"
    assert val_accuracy(search.out) > (0.4 if command == "explore" else 0.85)


@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
@pytest.mark.parametrize(
    "worker_config",
    [("--workers", "2"), pytest.param(("--ray", "local"), marks=pytest.mark.slow)],
    ids=["local", "ray"],
)
def test_killed_workers_and_drivers_lose_nothing(worker_config, options, kills, tmp_path):
    rounds, rng = 1 + kills // 12, Random(1)
    search = Search(tmp_path / "run", *options, "--trials", trials := 3 + 6 * rounds)
    for _ in range(rounds):
        search.start(*worker_config).wait_for_result()
        time.sleep(rng.random() / 4)
        search.wait_for(lambda: search.kill_a_worker(rng))
        search.wait_for_result()
        search.wait_for_result()
        search.end(-signal.SIGKILL, signal.SIGKILL)
    search.start("--workers", "1").wait_for(lambda: "Resuming" in search.log.read_text())
    search.wait_for(lambda: len(search.finished()) >= trials)
    search.end(130, signal.SIGINT)
    assert len({one[0] for one in search.kept}) == trials
    assert "failed" not in set(nas.open_run(search.out).candidates.state)
