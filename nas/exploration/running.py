"""An exploration from start to finish. It is a run, and resumes like one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from evaluators.training.trainer import usual_batch_size
from nas.budgets.units import format_cost
from nas.exploration import ERROR, LATENCY, SCORE, judging
from nas.exploration.opening import Opening, open_spaces
from nas.exploration.options import EXPLORE, MAX_SAMPLES, Request
from nas.exploration.sampling import Band, common_band, sampled, scale_of
from nas.exploration.scaling import shape_of
from nas.files import write_atomically
from nas.progress import Progress
from nas.runs.folder import RunFolder
from nas.runs.record import LATENCY_SHARES, SAMPLES, Candidate, Record
from nas.runs.run import Run
from nas.samplers.context import SearchContext
from nas.study import supernet
from nas.study.clock import Clock
from nas.study.evaluating import AUTO, PROXY, SUPERNET, TRAIN
from nas.study.measuring import measure_front, note_latency_shares
from nas.study.opening import data_origin
from nas.study.preparing import fixed_settings
from nas.study.settings import DEFAULT_SECONDS
from nas.study.sitting import open_sitting
from nas.study.staffing import staffed
from nas.study.workbench import Workbench
from nas.workers.work import WorkerContext
from search_spaces.errors import InputError

_TRAINED, _UNTRAINED = 48, 200  # samples of each space, by default
_JUDGING_SHARE = 0.88  # of the time; the blocks are timed after
_SAMPLING_SHARE = 0.3
_TELLING_IMAGES = 5000  # a training shorter than this and than an epoch says less than the score
_MIN_BATCHES, _MAX_EPOCHS = 12, 20
_TIMED = 32  # networks of each space whose blocks are timed
_PROBES = 6


def run_exploration(request: Request, progress: Progress) -> Run:
    settings = request.each[0]
    folder, fixed = RunFolder(settings.out), fixed_settings(settings)
    fixed |= {"command": EXPLORE, "space": None, "evaluator": request.evaluator}
    fixed["spaces"] = [one.space for one in request.each]
    folder.check_available(fixed)
    opening = open_spaces(request, progress)
    device, data, deployment = opening.device, opening.data, opening.contexts[0].deployment
    fixed, free = fixed | opening.fixed, data_origin(settings.data, data)
    with open_sitting(folder, fixed, free, deployment, progress, opening.lines, _narrow) as sitting:
        record, clock = sitting.record, sitting.clock
        record.set_hardware(**deployment.describe())
        clock.limit = settings.seconds or record.facts().get("length", DEFAULT_SECONDS)
        record.set_fact("length", clock.limit)
        record.set_fact("finished", False)
        bench = (
            sitting.workbench(WorkerContext(data, None, device), settings.seed) if data else None
        )
        _Explorer(request, opening, record, clock, progress, bench).run()
    return sitting.run


def _narrow(run: Run) -> None:
    if (found := run.exploration) and len(found.samples):
        write_atomically(run.folder.narrowed_file, found.study().encode())


@dataclass
class _Explorer:
    request: Request
    opening: Opening
    record: Record
    clock: Clock
    progress: Progress
    bench: Workbench | None

    def run(self) -> None:
        request, record, bench = self.request, self.record, self.bench
        settings, deployment = request.each[0], self.opening.contexts[0].deployment
        plan = record.facts().get("exploration") or {"evaluator": self._evaluator()}
        if request.own or plan["evaluator"] in (PROXY.name, LATENCY):
            self._sample(self.opening.contexts, self.opening.band, _UNTRAINED)
            self._adopt(plan, self.opening.contexts)
            if request.own:
                judging.by_function(record, request.evaluator, request.own, self._turns)
            elif plan["evaluator"] == LATENCY:
                judging.by_latency(record, deployment, self._turns)
            else:
                judging.by_score(record, self._turns)
        else:
            assert bench
            with staffed(bench, settings, float if plan["evaluator"] == TRAIN.name else None):
                self._train(bench, plan)
            if record.evaluations():
                measure_front(bench, settings.minimize, settings.budget)
        known = record.details(names=[LATENCY_SHARES])
        for number, one in enumerate(record.candidates()[: _TIMED * len(request.each)]):
            if one.id not in known and (self.clock.left > 1 or number < _PROBES):
                self.progress.status("Timing the blocks", self.clock.left)
                note_latency_shares(record, deployment, one)

    def _evaluator(self) -> str:
        if self.request.own or self.request.evaluator != AUTO:
            return self.request.evaluator
        name, reason = PROXY.name, "there are no images"
        if self.bench:
            contexts, band, throughput = (
                self.opening.contexts,
                self.opening.band,
                self.bench.throughput(),
            )
            probes = (sampled(one, band, at, ()) for one in contexts for at in range(_PROBES))
            per_image = fmean([throughput.per_image(one.network) for one in probes if one] or [1])
            count = (self.request.each[0].trials or _TRAINED) * len(contexts)
            images = self._images(per_image, count, self.request.each[0].worker_config.workers or 1)
            name = TRAIN.name if images >= min(_TELLING_IMAGES, throughput.train_images) else name
            reason = (
                f"the time gives each network {max(0, images) / throughput.train_images:.2g} epochs"
            )
        self.progress.note(f"Evaluator: {name}, because {reason}.")
        return name

    def _images(self, per_image: float, count: int, slots: int) -> int:
        assert self.bench
        left, throughput = (
            _JUDGING_SHARE * self.clock.limit - self.clock.elapsed,
            self.bench.throughput(),
        )
        images = (0.85 * left * slots / count - throughput.validation(per_image)) / per_image
        return round(min(images, _MAX_EPOCHS * throughput.train_images))

    def _train(self, bench: Workbench, plan: dict[str, Any]) -> None:
        contexts, band, throughput = self.opening.contexts, self.opening.band, bench.throughput()
        batch = usual_batch_size(throughput.train_images)
        if plan["evaluator"] == SUPERNET.name:
            seconds = supernet.SHARE * max(1, self.clock.left) / len(contexts)
            if "supernets" not in plan:
                chosen = [supernet.largest_choices(one, throughput, seconds) for one in contexts]
                plan |= {"supernets": chosen, "images": batch}
            families = [*map(supernet.family_of, contexts, plan["supernets"])]
            contexts = [within for within, _ in families]
            self._adopt(plan, contexts)
            judging.train_supernets(bench, families, seconds)
            band = common_band(contexts)
        self._sample(contexts, band, _TRAINED)
        if "images" not in plan:
            paces = [throughput.per_image(one.network) for one in self.record.candidates()] or [1]
            images = self._images(fmean(paces), len(paces), bench.slots)
            plan["images"] = max(_MIN_BATCHES * batch, images)
        self._adopt(plan, contexts)
        judging.by_training(bench, plan["images"], self._turns)

    def _sample(self, contexts: Sequence[SearchContext], band: Band, usual: int) -> None:
        """By turns, so that the spaces are matched wherever the time ends."""
        record, known = self.record, self.record.details(names=[SAMPLES])
        seen = {
            context.space.name: {
                one.fingerprint
                for one in record.candidates()
                if context.space.name in known[one.id][SAMPLES]
            }
            for context in contexts
        }
        wanted, waiting = self.request.each[0].trials or usual, list(contexts)
        until = self.clock.elapsed + _SAMPLING_SHARE * max(self.clock.left, 1)
        while waiting and (self.clock.elapsed < until or not seen[waiting[0].space.name]):
            context = waiting.pop(0)
            name, own = context.space.name, seen[context.space.name]
            self.progress.status(f"Sampling {name}: {len(own)} of {wanted}", self.clock.left)
            # A small space may have nothing new at one cost, and still have at another.
            draws = (sampled(context, band, len(own) + at * MAX_SAMPLES, own) for at in range(3))
            if len(own) < wanted and (found := next(filter(None, draws), None)):
                with record.transaction():
                    added = record.add_candidate(found.network, found.costs, found.used, ())
                    samples = known.setdefault(added, {SAMPLES: {}})[SAMPLES]
                    samples[name] = {**shape_of(found.network), "choices": found.used}
                    record.set_detail(added, SAMPLES, samples)
                own.add(found.network.fingerprint)
                waiting.append(context)
            elif not own:
                ends = " to ".join(format_cost(context.metrics[0], end) for end in band)
                raise InputError(f"no network of {name} was found at {ends}; explore it alone")

    def _adopt(self, plan: dict[str, Any], contexts: Sequence[SearchContext]) -> None:
        outcomes = {} if self.request.own else {PROXY.name: SCORE, LATENCY: LATENCY}
        spaces, decisions = {}, dict[str, list[Any]]()
        for context, source, pinned in zip(
            contexts, self.request.sources, self.opening.pinned, strict=True
        ):
            space = context.space
            spaces[space.name] = {
                "source": source,
                "pinned": pinned,
                "scale": scale_of(space),
                "decisions": space.decisions,
                "implied": space.implied,
            }
            for name, options in space.decisions.items():
                decisions[name] = list(dict.fromkeys([*decisions.get(name, ()), *options]))
        plan |= {"outcome": outcomes.get(plan["evaluator"], ERROR), "judge": self._judge(plan)}
        self.record.set_fact(
            "exploration", plan | {"spaces": spaces, "options": self.request.repeated}
        )
        self.record.set_fact("decisions", decisions)

    def _judge(self, plan: dict[str, Any]) -> str:
        if self.request.own:
            return f"the error that {self.request.evaluator} gave"
        if plan["evaluator"] == PROXY.name:
            return "their training-free scores, which predict the order of accuracies"
        if plan["evaluator"] == LATENCY:
            is_remote = self.record.facts()["remote"]
            return f"their {'predicted' if is_remote else 'measured'} latency"
        if plan["evaluator"] == SUPERNET.name:
            return "their validation error with a supernet's weights"
        assert self.bench
        return (
            f"their validation error after {plan['images'] / len(self.bench.data.train):.2g} epochs"
        )

    def _turns(self, waiting: Sequence[Candidate]) -> Iterator[Candidate]:
        for number, one in enumerate(waiting):
            if self.clock.elapsed > _JUDGING_SHARE * self.clock.limit:
                left = len(waiting) - number
                self.progress.note(f"The time ended with {left:,} to judge; more --time goes on.")
                return
            self.progress.status(f"Judging {number + 1:,} of {len(waiting):,}", self.clock.left)
            yield one
