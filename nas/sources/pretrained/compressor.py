"""Making a model from a compression spec, within its budget on the target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from evaluators.compression import names
from evaluators.compression.allocation import Moves, allocate
from evaluators.compression.cutting import Pruner, cut_of
from evaluators.compression.growing import deeper, wider
from evaluators.compression.masks import Packer
from evaluators.compression.observation import sample_of, sample_size
from evaluators.data.dataset import Images
from evaluators.hardware.measurement import Measurement
from evaluators.model import Model
from nas.budgets.budget import Budget
from nas.budgets.units import ENERGY, LATENCY
from nas.options.declaration import GRADUAL, SIZE
from nas.sources.pretrained.source_model import CompressionSpec, SourceModel
from search_spaces.graph.costs import costs
from search_spaces.graph.network import Network
from search_spaces.graph.rewriting import retargeted

# A predictor that was fitted to other networks errs, so a cut stops short, and is measured.
_SLACKS = (1.15, 1.0, 0.99, 0.97, 0.93, 0.85)
_PACKING_ROUNDS, _PACKING_ROOM = 4, 1.3


class Compressed(NamedTuple):
    model: Model
    measurement: Measurement | None
    methods: tuple[str, ...]  # those of the spec that were used


@dataclass
class Compressor:
    source: SourceModel
    parent: Model
    train: Images

    @cached_property
    def pruner(self) -> Pruner:
        network, criterion = self.parent.network, self.source.options.criterion
        images = sample_of(self.train.pixels, sample_size(network), network.input)
        return Pruner(self.parent, images, criterion or names.NOVELTY)

    def packable(self, spec: CompressionSpec, budget: Budget) -> Compressed:
        """Compresses, and cuts further if packing alone would have to prune nearly every weight."""
        compressed, source = self.compress(spec, budget), self.source
        for _ in range(_PACKING_ROUNDS if source.packing and source.cutting else 0):
            least = Packer(source.packing, 0).least_bytes(compressed.model)
            if (room := source.options.budget.limits[SIZE] / (_PACKING_ROOM * least)) >= 1:
                break
            size = 0.9 * room * costs(compressed.model.network).weight_bytes
            spec = spec._replace(methods=spec.methods or source.cutting)
            compressed = self.compress(spec, Budget({**budget.limits, SIZE: size}))
        return compressed

    def compress(self, spec: CompressionSpec, budget: Budget) -> Compressed:
        """Returns a model within the budget or, if that is out of reach, the nearest to it."""
        if not spec.methods:
            model = _at_size(self.parent, spec.network)
            return Compressed(model, self._measure(model.network, budget), ())
        if spec.methods[0] in names.GROWING:
            return self._grown(spec, budget)
        pruner, ranks, moves = self.pruner, self.source.options.ranks, Moves()
        knobs = pruner.knobs(spec.methods, ranks)

        def build(moves: Moves) -> Network:
            return cut_of(moves).network(pruner.ties, spec.network.input)

        def deepen(shares: Callable[[Network], Sequence[float]]) -> Network:
            moves.update(allocate(knobs, build, shares, moves, ranks == names.BUDGET))
            return build(moves)

        network, measurement = self._until_measured(deepen, budget, _SLACKS)
        cut = cut_of(moves)
        used = {names.LAYERS: cut.removed, names.CHANNELS: cut.sizes}
        alive = {node.name for node in network.nodes}
        used |= {
            factoring.method: [name] for name, factoring in cut.factorings.items() if name in alive
        }
        if self.source.options.schedule == GRADUAL:  # the earlier cuts may have used any
            used |= dict.fromkeys(self.source.cutting, alive)
        methods = tuple(method for method in names.CUTTING if used.get(method))
        return Compressed(pruner.apply(cut)._replace(network=network), measurement, methods)

    def _grown(self, spec: CompressionSpec, budget: Budget) -> Compressed:
        model = self.parent

        def grow(shares: Callable[[Network], Sequence[float]]) -> Network:
            nonlocal model
            model = self.parent
            if names.DEEPER in spec.methods:  # with both, depth takes half the room, as a ratio
                room = max(shares(model.network)) ** 0.5 if names.WIDER in spec.methods else 1
                model = deeper(model, lambda network: max(shares(network)) <= room)
            if names.WIDER in spec.methods:
                model = wider(model, lambda network: max(shares(network)) <= 1)
            return model.network

        _, measurement = self._until_measured(grow, budget, _SLACKS[1:])
        return Compressed(model, measurement, spec.methods)

    def _until_measured(
        self,
        fit: Callable[[Callable[[Network], Sequence[float]]], Network],
        budget: Budget,
        slacks: Sequence[float],
    ) -> tuple[Network, Measurement | None]:
        """`fit` makes a network whose shares are at most 1. Each measurement corrects them."""
        price, limits = self.source.deployment.costs, dict(budget.limits)
        timed = limits.keys() & {LATENCY, ENERGY} if self.source.deployment.benchmarker else set()
        errors = dict.fromkeys(timed, 1.0)

        def shares(network: Network) -> list[float]:
            return [*Budget(limits).shares(price(network)).values()]

        for slack in slacks:
            limits |= {key: slack * budget.limits[key] / errors[key] for key in timed}
            network = fit(shares)
            measurement, expected = self._measure(network, budget), price(network)
            if measurement is None or budget.usage(real := measurement.applied_to(expected)) <= 1:
                break
            errors = {key: getattr(real, key) / getattr(expected, key) for key in timed}
        return network, measurement

    def _measure(self, network: Network, budget: Budget) -> Measurement | None:
        is_needed = budget.limits.keys() & {LATENCY, ENERGY}
        return self.source.deployment.measure([network])[0] if is_needed else None


def _at_size(model: Model, sized: Network) -> Model:
    return model._replace(network=retargeted(model.network, sized.input, None))
