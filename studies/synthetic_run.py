"""A run of any size with made-up results, for timing and testing the dashboard."""

from contextlib import contextmanager
from dataclasses import replace
from random import Random

import nas
from nas.runs.candidate import COMPLETE, FAILED, FINAL, TRIAL, Evaluation, Origin
from nas.runs.folder import RunFolder
from nas.runs.settings import Settings
from search_spaces.graph.costs import costs
from search_spaces.spaces.random_choices import draw


@contextmanager
def synthetic_run(path, classes=("cat", "dog", "bird"), minimize=("macs",), seed=0):
    """Gives a function that adds that many candidates. The run is finished on leaving."""
    images = {"train": 1000, "val": 200, "test": 200}
    settings = Settings(
        command="search",
        title="The mobile space",
        budget={"macs": 10**9},
        minimize=list(minimize),
        target="onnxruntime",
        seed=seed,
        split_seed=seed,
        data_name="made-up results",
        class_names=list(classes),
        images=images,
        independent_images=images,
    )
    space, rng = nas.open_space("mobile", input="3x32x32", classes=len(classes)), Random(seed)
    space = space.narrowed({"width": [0.125, 0.25, 0.5, 1.0]})

    def add(count, accuracy=None):
        with record.transaction():
            for _ in range(count):
                network, used = space.build(draw(space, rng))
                cost, scores = costs(network), [rng.gauss(20, 2)]
                added = record.add_candidate(network, cost, used, Origin("space"), scores).id
                usual = 0.95 - 8 * cost.macs**-0.25 - rng.expovariate(20)
                if added % 10 != 9:  # A tenth stay untrained.
                    _train(record, added, accuracy or max(0.1, round(usual * 200) / 200))

    with RunFolder(path).writing({}, settings) as record:
        yield add
        record.state.finished = True
        record.save_state()


def _train(record, candidate, accuracy):
    number, phase = record.next_id("evaluations"), (TRIAL, FINAL)[candidate % 2]
    planned = Evaluation(number, candidate, phase, 5000, 1, 0, "made up", ended=number)
    if candidate % 10 == 4:
        record.save_evaluation(replace(planned, state=FAILED, failure="diverged"))
    else:
        val = {"accuracy": accuracy}
        done = replace(planned, state=COMPLETE, images=5000, val_score=accuracy, val=val)
        record.save_evaluation(done)
    record.save_elapsed(number)
    learning = {
        "curve": [(1000, 1.1), (5000, 0.5)],
        "confusion": [(0, 0, 90), (0, 1, 10), (1, 1, 100)],
    }
    record.save_detail(candidate, planned.detail_name, learning)
