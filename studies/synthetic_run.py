"""A run of any size with made-up results, for timing and testing the dashboard."""

from contextlib import contextmanager
from dataclasses import replace
from random import Random

import nas
from evaluators.hardware.measurement import Measurement
from evaluators.tasks import TASKS
from nas.runs.candidate import COMPLETE, FAILED, FINAL, TRIAL, Evaluation, Origin
from nas.runs.folder import RunFolder
from nas.runs.settings import Settings
from search_spaces.graph.costs import costs
from search_spaces.spaces.random_choices import draw

IMAGES = {"train": 1000, "val": 200, "test": 200}
SETTINGS = Settings(
    command="search",
    title="The mobile space",
    budget={"macs": 10**9},
    minimize=["macs"],
    target="onnxruntime",
    seed=0,
    split_seed=0,
    data_name="made-up results",
    class_names=["cat", "dog", "bird"],
    images=IMAGES,
    independent_images=IMAGES,
    balanced_images=IMAGES,
)


@contextmanager
def synthetic_run(path, **changes):
    """Gives a `SyntheticRun` with these changes to its settings. It is finished on leaving."""
    settings = replace(SETTINGS, **changes)
    with RunFolder(path).writing({}, settings) as record:
        yield SyntheticRun(record, settings)
        record.state.finished = True
        record.save_state()


class SyntheticRun:
    def __init__(self, record, settings):
        self.record, self.settings, self.rng = record, settings, Random(settings.seed)
        space = nas.open_space("mobile", input="3x32x32", classes=len(settings.class_names))
        self.space = space.narrowed({"width": [0.125, 0.25, 0.5, 1.0]})

    def add(self, count, result=None):
        """Adds candidates. A tenth of them fail, a tenth stay untrained, and a third are timed."""
        rng, record = self.rng, self.record
        with record.transaction():
            for _ in range(count):
                network, choices = self.space.build(draw(self.space, rng))
                counted = costs(network)
                ms = counted.macs / 3e7 * rng.uniform(1, 2)
                expected = counted._replace(latency_ms=ms, energy_mj=12 * ms)
                scores = [rng.gauss(20, 2)]
                added = record.add_candidate(network, expected, choices, Origin("space"), scores).id
                if added % 3 == 0:
                    record.save_measurement(added, Measurement(ms * 1.05, energy_mj=13 * ms))
                usual = 0.95 - 8 * expected.macs**-0.25 - rng.expovariate(20)
                if added % 10 == 4:
                    self.train(added, None, state=FAILED, failure="diverged")
                elif added % 10 != 9:
                    value = result or max(0.1, round(usual * 200) / 200)
                    self.train(added, value, (TRIAL, FINAL)[added % 2])

    def train(self, candidate, result, phase=FINAL, images=5000, state=COMPLETE, failure=None):
        """Records a training. The task's first metric is `result`, and the others are lower."""
        record, task = self.record, TASKS[self.settings.task]
        number = record.next_id("evaluations")
        evaluation = Evaluation(number, candidate, phase, images, 1, 0, "made up", state)
        if state == COMPLETE:
            val = {metric.name: result * 0.9**index for index, metric in enumerate(task.metrics)}
            objective = task.metric(self.settings.objective)
            score = objective.score(val[objective.name])
            evaluation = replace(evaluation, images=images, val=val, val_score=score)
        record.save_evaluation(replace(evaluation, ended=number, failure=failure))
        record.save_elapsed(number)
        classes = range(len(self.settings.class_names))
        confusion = [(label, label, 100 - label) for label in classes]
        confusion += [(label, 0, label) for label in classes[1:]]
        learning = {"curve": [(1000, 1.1), (images, 0.5)], "confusion": confusion}
        record.save_detail(candidate, evaluation.detail_name, learning)
