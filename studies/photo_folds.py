"""`search --from` against plain fine-tuning, paired over five folds of a folder of photos.

    python studies/photo_folds.py PHOTOS OUT [--seconds 150]

Both get the same images and time, in processes of their own. Results are kept in OUT, so a second
call adds only what is missing.
"""

import argparse
import hashlib
import json
import runpy
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from plain_fine_tuning import MODEL, SIDE
from scipy.sparse.csgraph import connected_components

import nas
from evaluators.hardware.latency import Benchmarker
from evaluators.hardware.target import Target
from nas.runs.results import Results

FOLDS, VAL_EVERY = 5, 7
ALIKE = 0.995  # the correlation of two thumbnails, from which they count as one photo
SHARES = {"half": 0.5, "equal": 1.0}  # of the peer's latency


def duplicate_groups(files):
    small = np.stack([np.asarray(Image.open(f).convert("RGB").resize((24, 24))) for f in files])
    edges = np.diff(small.astype(float), axis=1).reshape(len(files), -1)  # backgrounds are alike
    edges /= np.linalg.norm(edges, axis=1, keepdims=True) + 1e-9
    groups = defaultdict(list)
    for file, group in zip(files, connected_components(edges @ edges.T > ALIKE)[1], strict=True):
        groups[group].append(file)
    return list(groups.values())


def write_folds(photos, out):
    def place(group):
        return group[0].parent.name, hashlib.sha256(group[0].read_bytes()).digest()

    groups = sorted(duplicate_groups(sorted(photos.glob("*/*"))), key=place)
    print(f"{sum(map(len, groups))} photos in {len(groups)} groups")
    for fold in range(FOLDS):
        for number, group in enumerate(groups):
            rest = "val" if (number // FOLDS + fold) % VAL_EVERY == 0 else "train"
            side = "test" if number % FOLDS == fold else rest
            for file in group:
                (folder := out / f"fold{fold}" / side / file.parent.name).mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copy(file, folder)


def timed(*command):
    began = time.monotonic()
    printed = subprocess.run(
        [sys.executable, *map(str, command)], check=True, stdout=subprocess.PIPE
    )
    return json.loads(printed.stdout), time.monotonic() - began


def peer(fold, seconds):
    result, spent = timed(Path(__file__).with_name("plain_fine_tuning.py"), fold, seconds)
    return {"right": result["right"], "seconds": spent, "share": 1.0}


def ours(fold, seconds, name, plain, plain_ms):
    out, budget = fold.with_name(f"{fold.name}-{name}"), f"{SHARES[name] * plain_ms:.3f}ms"
    options = ["--from", f"timm:{MODEL}", "--budget", budget, "--time", f"{seconds}s", "--json"]
    _, spent = timed("-m", "nas", "search", "--data", fold, "--out", out, *options)
    run, files = nas.open_run(out), sorted(fold.glob("test/*/*"))
    model = runpy.run_path(str(run.export(out / "export") / "model.py"))
    with torch.no_grad():
        answers = model["load"]()(torch.stack([model["preprocess"](Image.open(f)) for f in files]))
    right = [
        model["CLASSES"][at] == f.parent.name
        for at, f in zip(answers.argmax(1), files, strict=True)
    ]
    found, reference = Benchmarker(Target()).measure([run.network(), plain], turns=21)
    share = found.latency_ms / reference.latency_ms
    return {
        "right": right,
        "seconds": spent,
        "share": share,
        "choices": Results(run).pick().choices,
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seconds", type=float, default=150)
    photos, out, seconds = vars(parser.parse_args()).values()
    write_folds(photos, out)
    classes = len(list((out / "fold0/train").iterdir()))
    plain = nas.load(f"timm:{MODEL}", input=(3, SIDE, SIDE), classes=classes, weights=False).network
    plain_ms = Benchmarker(Target()).measure([plain], turns=21)[0].latency_ms
    results = defaultdict(list)
    for fold in sorted(out.glob("fold?")):
        for name in ("peer", *SHARES):
            if not (file := out / f"{fold.name}-{name}.json").exists():
                found = (
                    peer(fold, seconds)
                    if name == "peer"
                    else ours(fold, seconds, name, plain, plain_ms)
                )
                file.write_text(json.dumps(found))
            results[name].append(json.loads(file.read_text()))
    print(f"The peer takes {plain_ms:.3f} ms.")
    right = {
        name: np.concatenate([one["right"] for one in found]) for name, found in results.items()
    }
    for name, found in results.items():
        lead = 100 * (right[name].astype(float) - right["peer"])
        print(
            f"{name}: {right[name].mean():.1%}, {lead.mean():+.1f} ± "
            f"{1.96 * lead.std() / len(lead) ** 0.5:.1f} points;",
            "by fold", *(f"{np.mean(one['right']):.1%}" for one in found),
            "; latency", *(f"x{one['share']:.2f}" for one in found),
            f"; at most {max(one['seconds'] for one in found):.0f} s",
        )  # fmt: skip


if __name__ == "__main__":
    main()
