"""Compressing one trained ResNet-20 on CIFAR-10: every method, the defaults, and two controls.

    python studies/resnet20_compression.py CIFAR_FOLDER OUT [ROW…]

The network is results/resnet20, from `nas train resnet20 --epochs 24`. Results are kept in OUT, so
a second call adds only what is missing.
"""

import json
import shutil
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from scoring import accuracy
from torch_pruning_recipe import best_within

import nas
from evaluators.data.dataset import load_dataset
from evaluators.hardware.latency import Benchmarker
from evaluators.hardware.target import Target
from evaluators.model import Model
from evaluators.training.trainer import Job, train
from nas.models.loader import load_model
from nas.runs.results import Results
from search_spaces.graph.costs import costs

SOURCE = Path(__file__).parent / "results/resnet20"
HELD_OUT = SOURCE.with_name("resnet20_validation_rows.json")
CPU = torch.device("cpu")
HALF_MACS, TWELFTH_SIZE = "20.27M-MACs", "91KB"
EPOCHS, SECONDS = 4, 300

CRITERIA = "novelty magnitude group-lasso bn-scale taylor fisher obd thinet lasso"
ONE_EPOCH = {
    **{f"channels {one}": {"method": "channels", "criterion": one} for one in CRITERIA.split()},
    "channels gradual": {"method": "channels", "schedule": "gradual"},
    **{one: {"method": one} for one in ("layers", "resolution", "svd", "tucker", "cp", "spatial")},
    **{f"spatial {one}": {"method": "spatial", "ranks": one} for one in ("energy", "vbmf")},
    "all cuts": {"method": "layers,channels,svd,tucker,spatial"},
    **{
        f"distil {one}": {"method": "channels", "distil": one}
        for one in ("soft", "logits", "hints", "attention")
    },
    **{one: {"method": one, "budget": TWELFTH_SIZE} for one in ("weights,share", "kernels,share")},
    "share": {"method": "share", "budget": "137KB"},
}


@cache
def original():
    return load_model(SOURCE, weights=True).sized_for(None)


def latency_share(network):
    """Beside the original in one timing."""
    found, whole = Benchmarker(Target()).measure([network, original().network], turns=21)
    return found.latency_ms / whole.latency_ms


def described(module, data, **more):
    scores = {
        f"{name}_accuracy": accuracy(module, part.pixels, part.labels, CPU)
        for name, part in (("val", data.val), ("test", data.test))
    }
    return {
        **costs(module.network).counted(),
        **scores,
        "latency": latency_share(module.network),
        **more,
    }


def compressed(folder, out, **options):
    run = nas.compress(SOURCE, data=folder, out=out, **options)
    best = Results(run).pick()
    return Results(run).row(best) | {
        "latency": latency_share(best.network),
        "before_recovery": next((one.val_score for one in best.finished if not one.images), None),
        "how": best.origin.method,
        "seconds": Results(run).elapsed,
    }


def result(row, folder, out):
    if row in ONE_EPOCH:
        defaults = {"budget": HALF_MACS, "distil": "none", "epochs": 1}
        return compressed(folder, out / row, **defaults | ONE_EPOCH[row])
    if row == "half the MACs":
        return compressed(folder, out / row, budget=HALF_MACS, epochs=EPOCHS)
    if row == "half the latency":
        (whole,) = Benchmarker(Target()).measure([original().network], turns=21)
        return compressed(folder, out / row, budget=f"{whole.latency_ms / 2:.3f}ms", time=SECONDS)
    data, (network, weights) = load_dataset(folder), original()
    if row == "original":
        return described(original().module(), data)
    if row == "trained on":
        trained = train(Job(network, EPOCHS * len(data.train), inherited=weights), data, CPU)
        return described(Model(network, trained.weights).module(), data)
    module, how = best_within(
        original().module(), data, lambda one: latency_share(one) <= 0.52, SECONDS
    )
    return described(module, data, how=how)


def as_it_was_split(cifar, folder):
    """The network has learned every other training image."""
    if not folder.exists():
        folder.mkdir()
        table = pq.read_table(Path(cifar, "train.parquet"))
        held = np.isin(range(len(table)), json.loads(HELD_OUT.read_text()))
        pq.write_table(table.filter(~held), folder / "train.parquet")
        pq.write_table(table.filter(held), folder / "validation.parquet")
        shutil.copy(Path(cifar, "test.parquet"), folder)
    return folder


def main(cifar, out, *rows):
    Path(out).mkdir(exist_ok=True)
    folder = as_it_was_split(cifar, Path(out, "data"))
    headlines = ["original", "trained on", "half the MACs", "half the latency", "Torch-Pruning"]
    for row in rows or [*headlines, *ONE_EPOCH]:
        if not (file := Path(out, f"{row}.json")).exists():
            file.write_text(json.dumps(result(row, folder, Path(out))))
        found = json.loads(file.read_text())
        start = found.get("before_recovery")
        print(
            f"| {row} | {found['macs'] / 1e6:.1f}M | {found['weight_bytes'] / 1e3:.0f} KB | "
            f"x{found['latency']:.2f} | {f'{start:.1%}' if start else ''} | "
            f"{found['val_accuracy']:.1%} | {found['test_accuracy']:.1%} | {found.get('how', '')}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
