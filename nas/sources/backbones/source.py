"""Pretrained backbones as a source of candidates.

Each tier of the front takes the backbone whose frozen features suit the data best, at the largest
input that the tier's cost and the time allow. That network is usable at once, and is fine-tuned.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import ceil, nan
from typing import Any

import torch

from evaluators.model import Model
from evaluators.training.learner import FROM_IMAGENET
from evaluators.training.linear_probe import Probe, linear_probe
from evaluators.training.trainer import Job
from nas.budgets.budget import Budget
from nas.budgets.units import format_cost, format_duration
from nas.execution.executor import Executor
from nas.execution.halving import Entry
from nas.execution.inputs import Inputs, Setup
from nas.execution.open_run import OpenRun
from nas.execution.throughput import MIN_SECONDS, Throughput
from nas.files import write_atomically
from nas.models.loader import load_model
from nas.models.names import TIMM
from nas.runs.candidate import Candidate, Origin
from nas.runs.state import HEAT_SHARE, Finalist, Schedule
from nas.samplers.history import Outcome
from nas.sources.backbones.catalogue import Backbone, Sized
from nas.sources.base import CandidateSource, NewCandidate, Preview, SourceRequest, Window
from nas.sources.pretrained.shortlist import IMAGENET_WEIGHTS
from nas.sources.pretrained.sizes import MIN_PHOTO_SIDE, for_photos, resolution
from search_spaces.errors import InputError
from search_spaces.graph.network import Network
from search_spaces.spaces.space import Choices, TaskShape

# These were chosen by hand, on photos of flowers and on TrashNet.
_MAX_SIDE = 224  # The backbones were trained at this size.
_MAX_ENLARGEMENT = 2  # Small photos gain from being enlarged towards that.
_TIERS, _TIER_RATIO = 3, 4
_PROBE_IMAGES, _PROBE_IMAGES_PER_CLASS = 600, 10
_MAX_PROBE_IMAGES = 5000
_MAX_RIVALS = 2  # So many backbones are probed for each tier.
_MIN_FILL = 0.5  # A backbone that fills less of a tier than this, beside another, is not probed.
_MIN_IMAGES = 5000  # A network must be small enough to be fine-tuned on this many in the time.
_MIN_TIER_IMAGES = 1500  # A cheaper tier is left out if it would see fewer.
_MAX_EPOCHS = 30
_EMPHASIS = 2  # The largest network sees this many times the images of the others.


def request_backbones(setup: Setup) -> SourceRequest | None:
    if not setup.options.backbones:
        return None
    return SourceRequest(BackboneSource, lambda task: for_photos(task).input, [IMAGENET_WEIGHTS])


def _largest_task(task: TaskShape, is_fixed: bool) -> TaskShape:
    """Returns the largest input that a backbone is tried at. An --input is not exceeded."""
    side = max(task.input[1:]) * (1 if is_fixed else _MAX_ENLARGEMENT)
    return task._replace(input=task.at(side if is_fixed else min(side, _MAX_SIDE)))


class BackboneSource(CandidateSource):
    name = "backbones"

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        options, progress = inputs.options, inputs.setup.progress
        progress.status("Getting the pretrained backbones")
        load = partial(load_model, weights=not options.is_dry_run, progress=progress)
        task = _largest_task(inputs.shape, options.input is not None)
        self._backbones = [
            Backbone(load(TIMM + name), task, inputs.deployment) for name in options.backbones
        ]
        self._budget = inputs.deployment.aim(options.budget)
        # They were chosen before the classes were known, and a classifier for many may not fit.
        self._any_fits = bool(self._fitting(self._budget, lambda _: True))
        if not (self._any_fits or options.space):
            raise InputError(
                f"no pretrained backbone fits {options.budget} with these classes; raise the "
                "budget, cut one with --method layers,channels, or use --from none"
            )

    def title(self) -> str:
        return "pretrained backbones"

    def resume_key(self) -> dict[str, Any]:
        return {"backbones": self.inputs.options.backbones}

    def notes(self) -> list[str]:
        return [] if self._any_fits else ["With these classes, no backbone fits the budget."]

    def trains(self, run: OpenRun) -> bool:
        return self._any_fits

    def preview(self, throughput: Throughput | None, window: Window) -> Preview:
        if not (throughput and self._any_fits):
            return Preview([])
        tiers = list(self._tiers(throughput, window.length.seconds))
        lines = ["Plan: fit a classifier to these backbones, and fine-tune the best of each line."]
        lines += [f"  {', '.join(map(self._in_words, rivals))}" for rivals in tiers]
        return Preview(lines, {"backbones": [[*map(self._in_words, tier)] for tier in tiers]})

    def plan(self, executor: Executor, window: Window) -> Schedule:
        run, throughput = executor.run, executor.throughput
        tiers = list(self._tiers(throughput, window.length.seconds))
        networks = [rivals[0].network for rivals in tiers]
        most = _MAX_EPOCHS * throughput.train_images
        if window.is_heat:  # The probes come first and take their own time, so images set the end.
            images = HEAT_SHARE * window.length.seconds / throughput.per_image(networks[-1])
            return Schedule(window.length.seconds, final_images=min(most, ceil(images)))
        closing = throughput.closing(networks[0], [*map(throughput.per_image, networks)])
        left = max(window.seconds, MIN_SECONDS)
        deadline = window.start + max(left - closing, left / 2)
        run.progress.note(f"Plan for the next {format_duration(left)}: fine-tune the backbones.")
        return Schedule(deadline, final_images=most)

    def required(self, executor: Executor) -> Iterator[NewCandidate]:
        run = executor.run
        for tier, rivals in enumerate(self._tiers(executor.throughput, run.length.seconds)):
            if _entered(run, rivals) is None:  # More time can bring larger ones within reach.
                probes = [(self._probe(run, sized), sized) for sized in rivals]
                yield self._candidate(run, tier, *min(probes, key=lambda pair: pair[0].loss))

    def describe(self, run: OpenRun, candidate: Candidate) -> Outcome:
        tier = int(candidate.choices["tier"])
        return Outcome(candidate.choices, candidate.costs, tier, [], 0, 0, nan)

    def configure(self, executor: Executor, candidate: Candidate, job: Job) -> Job:
        # The probe's classifier would learn more slowly than a new one, which is whitened.
        weights = Model(job.network, job.inherited or {}).without_classifier().weights
        return replace(job, inherited=weights, tuning=FROM_IMAGENET)

    def finalists(
        self, executor: Executor, schedule: Schedule, entries: Sequence[Entry]
    ) -> list[Finalist]:
        """One worker trains the largest last, so that it gets whatever time the others leave.

        A heat trains only the cheapest, which soonest shows what fine-tuning adds to a probe.
        """
        run, throughput, places = executor.run, executor.throughput, list[Finalist]()
        for rivals in self._tiers(throughput, run.length.seconds):
            candidate = _entered(run, rivals)
            if candidate and self._is_usable(run, candidate):
                pace = throughput.per_image(candidate.network)
                places.append(Finalist([candidate.id], pace * (1 if places else _EMPHASIS)))
        if self.name not in run.state.lanes:  # This is the heat.
            return places[-1:]
        return places[::-1] if executor.pool.slots == 1 else places

    def _is_usable(self, run: OpenRun, candidate: Candidate) -> bool:
        is_within = self.inputs.options.budget.usage(candidate.costs) <= 1
        return is_within and candidate.id not in run.state.failed_on_device

    def _tiers(self, throughput: Throughput, seconds: float) -> Iterator[list[Sized]]:
        """Yields the backbones to probe for each tier, the largest tier first."""
        metric = self.inputs.options.minimize[0]
        images = min(_MIN_IMAGES, _MAX_EPOCHS * throughput.train_images)

        data = self.inputs.data  # A network is probed beside a rival, validated twice, and tested.
        inferred = 2 * self._probe_images + 2 * len(data.val) + len(data.test)

        def is_quick(network: Network) -> bool:
            pace = throughput.per_image(network)
            return images * pace + throughput.inference(pace, inferred) <= seconds

        def cost(sized: Sized) -> float:
            return float(getattr(sized.known_costs, metric))

        rivals = self._fitting(self._budget, is_quick) or self._cheapest()
        top = max(rivals, key=cost)
        # A cheaper tier sees a share of the images that the time would give the largest alone.
        affordable = seconds / throughput.per_image(top.network) / (_EMPHASIS + 1)
        count = _TIERS if affordable >= min(images, _MIN_TIER_IMAGES) else 1
        for tier in range(1, count + 1):
            rivals.sort(key=cost, reverse=True)
            yield [s for s in rivals if cost(s) >= _MIN_FILL * cost(rivals[0])][:_MAX_RIVALS]
            limits = {**self._budget.limits, metric: cost(top) / _TIER_RATIO**tier}
            if tier == count or not (rivals := self._fitting(Budget(limits), is_quick)):
                return

    def _fitting(self, budget: Budget, allows: Callable[[Network], bool]) -> list[Sized]:
        sizes = (backbone.largest_within(budget, allows) for backbone in self._backbones)
        return [sized for sized in sizes if sized]

    def _cheapest(self) -> list[Sized]:
        """Returns the smallest that fits the budget, where the time is too short for any."""
        small = self._fitting(self._budget, lambda network: resolution(network) <= MIN_PHOTO_SIDE)
        fitting = small or self._fitting(self._budget, lambda _: True)
        return [min(fitting, key=lambda sized: sized.costs.macs)]

    @property
    def _probe_images(self) -> int:
        data = self.inputs.data
        wanted = max(_PROBE_IMAGES, _PROBE_IMAGES_PER_CLASS * len(data.classes))
        return min(wanted, _MAX_PROBE_IMAGES, len(data.train))

    def _probe(self, run: OpenRun, sized: Sized) -> Probe:
        run.progress.status(f"Probing {self._in_words(sized)}", run.seconds_left)
        setup, data = self.inputs.setup, self.inputs.data
        # The images are in the order of their hashes, so the first ones are a fair sample.
        rows = torch.arange(self._probe_images)
        loss = setup.task.loss_for(setup.objective.name, data.train.labels)
        model = Model(sized.network, sized.backbone.weights)
        return linear_probe(
            model, data.train.pixels[rows], data.train.labels[rows], loss, setup.device
        )

    def _candidate(self, run: OpenRun, tier: int, probe: Probe, sized: Sized) -> NewCandidate:
        backbone, file = sized.backbone, run.folder.start_file(sized.network.fingerprint)
        write_atomically(file, probe.model.to_bytes())
        side = resolution(sized.network)
        choices: Choices = {"source": backbone.name, "resolution": side, "tier": tier}
        run.state.add_decisions({name: (option,) for name, option in choices.items()})
        origin = Origin(
            model=backbone.name,
            credit=backbone.credit,
            weights=file.relative_to(run.folder.path).as_posix(),
            transfer=True,
        )
        return NewCandidate(
            sized.network, sized.costs, choices, origin, (), sized.measurement, True
        )

    def _in_words(self, sized: Sized) -> str:
        metric, name = self.inputs.options.minimize[0], sized.backbone.name.removeprefix(TIMM)
        cost = format_cost(metric, getattr(sized.known_costs, metric))
        return f"{name.partition('.')[0]} at {resolution(sized.network)} px ({cost})"


def _entered(run: OpenRun, rivals: Sequence[Sized]) -> Candidate | None:
    """Returns the one of a tier's rivals that has become a candidate, if any has."""
    known = (run.record.find(sized.network, sized.backbone.name) for sized in rivals)
    return next(filter(None, known), None)
