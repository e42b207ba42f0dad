"""Training one network, into a run of its own."""

import os
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from evaluators.data import DEMO
from evaluators.data.dataset import load_dataset
from evaluators.hardware.device import choose_device
from nas.analysis.inspection import find_network
from nas.budgets.units import format_cost, format_duration
from nas.runs.folder import RunFolder, write_atomically
from nas.runs.record import FINAL
from nas.runs.run import Pick, Run, open_run
from nas.study.clock import Clock
from nas.study.opening import data_settings, describe_data, finish
from nas.study.planning import Pace, closing_seconds
from nas.study.progress import Progress
from nas.study.settings import DEFAULT_SECONDS, data_location, data_name, default_out
from nas.study.workbench import Workbench
from search_spaces.errors import InputError
from search_spaces.graph.costs import costs
from search_spaces.graph.ops import Shape
from search_spaces.graph.serialization import retargeted
from search_spaces.references import REFERENCES

_MOST_EPOCHS = 300  # when only a time is given


class Request(NamedTuple):
    source: str | os.PathLike[str]
    pick: Pick
    data: Any
    seconds: float | None
    epochs: int | None
    input: Shape | None
    device: str
    seed: int | None
    out: Path | None


def run_training(request: Request, progress: Progress) -> Path:
    network = find_network(request.source, request.pick)
    from_run = request.source not in REFERENCES and Path(request.source).is_dir()
    parent = open_run(request.source) if from_run else None
    source = _data_source(request, parent)
    progress.introduce_data(source)
    # The parent's seed gives the parent's split, so its test images stay unseen.
    split_seed = parent.settings["split_seed"] if parent else request.seed or 0
    seed = split_seed if request.seed is None else request.seed
    device = choose_device(request.device)
    progress.status("Reading the images")
    data = load_dataset(source, split_seed, request.input or network.input)
    network = retargeted(network, data.task.input, len(data.classes))

    name = [Path(request.source).resolve().name if parent else Path(request.source).stem]
    name += [str(parent.pick(request.pick).id)] if parent else []
    same_data = parent is not None and parent.settings.get("data_digest") == data.digest
    folder = RunFolder(
        request.out or default_out(*name, "trained" if same_data else data_name(source))
    )
    fixed = {
        "command": "train",
        "network": network.fingerprint,
        "budget": {},
        "minimize": ["macs"],
        "seed": seed,
        "split_seed": split_seed,
        **data_settings(data),
    }
    with folder.writing(
        fixed, {"data": data_location(source), "data_name": data_name(source)}
    ) as record:
        for line in describe_data(data):
            progress.note(line)
        with Clock(record, progress.began) as clock:
            bench = Workbench(folder, record, clock, progress, data, device, seed)
            candidate = record.add_candidate(network, {}, None)
            images = (request.epochs or _MOST_EPOCHS) * len(data.train)
            clock.limit = inf if request.epochs else request.seconds or DEFAULT_SECONDS
            length = f"{request.epochs} epochs" if request.epochs else format_duration(clock.limit)
            progress.note(f"Training {format_cost('macs', costs(network).macs)} for {length}.")
            inherited = (
                _inherited(parent, request.pick, network.fingerprint)
                if parent and same_data
                else None
            )
            _train(bench, candidate, images, inherited)
        finish(folder, record)
    return folder.path


def _train(bench: Workbench, candidate: int, images: int, inherited: Path | None) -> None:
    record, clock = bench.record, bench.clock
    pace = Pace(bench.speed(), len(bench.data.train), len(bench.data.val))
    per_image = pace.per_image(record.candidates()[0].network)
    closing = pace.validation(per_image) + closing_seconds(bench.data, [per_image])
    deadline = clock.limit - min(closing, clock.left / 2)
    asked = [images, None if clock.limit == inf else clock.limit]
    bench.begin()
    bench.run_queued(deadline)
    if record.facts().get("asked") != asked:
        with record.transaction():
            evaluation = bench.queue(candidate, FINAL, images, deadline - clock.elapsed)
            if inherited and evaluation == 1:
                write_atomically(bench.folder.checkpoint_file(evaluation), inherited.read_bytes())
            record.set_fact("asked", asked)
        bench.run_queued(deadline)
    bench.measure_front(["macs"])


def _data_source(request: Request, parent: Run | None) -> Any:
    if request.data is not None:
        return request.data
    if parent is None:
        return DEMO
    if parent.settings["data"] is None:
        raise InputError(f"{parent.path} does not record where any data is; give --data")
    return parent.settings["data"]


def _inherited(parent: Run, pick: Pick, fingerprint: str) -> Path | None:
    candidate = parent.pick(pick)
    return (
        parent.folder.latest_checkpoint(candidate) if candidate.fingerprint == fingerprint else None
    )
