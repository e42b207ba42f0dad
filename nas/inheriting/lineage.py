"""One trained model, and the ways in which it may be brought to the budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from evaluators.compression import names
from evaluators.hardware.measurement import Measurement
from evaluators.hardware.target import FP32
from evaluators.training.learner import RECOVERY, RESHAPING, TRANSFER, Tuning
from evaluators.training.model import Model
from nas.budgets.budget import Budget
from nas.budgets.units import ENERGY, LATENCY, format_cost
from nas.inheriting.sizes import at_lower_sizes, resolution
from nas.study.recipes import SIZE, Recipe
from nas.targets.deployment import Deployment
from search_spaces.errors import InputError
from search_spaces.graph.costs import Costs, costs
from search_spaces.graph.network import Network
from search_spaces.surgery import cuts, layers
from search_spaces.surgery.dependencies import DependencyGraph
from search_spaces.surgery.factors import DECOMPOSITIONS, SPATIAL, SVD, TUCKER

PRUNING = (names.LAYERS, names.CHANNELS)
EVERY_CUT = (*PRUNING, SVD, TUCKER, SPATIAL)

_DEEPEST_CUT = 2.4  # times the budget: past that, smaller images lose less than thinner layers
_MAX_PACKING = 14  # times smaller; past that, channels go first
_DEEP_RECOVERY = 4  # times fewer MACs
_TIER_RATIO = 1.7
_ROOM_TO_GROW = 0.7  # of the budget


class Idea(NamedTuple):
    methods: tuple[str, ...]  # none for the plain model
    network: Network  # the source's layers, at the input size to use
    tier: float = 1.0  # the share of the budget, or of the plain model's cost if that is less

    @property
    def method(self) -> str:
        return "+".join(self.methods) or names.PLAIN


@dataclass
class Lineage:
    name: str
    credit: str
    source: Model  # for the data's classes; without a classifier if it is `foreign`
    foreign: bool  # it was trained for another task
    recipe: Recipe
    searching: bool  # rather than compressing
    budget: Budget  # less any margin
    deployment: Deployment

    @cached_property
    def packing(self) -> tuple[str, ...]:
        """By default, `compress` packs for a size budget that nothing else would have met."""
        if self.recipe.methods or self.searching or SIZE not in self.budget.limits:
            return self.recipe.among(names.PACKING)
        is_over = self.deployment.costs(self.source.network).weight_bytes > self.budget.limits[SIZE]
        is_float = self.deployment.target.precision == FP32
        return (names.WEIGHTS, names.SHARE) if is_over and is_float else ()

    @cached_property
    def dense_budget(self) -> Budget:
        """What the layers themselves must meet."""
        limits = dict(self.budget.limits)
        if self.packing and not self.cutting:
            del limits[SIZE]
        elif self.packing:
            limits[SIZE] *= _MAX_PACKING
        return Budget(limits)

    @cached_property
    def sizes(self) -> list[Network]:
        methods = self.recipe.methods
        may_shrink = names.RESOLUTION in methods or (self.searching and not methods)
        return at_lower_sizes(self.source.network) if may_shrink else [self.source.network]

    @property
    def cutting(self) -> tuple[str, ...]:
        return self.recipe.among(names.CUTTING) if self.recipe.methods else PRUNING

    @cached_property
    def _measured(self) -> dict[Network, Measurement | None]:
        is_timed = self.budget.limits.keys() & {LATENCY, ENERGY}
        found = self.deployment.measure(self.sizes) if is_timed else []
        return dict(zip(self.sizes, found, strict=False))

    def costs(self, network: Network) -> Costs:
        """Those of the uncut `sizes` are measured, where the budget is of time and that can be."""
        expected, measured = self.deployment.costs(network), self._measured.get(network)
        return measured.applied_to(expected) if measured else expected

    def cost_in_words(self, network: Network, metric: str) -> str:
        is_guess = metric in (LATENCY, ENERGY) and not self._measured.get(network)
        return format_cost(metric, getattr(self.costs(network), metric)) + " (predicted)" * is_guess

    def usage(self, network: Network) -> float:
        return self.dense_budget.usage(self.costs(network))

    def tuning(self, cut: Network) -> Tuning:
        if self.foreign:
            return TRANSFER
        is_deep = costs(self.source.network).macs > _DEEP_RECOVERY * costs(cut).macs
        return RESHAPING if is_deep else RECOVERY

    def check_reachable(self) -> None:
        """Before any time is spent. A cut may still fall a little short of what this allows."""
        least, methods = self.sizes[-1], self.cutting
        ties, ranks = DependencyGraph(least), {}
        for method in DECOMPOSITIONS if names.CHANNELS not in methods else ():
            for position, node in enumerate(least.nodes[1:], start=1):
                if method in methods and (found := cuts.factorings(least, position, method)):
                    ranks[node.name] = found[-1]
        sizes = {
            number: smaller[-1]
            for number, bundle in enumerate(ties.bundles)
            if names.CHANNELS in methods and (smaller := cuts.smaller_sizes(bundle))
        }
        removed = layers.removals(least) if names.LAYERS in methods else []
        options = [cuts.Cut(sizes, removed, ranks), cuts.Cut(sizes, removed, {})]
        smallest = min((cut.network(ties) for cut in options), key=self.usage)
        if self.usage(smallest) > 1:
            shares = self.dense_budget.shares(self.costs(smallest))
            size = self.cost_in_words(smallest, max(shares, key=shares.__getitem__))
            how = f" with --method {','.join(self.recipe.methods)}" if self.recipe.methods else ""
            raise InputError(
                f"{self.name} cannot be brought under {size}{how}; raise the budget, or "
                + ("add methods" if how else "search a space from scratch")
            )

    def working_size(self, affordable: Sequence[Network]) -> Network:
        """The largest that is not too far over the budget. Measured cuts beat smaller images."""
        if not self.foreign:
            return self.source.network
        most = max(_DEEPEST_CUT if self.cutting else 1, 1.05 * self.usage(self.sizes[-1]))
        return next((one for one in affordable if self.usage(one) <= most), self.sizes[-1])

    def ideas(self, working: Network, may_factor: bool) -> tuple[list[Idea], list[Idea]]:
        """Those that are always tried, and others, the most promising first."""
        sizes = [one for one in self.sizes if resolution(one) <= resolution(working)]
        plain = [Idea((), one) for one in sizes if self.usage(one) <= 1][:1]
        if growing := self.recipe.among(names.GROWING):
            return [Idea(growing, working), *plain], []
        if not self.cutting:
            return plain, []
        is_open = not self.recipe.methods
        most = max(_DEEPEST_CUT, 1.05 * self.usage(sizes[-1]))
        over = [one for one in sizes if 1 < self.usage(one) <= most or one is sizes[-1]]
        first, *lower = over if self.usage(working) > 1 else sizes
        needed = [Idea(self.cutting, first)] if self.usage(first) > 1 else []
        others = [Idea(self.cutting, one) for one in lower if self.usage(one) > 1]
        is_factored = is_open and needed and may_factor
        if is_factored and self.foreign:  # mobile models have few layers worth factoring
            others.insert(min(1, len(others)), Idea(EVERY_CUT, first))
        elif is_factored:
            needed, others = [Idea(EVERY_CUT, first)], [*needed, *others]
        if is_open and self.searching and not self.foreign and self.usage(working) < _ROOM_TO_GROW:
            needed = [Idea((names.WIDER,), working)]
            others = [Idea((names.DEEPER,), working), Idea(names.GROWING, working)]
        if self.searching and not self.packing:
            for step in (1, 2):
                smaller = sizes[min(len(sizes) - 1, sizes.index(first) + step)]
                others.insert(2 * step - 2, Idea(self.cutting, smaller, _TIER_RATIO**-step))
        return [*needed, *plain], others
