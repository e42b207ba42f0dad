"""Preparations, trials, then finalists. Each decision follows from the run's folder."""

from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from math import isfinite

from safetensors.torch import load_file

from evaluators.compression import names
from evaluators.compression.masks import Packer, importances
from evaluators.compression.packing import pack
from evaluators.training.learner import RESHAPING
from evaluators.training.model import Model
from evaluators.training.trainer import Job
from nas.budgets.budget import Budget
from nas.files import write_atomically
from nas.inheriting.deriving import Deriver
from nas.inheriting.lineage import Idea, Lineage
from nas.inheriting.parents import Parents
from nas.inheriting.plan import Plan
from nas.inheriting.sizes import resolution
from nas.runs.record import FINAL, INHERITED, TRIAL, Candidate
from nas.study.recipes import ONE_SHOT, SIZE
from nas.study.settings import Settings
from nas.study.workbench import Workbench, patience
from search_spaces.errors import InputError
from search_spaces.spaces.space import Option

_ENOUGH_EPOCHS = 30  # for the leader, before any other finalist gets time
_MIN_FINAL = 3  # times a trial


@dataclass
class Race:
    settings: Settings
    plan: Plan
    parents: Parents
    bench: Workbench
    _deriver: Deriver | None = field(default=None, repr=False)

    def run(self) -> None:
        bench, record = self.bench, self.bench.record
        bench.adjust = self._adjusted
        if record.facts().get("finalists") is None:
            bench.run_queued(self.plan.until)
            self._run_trials()
            self._deriver = None  # it holds many activations
            record.set_fact("finalists", self._finalists())
        while waiting := record.facts()["finalists"]:
            bench.wait_for_worker(self.plan.until)
            (candidate, share), *later = waiting
            seconds = bench.share(self.plan.until, share / sum(s for _, s in waiting))
            with record.transaction():
                bench.queue(candidate, FINAL, self.plan.final_images, max(seconds, 0))
                record.set_fact("finalists", later)
        bench.run_queued(self.plan.until)
        for one in record.candidates():
            if self._lineage_of(one).packing and one.result:
                size = len(pack(load_file(bench.folder.weights_file(one.result.id))))
                record.set_costs(one.id, one.expected._replace(weight_bytes=size))

    def _run_trials(self) -> None:
        bench, record, parents = self.bench, self.bench.record, self.parents
        needed, others = [], []
        for lineage in parents.lineages:
            parents.prepared(lineage)
            always, spare = self.plan.ideas(lineage)
            needed += [(lineage, idea) for idea in always]
            others.append([(lineage, idea) for idea in spare])
        if record.facts()["trials_until"] is None:
            record.set_fact("trials_until", self.plan.trials_until(bench.clock.elapsed))
        optional = (
            [one for one in chain(*zip_longest(*others)) if one] if self.plan.explores else []
        )
        is_race = len(needed) + len(optional) > 1
        ideas = [*needed, *optional][: max(len(needed), self.settings.trials or 10**6)]
        for number, (lineage, idea) in list(enumerate(ideas))[record.facts().get("tried", 0) :]:
            if number >= len(needed) and bench.clock.elapsed > record.facts()["trials_until"]:
                break
            bench.progress.status(f"Fitting {lineage.name} to the budget: {idea.method}")
            self._enter(number, lineage, idea, is_race)
            bench.wait_for_worker(self.plan.until)
        bench.run_queued(self.plan.until)
        if not record.candidates():
            record.set_fact("tried", 0)
            raise InputError(
                f"no cut came within {self.settings.budget}; raise the budget or add methods. "
                "If the machine was busy while it was timed, run the command again"
            )

    def _deriver_of(self, lineage: Lineage) -> Deriver:
        if self._deriver is None or self._deriver.lineage is not lineage:
            self._deriver = Deriver(lineage, self.parents.prepared(lineage), self.bench.data.train)
        return self._deriver

    def _enter(self, number: int, lineage: Lineage, idea: Idea, is_race: bool) -> None:
        bench, record, budget = self.bench, self.bench.record, self._budget(lineage, idea)
        if idea.methods:
            deriver = self._deriver_of(lineage)
        else:  # not what has been prepared for cutting
            deriver = Deriver(lineage, self.parents.original(lineage), bench.data.train)
        model, measurement, methods = deriver.packable(idea, budget)
        costs = bench.deployment.costs(model.network)
        real = measurement.applied_to(costs) if measurement else costs
        limits = {**self.settings.budget.limits}
        if lineage.packing:  # the file will be made to fit
            costs, real = (one._replace(weight_bytes=int(limits[SIZE])) for one in (costs, real))
        known = {one.fingerprint for one in record.candidates()}
        if self.settings.budget.usage(real) > 1 or model.network.fingerprint in known:
            return record.set_fact("tried", number + 1)
        write_atomically(bench.folder.model_file(model.network.fingerprint), model.to_bytes())
        choices: dict[str, Option] = {
            "source": lineage.name,
            "method": "+".join(methods + lineage.packing) or names.PLAIN,
            "resolution": resolution(model.network),
            "tier": round(idea.tier, 2),
        }
        throughput = self.plan.throughput.per_image(model.network)
        with record.transaction():
            added = record.add_candidate(model.network, costs, choices, ())
            record.set_measurement(added, measurement)
            if not lineage.packing:  # so that training can never leave it worse than it came
                bench.queue(added, INHERITED, 1, 0)
            if is_race:
                images = self.plan.trial_images
                bench.queue(added, TRIAL, images, patience(images * throughput))
            record.set_fact("tried", number + 1)
            decisions = record.facts().get("decisions", {})
            for name, option in choices.items():
                decisions[name] = list(dict.fromkeys([*decisions.get(name, ()), option]))
            record.set_fact("decisions", decisions)
        return None

    def _budget(self, lineage: Lineage, idea: Idea) -> Budget:
        if idea.tier == 1:
            return lineage.dense_budget
        metric, limits = self.settings.minimize[0], lineage.dense_budget.limits
        candidates = self.bench.record.candidates()
        whole = lineage.deployment.costs(self.plan.working_size(lineage))
        top = min(getattr(one, metric) for one in [whole, *(c.costs for c in candidates[:1])])
        return Budget({**limits, metric: idea.tier * top})

    def _finalists(self) -> list[tuple[int, float]]:
        """Ids and their shares of the time. With one worker, the leader gets what others leave."""
        plan, candidates = self.plan, self.bench.record.candidates()
        ranked = sorted(candidates, key=lambda one: (-float(one.choices["tier"]), -_standing(one)))
        leader, others = ranked[0], dict[Option, Candidate]()
        for one in ranked[1:]:
            if (
                one.choices["method"] == names.PLAIN
                or one.choices["tier"] != leader.choices["tier"]
            ):
                others.setdefault(one.choices["tier"], one)
        left = plan.until - self.bench.clock.elapsed
        if not isfinite(left):
            return [(leader.id, 1)]
        throughput = plan.throughput.per_image(leader.network)
        spare = (
            left
            - min(plan.final_images, _ENOUGH_EPOCHS * plan.throughput.train_images) * throughput
        )
        shares = []
        if (slots := self.bench.slots) > 1:
            each = left * min(1, (slots - 1) / max(1, len(others)))
            return [(leader.id, max(left, 1)), *((one.id, max(each, 1)) for one in others.values())]
        for one in others.values():
            each = plan.throughput.per_image(one.network)
            seconds = min(spare / 2, _ENOUGH_EPOCHS * plan.throughput.train_images * each)
            if seconds > _MIN_FINAL * plan.trial_images * each:
                shares.append((one.id, seconds))
                spare, left = spare - seconds, left - seconds
        return [*shares, (leader.id, max(left, 1))]

    def _lineage_of(self, candidate: Candidate) -> Lineage:
        return next(one for one in self.parents.lineages if one.name == candidate.choices["source"])

    def _adjusted(self, candidate: Candidate, job: Job) -> Job:
        lineage, first = self._lineage_of(candidate), str(candidate.choices["method"]).split("+")[0]
        is_cut = first in (*names.CUTTING, *names.PACKING)
        tuning = RESHAPING if first in names.GROWING else lineage.tuning(job.network)
        job = replace(job, tuning=tuning, distillation=self.parents.distillation(lineage, is_cut))
        if not lineage.packing:
            return job
        recipe, importance = lineage.recipe, None
        if recipe.criterion in names.MASK_CRITERIA and recipe.criterion != names.MAGNITUDE:
            start = Deriver(lineage, Model(job.network, job.inherited or {}), self.bench.data.train)
            importance = importances(start.pruner.seen, recipe.criterion)
        size, gradual = self.settings.budget.limits[SIZE], recipe.schedule != ONE_SHOT
        return replace(job, constraint=Packer(lineage.packing, size, gradual, importance))


def _standing(candidate: Candidate) -> float:
    """Trials are alike in length, and so comparable. One that failed comes last."""
    return (candidate.trial.merit or 0) if candidate.trial else -1
