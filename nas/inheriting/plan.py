"""Dividing the time, or the epochs, among preparations, trials and finalists."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isfinite

from evaluators.compression import names
from evaluators.compression.shrinkage import SHRINKAGE
from evaluators.data.dataset import Dataset
from evaluators.training.trainer import usual_batch_size
from nas.budgets.units import format_duration, format_shape
from nas.inheriting.lineage import Idea, Lineage
from nas.inheriting.sizes import resolution
from nas.study.planning import MIN_SECONDS, Throughput, closing_seconds
from nas.study.recipes import GRADUAL
from search_spaces.graph.costs import costs
from search_spaces.graph.network import Network

ADAPTING, SHRINKING, CUTTING = "adapted", "sparse", ("cut1", "cut2")

_SHARES = {ADAPTING: 0.2, SHRINKING: 0.3, **dict.fromkeys(CUTTING, 0.15)}  # of all training
_MAX_PREPARING = 0.6
_MAX_ADAPTING_EPOCHS, _MAX_EPOCHS = 10, 60
_MIN_EPOCHS = 5  # of the whole model in the whole time, or else it gets smaller images
_TRIAL_SHARE, _TRIALS_SHARE = 0.035, 0.25
_ORIGINAL_SECONDS = 2.5  # to load and time the whole model, for the table of before and after
_FACTORING_SECONDS, _FACTORING_SHARE = 3e-6, 0.15  # for each weight; of all training, at most
_TRIAL_BATCHES, _MAX_TRIAL_EPOCHS = 10, 3


def stages(lineage: Lineage) -> list[str]:
    recipe, is_over = lineage.recipe, lineage.usage(lineage.source.network) > 1
    found = [ADAPTING] * lineage.foreign
    found += [SHRINKING] * (recipe.criterion in SHRINKAGE and names.CHANNELS in lineage.cutting)
    return found + [*CUTTING] * (recipe.schedule == GRADUAL and bool(lineage.cutting) and is_over)


@dataclass(frozen=True)
class Plan:
    throughput: Throughput
    resolutions: dict[str, int]  # that each source is worked on at
    shares: dict[str, float]  # of one source's stage
    seconds: float  # for all training; infinite if `epochs` are given
    epochs: int | None
    until: float  # on the run's clock
    trial_images: int
    trials: int | None

    @classmethod
    def make(
        cls,
        lineages: Sequence[Lineage],
        throughput: Throughput,
        data: Dataset,
        length: tuple[float, int | None, int | None],
        elapsed: float,
        earlier: "Plan | None" = None,
    ) -> "Plan":
        """One that extends a run keeps its sizes, and its trials comparable."""
        limit, epochs, trials = length
        left, count = max(limit - elapsed, MIN_SECONDS), len(data.train)
        most = left / len(lineages) / (_MIN_EPOCHS * count)
        resolutions, sizes = {}, []
        for one in lineages:
            least = throughput.per_image(one.sizes[-1])
            quick = [
                size for size in one.sizes if throughput.per_image(size) <= max(most, 2 * least)
            ]
            resolutions[one.name] = resolution(size := one.working_size(quick))
            sizes.append(size)
        paces, slowest = [*map(throughput.per_image, sizes)], max(sizes, key=throughput.per_image)
        closing = (
            closing_seconds(data, throughput, slowest, [*paces, max(paces)]) + _ORIGINAL_SECONDS
        )
        closing += 2 * throughput.validation(max(paces))
        seconds = max(left - closing, left / 2)
        steps = [stage for one in lineages for stage in stages(one)]
        asked = sum(_SHARES[stage] for stage in steps)
        shares = {stage: _SHARES[stage] * min(1, _MAX_PREPARING / asked) for stage in steps}
        images = _TRIAL_SHARE * (epochs * count if epochs else seconds / max(paces))
        images = max(
            min(images, _MAX_TRIAL_EPOCHS * count), _TRIAL_BATCHES * usual_batch_size(count)
        )
        if earlier:
            resolutions, images = earlier.resolutions, earlier.trial_images
        return cls(
            throughput, resolutions, shares, seconds, epochs, elapsed + seconds, int(images), trials
        )

    def working_size(self, lineage: Lineage) -> Network:
        return next(
            one for one in lineage.sizes if resolution(one) == self.resolutions[lineage.name]
        )

    def ideas(self, lineage: Lineage) -> tuple[list[Idea], list[Idea]]:
        working = self.working_size(lineage)
        factoring = _FACTORING_SECONDS * costs(working).params
        return lineage.ideas(working, may_factor=factoring < _FACTORING_SHARE * self.seconds)

    def length(self, stage: str) -> tuple[int, float]:
        """The images and seconds of a preparation."""
        share = self.shares[stage]
        most = _MAX_ADAPTING_EPOCHS if stage == ADAPTING else share * _MAX_EPOCHS
        epochs = share * self.epochs if self.epochs else most
        return max(1, round(epochs * self.throughput.train_images)), share * self.seconds

    @property
    def final_images(self) -> int:
        epochs = self.epochs * (1 - sum(self.shares.values())) if self.epochs else _MAX_EPOCHS
        return max(1, round(epochs * self.throughput.train_images))

    @property
    def explores(self) -> bool:
        """Whether more is tried than must be."""
        return isfinite(self.seconds) or bool(self.trials)

    def trials_until(self, now: float) -> float:
        if not isfinite(self.seconds):
            return inf
        return now + (self.until - now) * (0.6 if self.trials else _TRIALS_SHARE)

    def describe(self, lineages: Sequence[Lineage]) -> list[str]:
        whole = f"{self.epochs} epoch(s)" if self.epochs else format_duration(self.seconds)
        lines = [f"Plan for {whole} of training:"]
        for one in lineages:
            working, steps = self.working_size(one), stages(one)
            ideas = [
                f"{idea.method} at {resolution(idea.network)} px" for idea in self.ideas(one)[0]
            ]
            words = [f"fine-tune at {format_shape(working.input)}"] * (ADAPTING in steps)
            words += ["train for sparsity"] * (SHRINKING in steps)
            words += [f"cut and recover {len(CUTTING)} times"] * (CUTTING[0] in steps)
            words.append(f"try {' and '.join(ideas)}" + ", and more as time allows" * self.explores)
            packing = f", and is packed ({'+'.join(one.packing)})" if one.packing else ""
            lines.append(f"  {one.name}: {'; '.join(words)}. The best trains on{packing}.")
        return lines
