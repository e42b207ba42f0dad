"""One trained model, and the ways in which it may be brought to the budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from evaluators.compression import names
from evaluators.compression.masks import Packer
from evaluators.hardware.measurement import Measurement
from evaluators.model import Model
from evaluators.training.learner import RECOVERY, RESHAPING, TRANSFER, Tuning
from nas.budgets.budget import Budget
from nas.budgets.units import ENERGY, LATENCY, format_cost
from nas.options.declaration import SEARCH, SIZE, Options
from nas.sources.pretrained.sizes import at_lower_sizes, resolution
from nas.targets.deployment import Deployment
from search_spaces.errors import InputError
from search_spaces.graph.costs import Costs, costs
from search_spaces.graph.network import Network
from search_spaces.surgery import cuts, layers
from search_spaces.surgery.dependencies import DependencyGraph
from search_spaces.surgery.factors import DECOMPOSITIONS, SPATIAL, SVD, TUCKER

PRUNING = (names.LAYERS, names.CHANNELS)
EVERY_CUT = (*PRUNING, SVD, TUCKER, SPATIAL)

# These were chosen by hand, with MobileNetV3 on TrashNet and ResNet-20 on CIFAR-10.
TIER_RATIO = 1.7  # of the costs of neighbouring points of the front
_DEEPEST_CUT = 2.4  # times the budget; past that, smaller images lose less than thinner layers
_MAX_PACKING = 14  # times smaller; past that, channels go first
_DEEP_CUT = 4  # times fewer MACs; such a network needs higher learning rates to recover
_ROOM_TO_GROW = 0.7  # A model that uses less of the budget than this is grown.


class CompressionSpec(NamedTuple):
    methods: tuple[str, ...]  # The plain model has none.
    network: Network  # the model's own layers, at the input size to use
    share: float = 1.0  # of the budget, or of the plain model's cost if that is less

    @property
    def method(self) -> str:
        return "+".join(self.methods) or names.PLAIN

    def __str__(self) -> str:
        return f"{self.method} at {resolution(self.network)} px"


@dataclass(frozen=True, eq=False)
class SourceModel:
    name: str
    credit: str
    model: Model  # It is sized for the data's classes.
    needs_new_head: bool  # It was trained for another task, and has no classifier yet.
    options: Options
    deployment: Deployment

    @property
    def is_searching(self) -> bool:
        """A search may change the input size and wants a front. `compress` does neither."""
        return self.options.command == SEARCH

    @property
    def packing(self) -> tuple[str, ...]:
        """No target loads a packed file, so a model is packed only by a method that was named."""
        return self.options.methods_among(names.PACKING)

    @property
    def cutting(self) -> tuple[str, ...]:
        return self.options.methods_among(names.CUTTING) if self.options.method else PRUNING

    @cached_property
    def dense_budget(self) -> Budget:
        """What the layers themselves must meet, before any packing and less any margin."""
        limits = dict(self.deployment.aim(self.options.budget).limits)
        if self.packing and not self.cutting:
            del limits[SIZE]
        elif self.packing:
            limits[SIZE] *= _MAX_PACKING
        return Budget(limits)

    @cached_property
    def sizes(self) -> list[Network]:
        """The uncut network at each input size that it may have, largest first."""
        methods = self.options.method
        may_shrink = names.RESOLUTION in methods or (self.is_searching and not methods)
        return at_lower_sizes(self.model.network) if may_shrink else [self.model.network]

    @cached_property
    def _measured(self) -> dict[Network, Measurement | None]:
        is_timed = self.options.budget.limits.keys() & {LATENCY, ENERGY}
        measurements = self.deployment.measure(self.sizes) if is_timed else []
        return dict(zip(self.sizes, measurements, strict=False))

    def costs(self, network: Network) -> Costs:
        """Under a latency budget, the costs of the uncut `sizes` are measured where possible."""
        expected, measured = self.deployment.costs(network), self._measured.get(network)
        return measured.applied_to(expected) if measured else expected

    def usage(self, network: Network) -> float:
        return self.dense_budget.usage(self.costs(network))

    def tuning(self, cut: Network) -> Tuning:
        if self.needs_new_head:
            return TRANSFER
        is_deep = costs(self.model.network).macs > _DEEP_CUT * costs(cut).macs
        return RESHAPING if is_deep else RECOVERY

    def check(self) -> None:
        """Refuses a budget that leaves nothing to do or is out of reach, before time is spent."""
        network, budget = self.model.network, self.options.budget
        used = self.deployment.aim(budget).usage(self.costs(network))
        growing = self.options.methods_among(names.GROWING)
        if growing and used >= 1:
            raise InputError(f"{self.name} fills the budget already; raise it, to grow the network")
        if used <= 1 and not (growing or self.is_searching):
            sizes = " and ".join(self._cost_in_words(network, metric) for metric in budget.limits)
            raise InputError(
                f"{self.name} is within the budget already, at {sizes}; lower it, or grow the "
                "network with `nas search --from`"
            )
        if self.usage(smallest := self._smallest_cut()) > 1:
            shares = self.dense_budget.shares(self.costs(smallest))
            size = self._cost_in_words(smallest, max(shares, key=shares.__getitem__))
            how = f" with --method {','.join(self.options.method)}" if self.options.method else ""
            remedy = "add methods" if how else "search a space from scratch"
            raise InputError(
                f"{self.name} cannot be brought under {size}{how}; raise the budget, or {remedy}"
            )
        if self.packing and not self.cutting:
            least = Packer(self.packing, 0).least_bytes(self.model)
            if least > budget.limits[SIZE]:
                raise InputError(
                    f"{self.name} cannot be packed under {format_cost(SIZE, least)} with --method "
                    f"{','.join(self.packing)}; raise the budget, or add channels"
                )

    def working_size(self, affordable: Sequence[Network]) -> Network:
        """Returns the largest size that is not too far over the budget to be cut to it."""
        if not self.needs_new_head:
            return self.model.network
        most = self._most_usage(self.sizes[-1], _DEEPEST_CUT if self.cutting else 1)
        return next((size for size in affordable if self.usage(size) <= most), self.sizes[-1])

    def specs(
        self, working: Network, may_factor: bool
    ) -> tuple[list[CompressionSpec], list[CompressionSpec]]:
        """Returns those that are always tried, and the others, the most promising first."""
        sizes = [size for size in self.sizes if resolution(size) <= resolution(working)]
        plain = [CompressionSpec((), size) for size in sizes if self.usage(size) <= 1][:1]
        if growing := self.options.methods_among(names.GROWING):
            return [CompressionSpec(growing, working), *plain], []
        if not self.cutting:
            return plain, []
        most = self._most_usage(sizes[-1], _DEEPEST_CUT)
        over = [size for size in sizes if 1 < self.usage(size) <= most or size is sizes[-1]]
        first, *lower = over if self.usage(working) > 1 else sizes
        needed = [CompressionSpec(self.cutting, first)] if self.usage(first) > 1 else []
        others = [CompressionSpec(self.cutting, size) for size in lower if self.usage(size) > 1]
        is_free = not self.options.method
        if is_free and needed and may_factor:
            factored = CompressionSpec(EVERY_CUT, first)
            if self.needs_new_head:  # It is a mobile model, with few layers worth factoring.
                others.insert(min(1, len(others)), factored)
            else:
                needed, others = [factored], [*needed, *others]
        has_room = not self.needs_new_head and self.usage(working) < _ROOM_TO_GROW
        if is_free and self.is_searching and has_room:
            needed = [CompressionSpec((names.WIDER,), working)]
            others = [CompressionSpec(ways, working) for ways in ((names.DEEPER,), names.GROWING)]
        if self.is_searching and not self.packing:  # Two cheaper networks fill out the front.
            for step in (1, 2):
                smaller = sizes[min(len(sizes) - 1, sizes.index(first) + step)]
                others.insert(
                    2 * step - 2, CompressionSpec(self.cutting, smaller, TIER_RATIO**-step)
                )
        return [*needed, *plain], others

    def _most_usage(self, smallest: Network, usual: float) -> float:
        """The smallest size is allowed however far over the budget it is, and so is one near it."""
        return max(usual, 1.05 * self.usage(smallest))

    def _smallest_cut(self) -> Network:
        """A real cut may still fall a little short of this one."""
        least, methods = self.sizes[-1], self.cutting
        graph, ranks, sizes = DependencyGraph(least), {}, {}
        if names.CHANNELS in methods:
            smaller = enumerate(map(cuts.smaller_sizes, graph.bundles))
            sizes = {group: options[-1] for group, options in smaller if options}
        else:
            for method in (method for method in DECOMPOSITIONS if method in methods):
                for position, node in enumerate(least.nodes[1:], start=1):
                    if factorings := cuts.factorings(least, position, method):
                        ranks[node.name] = factorings[-1]
        removed = layers.removals(least) if names.LAYERS in methods else []
        both = [cuts.Cut(sizes, removed, ranks), cuts.Cut(sizes, removed, {})]
        return min((cut.network(graph) for cut in both), key=self.usage)

    def _cost_in_words(self, network: Network, metric: str) -> str:
        words = format_cost(metric, getattr(self.costs(network), metric))
        is_predicted = metric in (LATENCY, ENERGY) and not self._measured.get(network)
        return f"{words} (predicted)" if is_predicted else words
