"""Every command, and its Python entry point, on a small input and a large one.

    python studies/command_times.py CIFAR_FOLDER

Small is the demo data and networks of about 1M MACs; large is CIFAR-10, or ResNet-50 where there
is no data. A command's time is its whole process's. A call is made after `import torch`.
"""

import os
import shlex
import subprocess
import sys
from tempfile import TemporaryDirectory
from time import perf_counter

SMALL = {"data": "demo", "network": "lenet5", "space": "plain", "trials": 12}
# A command, and its call. Those without one spend a given time, or nearly all of it in PyTorch.
TASKS = [
    ("inspect {network}", "inspect('{network}')"),
    ("spaces {space}", "open_space('{space}')"),
    (
        "search --space mobile --budget 2M-MACs --data {data} --dry-run",
        "plan(space='mobile', budget='2M-MACs', data='{data}')",
    ),
    ("search --space mobile --budget 2M-MACs --data {data} --time 20s --out run", None),
    ("show run", "open_run('run').candidates"),
    ("dashboard run --html page.html", "write_dashboard('run', 'page.html')"),
    ("export run --out model", "open_run('run').export('again')"),
    ("export {network} --out known", "export('{network}', 'known2')"),
    ("evaluate run --data {data}", "open_run('run').evaluate('{data}')"),
    ("profile run", "verify('run')"),
    ("train run --time 12s --out longer", None),
    ("compress run --budget 1M-MACs --time 12s --out less", None),
    (
        "explore --space {space} --budget 9M-MACs --data {data} --evaluator proxy "
        "--trials {trials} --out seen",
        None,
    ),
    ("show seen", "open_run('seen').exploration.decisions"),
]
CALL = "import time, torch, nas; began = time.time(); nas.{}; print(time.time() - began)"


def timed(command, call, folder, values):
    def run(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    began = perf_counter()
    run("-m", "nas", *shlex.split(command.format(**values)))
    whole = f"{perf_counter() - began:.1f}"
    return whole, f"{float(run('-c', CALL.format(call.format(**values)))):.2f}" if call else ""


def main(cifar):
    large = {
        "data": os.path.abspath(cifar),
        "network": "resnet50",
        "space": "hybrid",
        "trials": 200,
    }
    with TemporaryDirectory() as small_folder, TemporaryDirectory() as large_folder:
        for command, call in TASKS:
            first = timed(command, call, small_folder, SMALL)
            second = timed(command, call, large_folder, large)
            print(
                f"| {command} | {first[0]} | {second[0]} | {first[1]} | {second[1]} |", flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
