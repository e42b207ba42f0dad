"""Dividing the time, or the epochs, among base models, trials and finalists."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isfinite

from evaluators.compression import names
from evaluators.compression.shrinkage import SHRINKAGE
from nas.budgets.units import format_duration, format_shape
from nas.execution.halving import HALVING, Entry, leading
from nas.execution.throughput import MIN_SECONDS, Throughput
from nas.options.declaration import GRADUAL
from nas.runs.state import Finalist, PretrainedPlan, Schedule
from nas.sources.base import Window
from nas.sources.pretrained.sizes import resolution
from nas.sources.pretrained.source_model import CompressionSpec, SourceModel
from search_spaces.graph.costs import costs
from search_spaces.graph.network import Network

# The stages that make base models. Their files in a run have these names.
FINE_TUNING, SPARSITY, GRADUAL_CUTS = "adapted", "sparse", ("cut1", "cut2")
TIERS = 3

# These were chosen by hand, with MobileNetV3 on TrashNet and ResNet-20 on CIFAR-10.
_STAGE_SHARES = {FINE_TUNING: 0.2, SPARSITY: 0.3, **dict.fromkeys(GRADUAL_CUTS, 0.15)}
_MAX_STAGES_SHARE = 0.6  # of all training
_MAX_FINE_TUNING_EPOCHS, _MAX_EPOCHS = 10, 60
_ENOUGH_EPOCHS = 30  # The leader gets this many before any other finalist gets time.
_MIN_EPOCHS = 5  # If the whole time would give a model fewer, it gets smaller images.
_TRIAL_SHARE, _ALL_TRIALS_SHARE, _COUNTED_TRIALS_SHARE = 0.035, 0.25, 0.6
_MIN_TRIAL_BATCHES, _MAX_TRIAL_EPOCHS = 10, 3
_MIN_FINAL = 3  # times a trial
_ORIGINAL_SECONDS = 2.5  # to load and time the whole model, for the table of before and after
_FACTORING_SECONDS, _MAX_FACTORING_SHARE = 3e-6, 0.15  # The first is for each weight.


def stages(source: SourceModel) -> list[str]:
    needed = [FINE_TUNING] if source.needs_new_head else []
    if source.options.criterion in SHRINKAGE and names.CHANNELS in source.cutting:
        needed.append(SPARSITY)
    is_over = source.usage(source.model.network) > 1
    if source.options.schedule == GRADUAL and source.cutting and is_over:
        needed += GRADUAL_CUTS
    return needed


def make_plan(
    sources: Sequence[SourceModel],
    throughput: Throughput,
    window: Window,
    earlier: PretrainedPlan | None = None,
) -> PretrainedPlan:
    """A plan that extends a run keeps its sizes and trials, so that they stay comparable."""
    left, train_images = max(window.seconds, MIN_SECONDS), throughput.train_images
    slowest_allowed = left / len(sources) / (_MIN_EPOCHS * train_images)
    sizes = {}
    for source in sources:
        allowed = max(slowest_allowed, 2 * throughput.per_image(source.sizes[-1]))
        quick = [size for size in source.sizes if throughput.per_image(size) <= allowed]
        sizes[source.name] = source.working_size(quick)
    slowest = max(sizes.values(), key=throughput.per_image)
    pace = throughput.per_image(slowest)
    closing = throughput.closing(slowest, [*map(throughput.per_image, sizes.values()), pace])
    seconds = max(left - closing - _ORIGINAL_SECONDS - 2 * throughput.validation(pace), left / 2)
    epochs = window.length.epochs
    images = _TRIAL_SHARE * (epochs * train_images if epochs else seconds / pace)
    images = min(images, _MAX_TRIAL_EPOCHS * train_images)
    images = max(images, _MIN_TRIAL_BATCHES * throughput.batch_size)
    resolutions = {name: resolution(size) for name, size in sizes.items()}
    if earlier:
        resolutions, images = earlier.resolutions, earlier.trial_images
    return PretrainedPlan(resolutions, int(images), seconds, window.start + seconds, window.length)


@dataclass(frozen=True)
class Planner:
    """Works out the details that follow from a stored plan."""

    sources: Sequence[SourceModel]
    throughput: Throughput
    plan: PretrainedPlan

    @property
    def _explores(self) -> bool:
        """Whether more is tried than must be."""
        return isfinite(self.plan.seconds) or bool(self.plan.length.trials)

    @property
    def _shares(self) -> dict[str, float]:
        """The share of all training that one model's stage gets."""
        needed = [stage for source in self.sources for stage in stages(source)]
        asked = sum(_STAGE_SHARES[stage] for stage in needed)
        return {stage: _STAGE_SHARES[stage] * min(1, _MAX_STAGES_SHARE / asked) for stage in needed}

    def working_size(self, source: SourceModel) -> Network:
        wanted = self.plan.resolutions[source.name]
        return next(size for size in source.sizes if resolution(size) == wanted)

    def specs(self, source: SourceModel) -> tuple[list[CompressionSpec], list[CompressionSpec]]:
        """Returns those that are always tried, and those that are tried as time allows."""
        working = self.working_size(source)
        factoring = _FACTORING_SECONDS * costs(working).params
        needed, others = source.specs(working, factoring < _MAX_FACTORING_SHARE * self.plan.seconds)
        return needed, others if self._explores else []

    def stage_length(self, stage: str) -> tuple[int, float]:
        """Returns the images and the seconds for training one base model."""
        share, asked = self._shares[stage], self.plan.length.epochs
        usual = _MAX_FINE_TUNING_EPOCHS if stage == FINE_TUNING else share * _MAX_EPOCHS
        epochs = share * asked if asked else usual
        return max(1, round(epochs * self.throughput.train_images)), share * self.plan.seconds

    def schedule(self, now: float) -> Schedule:
        plan, asked, trials = self.plan, self.plan.length.epochs, self.plan.length.trials
        epochs = asked * (1 - sum(self._shares.values())) if asked else _MAX_EPOCHS
        final_images = max(1, round(epochs * self.throughput.train_images))
        count = sum(len(specs) for source in self.sources for specs in self.specs(source))
        trials_until, spare = inf, 0.0
        if isfinite(plan.seconds):
            share = _COUNTED_TRIALS_SHARE if trials else _ALL_TRIALS_SHARE
            trials_until = now + share * (plan.deadline - now)
            # Longer trials get only the time that the finalists could not use.
            pace = max(self.throughput.per_image(self.working_size(s)) for s in self.sources)
            spare = max(0, plan.deadline - trials_until - TIERS * final_images * pace)
        return Schedule(
            plan.deadline,
            final_images,
            trial_images=plan.trial_images if count > 1 else 0,
            trials_until=trials_until,
            max_trials=trials or count,
            promotion_seconds=spare,
            max_promoted_images=final_images // HALVING,
        )

    def finalists(
        self, schedule: Schedule, entries: Sequence[Entry], left: float, slots: int
    ) -> list[Finalist]:
        """Once the leader has had enough epochs, time goes to the plain and the cheaper models."""
        tiers = [ranked for tier in range(TIERS) if (ranked := leading(entries, tier))]
        if not tiers:
            return []
        plain = [entry for entry in tiers[0][1:] if entry.candidate.origin.method == names.PLAIN]
        leader, *others = [
            [entry.candidate for entry in ranked]
            for ranked in (tiers[0], plain, *tiers[1:])
            if ranked
        ]
        shares = []
        if not isfinite(left):
            shares = [(leader, 1.0)]
        elif slots > 1:
            each = min(1, (slots - 1) / max(1, len(others)))
            shares = [(leader, 1.0), *((ranked, each) for ranked in others)]
        else:
            enough = min(schedule.final_images, _ENOUGH_EPOCHS * self.throughput.train_images)
            spare = left - enough * self.throughput.per_image(leader[0].network)
            for rivals in others:
                pace = self.throughput.per_image(rivals[0].network)
                seconds = min(spare / 2, enough * pace)
                if seconds > _MIN_FINAL * self.plan.trial_images * pace:
                    shares.append((rivals, seconds))
                    spare, left = spare - seconds, left - seconds
            shares.append((leader, max(left, 1)))  # It goes last, and gets what the others leave.
        return [Finalist([candidate.id for candidate in ranked], share) for ranked, share in shares]

    def describe(self) -> list[str]:
        epochs = self.plan.length.epochs
        length = (
            f"{epochs} epoch(s)" if epochs else f"the next {format_duration(self.plan.seconds)}"
        )
        lines = [f"Plan for {length}:"]
        for source in self.sources:
            words = {
                FINE_TUNING: f"fine-tune at {format_shape(self.working_size(source).input)}",
                SPARSITY: "train for sparsity",
                GRADUAL_CUTS[0]: f"cut and recover {len(GRADUAL_CUTS)} times",
            }
            steps = [words[stage] for stage in stages(source) if stage in words]
            needed, others = self.specs(source)
            more = ", and more as time allows" if others else ""
            steps.append(f"try {' and '.join(map(str, needed))}{more}")
            packing = f", and is packed ({'+'.join(source.packing)})" if source.packing else ""
            lines.append(f"  {source.name}: {'; '.join(steps)}. The best trains further{packing}.")
        return lines
