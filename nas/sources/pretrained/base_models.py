"""The trainings that come before any candidate: for the task, for sparsity, and between cuts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from evaluators.compression.shrinkage import SHRINKAGE
from evaluators.model import Model
from evaluators.training.distillation import Distillation
from evaluators.training.trainer import Job
from nas.budgets.budget import Budget
from nas.budgets.units import format_shape
from nas.execution.executor import Executor
from nas.files import write_atomically
from nas.options.declaration import NONE
from nas.sources.pretrained.compressor import Compressor
from nas.sources.pretrained.planner import FINE_TUNING, GRADUAL_CUTS, SPARSITY, Planner, stages
from nas.sources.pretrained.source_model import CompressionSpec, SourceModel


@dataclass(frozen=True)
class BaseModels:
    """Each is stored once it is trained. They may be over the budget, and are never candidates."""

    source: SourceModel
    planner: Planner
    executor: Executor

    def original(self) -> Model:
        """Returns the whole model, fine-tuned if it was trained for another task."""
        source = self.source
        if not source.needs_new_head:
            return source.model
        start = source.model._replace(network=self.planner.working_size(source))
        title = f"Fine-tuning {source.name} at {format_shape(start.network.input)}"
        return self._trained(FINE_TUNING, title, lambda: start)

    def prepared(self) -> Model:
        """Returns the model that cuts are made from."""
        model, name = self.original(), self.source.name
        if SPARSITY in stages(self.source):
            model = self._trained(SPARSITY, f"Sparsity training of {name}", lambda: model)
        for done, stage in enumerate(GRADUAL_CUTS):
            if stage in stages(self.source):
                title = f"Cut {done + 1} of {len(GRADUAL_CUTS) + 1} of {name}"
                model = self._trained(
                    stage, title, partial(self._cut, model, len(GRADUAL_CUTS) - done)
                )
        return model

    def distillation(self, is_cut: bool) -> Distillation | None:
        """Unasked, a model teaches its own cuts, unless it has only just learned the task."""
        teaching = self.executor.run.inputs.teaching
        by_default = is_cut and not self.source.needs_new_head
        is_wanted = teaching.method != NONE if teaching.method else by_default
        return teaching.distillation(self.original()) if is_wanted else None

    def _cut(self, model: Model, cuts_after: int) -> Model:
        """Makes one of the cuts of equal ratio that lead to the budget."""
        source = self.source
        slack = max(1, source.usage(model.network)) ** (cuts_after / (cuts_after + 1))
        budget = Budget({key: slack * limit for key, limit in source.dense_budget.limits.items()})
        compressor = Compressor(source, model, self.executor.run.inputs.data.train)
        return compressor.compress(CompressionSpec(source.cutting, model.network), budget).model

    def _trained(self, stage: str, title: str, make_start: Callable[[], Model]) -> Model:
        run, name = self.executor.run, f"{stage}-{self.planner.sources.index(self.source) + 1}"
        file, start_file = run.folder.start_file(name), run.folder.start_file(f"{name}-start")
        if not file.exists():
            # A cut depends on timings, so a resumed run needs the very same one.
            if not start_file.exists():
                write_atomically(start_file, make_start().to_bytes())
            network, weights = Model.read(start_file)
            is_first = stage == FINE_TUNING
            job = Job(
                network,
                *self.planner.stage_length(stage),
                inherited=weights,
                tuning=self.source.tuning(network),
                distillation=run.inputs.teaching.distillation()
                if is_first
                else self.distillation(True),
            )
            if stage == SPARSITY:
                job = replace(job, constraint=SHRINKAGE[str(self.source.options.criterion)])
            self.executor.train_base(title, job, file)
            start_file.unlink()
        return Model.read(file)
