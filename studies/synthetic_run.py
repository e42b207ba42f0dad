"""A run of any size with made-up results, for timing and testing the dashboard."""

from contextlib import contextmanager
from random import Random

import nas
from nas.runs.folder import RunFolder
from nas.runs.record import COMPLETE, FAILED, FINAL, TRIAL, learning_of
from nas.samplers.random_choices import draw
from search_spaces.graph.costs import costs


@contextmanager
def synthetic_run(path, classes=("cat", "dog", "bird"), minimize=("macs",), seed=0):
    """Gives a function that adds that many candidates. The run is finished on leaving."""
    settings = {"command": "search", "space": "mobile", "data_name": "made-up results"}
    settings |= {"budget": {"macs": 10**9}, "minimize": minimize, "target": "onnxruntime"}
    settings |= {"class_names": classes, "images": {"train": 1000, "val": 200, "test": 200}}
    space, rng = nas.open_space("mobile", input="3x32x32", classes=len(classes)), Random(seed)
    space = space.narrowed({"width": [0.125, 0.25, 0.5, 1.0]})

    def add(count, accuracy=None):
        with record.transaction():
            for _ in range(count):
                network, used = space.build(draw(space, rng))
                cost = costs(network)
                added = record.add_candidate(network, cost, used, [rng.gauss(20, 2)])
                usual = 0.95 - 8 * cost.macs**-0.25 - rng.expovariate(20)
                if added % 10 != 9:  # which stay untrained
                    _train(record, added, accuracy or max(0.1, round(usual * 200) / 200))

    with RunFolder(path).writing(settings, {}) as record:
        yield add
        record.set_fact("finished", True)


def _train(record, candidate, accuracy):
    plan = {"planned_images": 5000, "allowed_seconds": 1, "seed": 0, "recipe": "made up"}
    number = record.add_evaluation(candidate=candidate, phase=(TRIAL, FINAL)[candidate % 2], **plan)
    result = {
        "state": COMPLETE,
        "images": 5000,
        "val_accuracy": accuracy,
        "merit": accuracy,
        "ended": number,
    }
    failure = {"state": FAILED, "failure": "diverged"}
    record.update_evaluation(number, **failure if candidate % 10 == 4 else result)
    record.set_fact("elapsed", number)
    learning = {
        "curve": [(1000, 1.1), (5000, 0.5)],
        "confusion": [(0, 0, 90), (0, 1, 10), (1, 1, 100)],
    }
    (evaluation,) = record.evaluations(f"id = {number}")
    record.set_detail(candidate, learning_of(evaluation), learning)
