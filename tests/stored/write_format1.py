"""Writes `format1.tar.xz`: one tiny stored file of each kind that the first release could write.

Run it with that release (commit 552ebb1) installed, in an empty folder. Beside each run it keeps
what that release printed for it, and the logits that it computed, for later releases to match.
"""

import json
import signal
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import nas

NAS = [sys.executable, "-m", "nas"]
SPACE = "--space mobile --data photos --budget 4K-params"
COMMANDS = {
    "scratch": f"search {SPACE} --evaluator train --trials 3 --time 14s",
    "proxy": f"search {SPACE} --evaluator proxy --trials 3 --time 12s",
    "supernet": f"search {SPACE} --evaluator supernet --trials 3 --time 16s",
    "int8": f"search {SPACE} --target int8 --trials 2 --time 14s",
    "design": "search --space mobile --budget 1M-MACs --input 3x16x16 --classes 3 --trials 2",
    "train": "train tiny.py:net --data photos --epochs 30",
    "from": "search --from train --budget 60K-MACs --trials 3 --time 14s",
    "compress": "compress train --budget 60K-MACs --epochs 10",
    "packed": "compress train --budget 9KB --epochs 10",
    "fine-tuned": "train compress --epochs 3",
    "explore": f"explore {SPACE} --evaluator train --trials 3 --time 20s",
    "explore-proxy": "explore --space mobile --space residual --budget 1M-MACs --input 3x16x16 "
    "--classes 3 --trials 12",
}
# Each is killed once this many of its trainings have ended.
INTERRUPTED = {
    "interrupted": (f"search {SPACE} --evaluator train --trials 3 --time 16s", 2),
    "interrupted-from": ("search --from train --budget 60K-MACs --trials 3 --time 16s", 3),
    "interrupted-train": ("train tiny.py:net --data photos --epochs 30 --seed 1", 0),
}
TINY = """from torch import nn


def net():
    def block(inputs, outputs):
        conv = nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False)
        return [conv, nn.BatchNorm2d(outputs), nn.ReLU()]

    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, 3)]
    return nn.Sequential(*block(3, 16), *block(16, 24), *block(24, 24), *head)
"""


def write_photos():
    rng = np.random.default_rng(0)
    for label, name in enumerate(["cat", "dog", "emu"]):
        Path("photos", name).mkdir(parents=True)
        for number in range(20):
            pixels = rng.integers(0, 180, (16, 16, 3), np.uint8)
            pixels[:, :, label] += 40
            Image.fromarray(pixels).save(f"photos/{name}/{number}.png")


def has_reached(record, ended):
    try:
        with closing(sqlite3.connect(f"file:{record}?mode=ro", uri=True)) as database:
            states = [state for (state,) in database.execute("SELECT state FROM evaluations")]
    except sqlite3.Error:
        return False
    return "running" in states and states.count("complete") >= ended


def keep_expected(name, command):
    run = nas.open_run(name)
    expected = {"command": command, "summary": run.summary(), "logits": None}
    if run.best:
        shape = run.network().input
        image = torch.linspace(0, 1, int(np.prod(shape))).view(1, *shape)
        expected["logits"] = run.module()(image)[0].tolist()
    Path(f"{name}.json").write_text(json.dumps(expected))


def main():
    write_photos()
    Path("tiny.py").write_text(TINY)
    for name, command in COMMANDS.items():
        subprocess.run([*NAS, *command.split(), "--out", name, "--quiet"], check=True)
        keep_expected(name, command)
    for name, (command, ended) in INTERRUPTED.items():
        process = subprocess.Popen([*NAS, *command.split(), "--out", name, "--quiet"])
        while not has_reached(f"{name}/record.sqlite", ended):
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
        process.wait()
        keep_expected(name, command)
    nas.export("train", "export")
    nas.export("packed", "packed-export")
    nas.profile(time="3s", out="profile.json", quiet=True)
    # A report is made from the run, and a finished run's checkpoints only save time.
    for file in Path().rglob("*"):
        is_spare = file.parent.name == "checkpoints" and file.parts[0] not in INTERRUPTED
        if file.name == "report.html" or (is_spare and file.parts[0] != "scratch"):
            file.unlink()
    entries = sorted(entry for entry in Path().iterdir() if entry.name != "__pycache__")
    with tarfile.open("format1.tar.xz", "w:xz") as archive:
        for entry in entries:
            archive.add(entry)


if __name__ == "__main__":
    main()
