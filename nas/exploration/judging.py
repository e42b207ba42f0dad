"""The ways to give each sample its result, in turn and for as long as the time lasts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path

from safetensors.torch import load_file, save

from evaluators.scores.proxy import training_free_scores
from evaluators.training.trainer import Job, Trained
from nas.exploration.options import OwnEvaluator
from nas.files import write_atomically
from nas.runs.record import ACCURACY, SAMPLES, TRIAL, Candidate, Record
from nas.samplers.budget_fitting import Proposal
from nas.samplers.context import SearchContext
from nas.study import supernet
from nas.study.planning import MAX_EPOCHS
from nas.study.workbench import Workbench, patience
from nas.targets.deployment import Deployment
from search_spaces.errors import InputError
from search_spaces.user_code import blamed

_TIMED_TOGETHER = 16

Turns = Callable[[Sequence[Candidate]], Iterator[Candidate]]  # ends when the time does


def by_score(record: Record, turns: Turns) -> None:
    for one in turns([one for one in record.candidates() if not one.scores]):
        record.set_scores(one.id, training_free_scores(one.network))


def by_latency(record: Record, deployment: Deployment, turns: Turns) -> None:
    """Networks of every space are timed together, so that drift favours none."""
    waiting = [one for one in record.candidates() if not one.measurement]
    for number, _ in enumerate(turns(waiting)):
        if number % _TIMED_TOGETHER == 0:
            group = waiting[number : number + _TIMED_TOGETHER]
            found = deployment.measure([one.network for one in group])
            for one, measurement in zip(group, found, strict=True):
                record.set_measurement(one.id, measurement)


def by_function(record: Record, name: str, function: OwnEvaluator, turns: Turns) -> None:
    known = record.details(names=[ACCURACY])
    for one in turns([one for one in record.candidates() if one.id not in known]):
        with blamed(name):
            accuracy: object = function(one.network, dict(one.choices))
        if not (isinstance(accuracy, Real) and 0 <= float(accuracy) <= 1):
            raise InputError(f"{name} must return an accuracy from 0 to 1, not {accuracy!r}")
        record.set_detail(one.id, ACCURACY, float(accuracy))


def by_training(bench: Workbench, images: int, turns: Turns) -> None:
    """None is cut short, since all must see the same number of images."""
    throughput, never = bench.throughput(), float("inf")
    bench.wait_for_worker(never)
    for one in turns([one for one in bench.record.candidates() if not one.evaluations]):
        bench.queue(one.id, TRIAL, images, patience(images * throughput.per_image(one.network)))
        bench.wait_for_worker(never)
    bench.run_queued(never)


def train_supernets(
    bench: Workbench, families: Sequence[tuple[SearchContext, Proposal]], seconds: float
) -> None:
    """Each sample then inherits from that of its space."""
    files = {}
    for number, (within, largest) in enumerate(families, start=1):
        file = files[within.space.name] = bench.folder.model_file(f"supernet-{number}")
        if not file.exists():
            images, subnets = MAX_EPOCHS * len(bench.data.train), supernet.subnets(within, largest)
            job = Job(largest.network, images, seconds, subnets=subnets)
            bench.prepare(file.stem, f"Supernet of {within.space.name}", job, partial(_store, file))

    def inheriting(candidate: Candidate, job: Job) -> Job:
        (space, *_) = bench.record.details([candidate.id])[candidate.id][SAMPLES]
        return replace(job, inherited=load_file(files[space]))

    bench.adjust = inheriting


def _store(file: Path, trained: Trained) -> None:
    write_atomically(file, save(trained.weights))
