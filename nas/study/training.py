"""Training one network, into a run of its own."""

import hashlib
from dataclasses import replace
from functools import cache
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from safetensors.torch import load_file, save

from evaluators.hardware.device import choose_device
from evaluators.training.learner import RECOVERY, TRANSFER
from nas.budgets.budget import Budget
from nas.budgets.units import ENERGY, format_cost, format_duration, format_shape
from nas.files import write_atomically
from nas.models.networks import Found, find_run, find_source, label
from nas.models.trained import History
from nas.progress import Progress
from nas.runs.folder import RunFolder
from nas.runs.record import FINAL, RUNNING, Candidate
from nas.runs.run import Pick, Run
from nas.study.measuring import measure_front
from nas.study.opening import data_origin, data_settings, describe_data, target_settings
from nas.study.planning import MIN_SECONDS, closing_seconds
from nas.study.recipes import Lesson
from nas.study.settings import DEFAULT_SECONDS, data_name, data_source, default_out, objective_of
from nas.study.sitting import open_sitting
from nas.study.teaching import find_teacher, open_school
from nas.study.workbench import Workbench
from nas.targets.deployment import open_deployment
from nas.targets.lookup import TargetName, find_target
from nas.workers.work import WorkerContext
from search_spaces.graph.ops import Shape
from search_spaces.graph.rewriting import as_logits
from search_spaces.spaces.space import TaskShape

_MAX_EPOCHS = 300  # when only a time is given


class Request(NamedTuple):
    source: Any
    pick: Pick
    data: Any
    seconds: float | None
    epochs: int | None
    input: Shape | None
    scratch: bool
    target: TargetName
    device: str
    seed: int | None
    out: Path | None
    lesson: Lesson
    objective: str | None


def run_training(request: Request, progress: Progress) -> Run:
    parent = find_run(request.source)
    teacher = find_teacher(request.lesson)
    origin = data_source(request.data, parent or (teacher.run if teacher else None))
    progress.introduce_data(origin)
    device = choose_device(request.device)
    target, profile = find_target(request.target)
    if parent and request.target is None:
        target, profile = parent.target, parent.profile
    metrics = {ENERGY} & {*parent.budget.limits} if parent and request.target is None else set()
    deployment = open_deployment(target, profile, metrics, 0, progress)
    progress.status("Getting the network")
    source = find_source(request.source, request.pick, weights=not request.scratch)

    @cache
    def found_for(task: TaskShape) -> Found:
        found = source.sized_for(request.input) if request.input else source.nearest_to(task)
        found = found._replace(network=as_logits(found.network))
        return found.with_classes(task.classes).without_classifier()

    # A pick keeps the split that it was chosen on, so that its test images stay unseen.
    history = History.of([parent, teacher], request.seed or 0)
    if request.scratch:
        history = history._replace(learned=History.of([teacher], 0).learned)
    data = history.load(
        origin, request.input, lambda task: found_for(task).network.input, progress.status
    )
    found = found_for(data.task)
    school = open_school(request.lesson, teacher, data)
    weights, credit, transfer = b"", "", False
    if not request.scratch:
        weights, credit, transfer = _trained_weights(found, request, parent, data.classes)

    name, checkpoint = [label(request.source), data_name(origin)], None
    if parent:
        picked, same_data = (
            parent.pick(request.pick),
            parent.settings.get("data_digest") == data.digest,
        )
        name = [name[0], str(picked.id), "trained" if same_data else name[1]]
        if same_data and picked.fingerprint == found.network.fingerprint and not request.scratch:
            files = [] if parent.origin(picked) else parent.folder.checkpoint_files(picked)
            checkpoint = next(iter(files), None)
    # A pick that is trained further for the same target is still held to its budget.
    budget, measurement = Budget({}), None
    if parent and request.target is None and picked.fingerprint == found.network.fingerprint:
        measurement = picked.measurement
        if parent.is_over_budget(picked):
            progress.note(f"#{picked.id} was measured over its budget of {parent.budget}.")
        elif parent.is_packed(picked):
            progress.note("Training makes packed weights dense again; `nas compress` packs them.")
        else:
            budget = parent.budget
    folder = RunFolder(request.out or default_out(*name))
    seed = history.seed if request.seed is None else request.seed
    fixed = {
        "command": "train",
        "network": found.network.fingerprint,
        "weights_digest": hashlib.sha256(weights).hexdigest()[:16],
        "budget": budget.limits,
        "minimize": ["macs"],
        "objective": objective_of(request.objective, parent),
        **target_settings(target, profile),
        "seed": seed,
        "split_seed": history.seed,
        **data_settings(data),
        **school.settings,
    }
    free: dict[str, Any] = data_origin(origin, data) | {
        "credit": credit,
        "transfer": transfer,
        **school.facts,
    }
    free["caveats"] = [
        *free["caveats"],
        *(parent.settings.get("caveats", ()) if parent and weights else ()),
    ]
    start = f"the weights of {credit}" if weights else "a checkpoint" if checkpoint else "scratch"
    lines = [*describe_data(data), *school.lines]
    lines.append(f"Starting from {start}, at {format_shape(found.network.input)}.")
    with open_sitting(folder, fixed, free, deployment, progress, lines) as sitting:
        record = sitting.record
        if weights:
            write_atomically(folder.inherited_file, weights)
        if not record.candidates():
            record.set_hardware(**deployment.describe())
            added = record.add_candidate(found.network, deployment.costs(found.network), {}, ())
            record.set_measurement(added, None if deployment.benchmarker else measurement)
        bench = sitting.workbench(WorkerContext(data, school.unlabelled, device), seed)
        bench.distillation = school.distillation()
        bench.adjust = lambda _, job: replace(job, tuning=TRANSFER if transfer else RECOVERY)
        _train(request, bench, checkpoint)
        measure_front(bench, ["macs"], budget)
    return sitting.run


def _trained_weights(
    found: Found, request: Request, parent: Run | None, classes: list[str]
) -> tuple[bytes, str, bool]:
    """Those to fine-tune, if any; whose they are; and whether they were learned on another task."""
    if parent and parent.folder.inherited_file.exists():
        inherited = found._replace(weights=load_file(parent.folder.inherited_file))
        if parent.settings["class_names"] != classes:
            inherited = inherited.without_classifier()
        return save(inherited.weights or {}), parent.settings["credit"], parent.settings["transfer"]
    picked = parent.pick(request.pick) if parent else None
    if parent and picked and picked.result:
        own = found._replace(weights=parent.module(request.pick).state_dict())
        headless = own.without_classifier().weights or {}
        if origin := parent.origin(picked):
            is_same_task = parent.settings["class_names"] == classes
            transfer = origin.get("fine_tuned", False) or not is_same_task
            return save((is_same_task and own.weights) or headless), origin["credit"], transfer
        if "supernet" in parent.facts and picked.fingerprint == found.network.fingerprint:
            return save(headless), f"the supernet of {parent.path.name}", False
    if found.trained and found.weights:
        return save(found.weights), found.credit or label(request.source), True
    return b"", "", False


def _train(request: Request, bench: Workbench, checkpoint: Path | None) -> None:
    record, clock = bench.record, bench.clock
    (candidate,) = record.candidates()
    earlier = record.facts().get("length")
    length = [request.epochs, request.seconds]
    if length == [None, None]:
        length = earlier or [None, DEFAULT_SECONDS]
    epochs, seconds = length
    images = int(epochs or _MAX_EPOCHS) * len(bench.data.train)
    clock.limit = seconds or inf
    throughput = bench.throughput()
    per_image = throughput.per_image(candidate.network)
    closing = throughput.validation(per_image) + closing_seconds(
        bench.data, throughput, candidate.network, [per_image]
    )
    deadline = max(clock.limit - closing, clock.elapsed + max(clock.left, MIN_SECONDS) / 2)

    if length != earlier:
        if earlier:
            clock.require_time()
        with record.transaction():
            _schedule(bench, candidate, images, deadline - clock.elapsed, checkpoint)
            record.set_fact("length", length)
            record.set_fact("finished", False)
    how_long = f"{epochs} epochs" if epochs else format_duration(clock.limit)
    bench.progress.note(f"Training {format_cost('macs', candidate.costs.macs)} for {how_long}.")
    bench.run_queued(deadline)


def _schedule(
    bench: Workbench, candidate: Candidate, images: int, seconds: float, checkpoint: Path | None
) -> None:
    """Queues a training, or gives an interrupted one its new length."""
    running = next((one for one in candidate.evaluations if one.state == RUNNING), None)
    if running is None:
        evaluation = bench.queue(candidate.id, FINAL, images, seconds)
        if checkpoint and not candidate.evaluations:
            write_atomically(bench.folder.checkpoint_file(evaluation), checkpoint.read_bytes())
        return
    bench.reschedule(running, images, seconds)
