"""The trainings that come before any candidate: for the task, for sparsity, and between cuts."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from evaluators.compression.shrinkage import SHRINKAGE
from evaluators.training.distillation import Distillation
from evaluators.training.model import Model
from evaluators.training.trainer import Job, Trained
from nas.budgets.budget import Budget
from nas.budgets.units import format_shape
from nas.files import write_atomically
from nas.inheriting.deriving import Deriver
from nas.inheriting.lineage import Idea, Lineage
from nas.inheriting.plan import ADAPTING, CUTTING, SHRINKING, Plan, stages
from nas.study.recipes import NO_LESSON
from nas.study.teaching import School
from nas.study.workbench import Workbench


@dataclass
class Parents:
    """Each is stored once it is trained. They may be over the budget, and are never candidates."""

    lineages: list[Lineage]
    plan: Plan
    school: School
    bench: Workbench

    def original(self, lineage: Lineage) -> Model:
        """The whole model, for this task."""
        if not lineage.foreign:
            return lineage.source
        start = lineage.source._replace(network=self.plan.working_size(lineage))
        title = f"Fine-tuning {lineage.name} at {format_shape(start.network.input)}"
        return self._trained(lineage, ADAPTING, title, lambda: start)

    def prepared(self, lineage: Lineage) -> Model:
        """What candidates are made from."""
        model, steps = self.original(lineage), stages(lineage)
        if SHRINKING in steps:
            title = f"Sparsity training of {lineage.name}"
            model = self._trained(lineage, SHRINKING, title, lambda: model)
        rounds = [step for step in CUTTING if step in steps]
        for done, step in enumerate(rounds):

            def cut(model: Model = model, left: int = len(rounds) - done) -> Model:
                """One of the equal ratios that lead to the budget."""
                slack = max(1, lineage.usage(model.network)) ** (left / (left + 1))
                limits = {key: slack * limit for key, limit in lineage.dense_budget.limits.items()}
                deriver = Deriver(lineage, model, self.bench.data.train)
                return deriver.derive(Idea(lineage.cutting, model.network), Budget(limits)).model

            title = f"Cut {done + 1} of {len(rounds) + 1} of {lineage.name}"
            model = self._trained(lineage, step, title, cut)
        return model

    def distillation(self, lineage: Lineage, is_cut: bool) -> Distillation | None:
        """Unasked, a model teaches its own cuts, unless it has only just learned the task."""
        method = self.school.lesson.method
        is_wanted = method != NO_LESSON if method else is_cut and not lineage.foreign
        return self.school.distillation(self.original(lineage)) if is_wanted else None

    def _trained(
        self, lineage: Lineage, stage: str, title: str, start: Callable[[], Model]
    ) -> Model:
        name = f"{stage}-{self.lineages.index(lineage) + 1}"
        if not (file := self.bench.folder.model_file(name)).exists():
            if not (first := self.bench.folder.model_file(f"{name}-start")).exists():
                write_atomically(first, start().to_bytes())  # a cut depends on timings
            network, weights = Model.read(first)
            distillation = (
                self.school.distillation()
                if stage == ADAPTING
                else self.distillation(lineage, True)
            )
            job = Job(
                network, *self.plan.length(stage), inherited=weights, distillation=distillation
            )
            job = replace(job, tuning=lineage.tuning(network))
            if stage == SHRINKING:
                job = replace(job, constraint=SHRINKAGE[str(lineage.recipe.criterion)])

            def store(trained: Trained) -> None:
                write_atomically(file, Model(network, trained.weights).to_bytes())

            self.bench.prepare(name, title, job, store)
            first.unlink()
        return Model.read(file)
