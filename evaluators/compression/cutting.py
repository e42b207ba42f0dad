"""All the ways to cut one model: what each would damage, and the model that a cut leaves."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from functools import cached_property

import torch
from torch import Tensor

from evaluators.compression import names
from evaluators.compression.allocation import Knob, Move, Moves
from evaluators.compression.channels import with_copies
from evaluators.compression.criteria import CRITERIA, Subject
from evaluators.compression.decomposition import (
    Decomposer,
    lost_energy,
    unfoldings,
    vbmf_rank,
)
from evaluators.compression.observation import CalibrationStats, damage, pixels_of, some_rows
from evaluators.compression.readers import Reader, damage_by_size
from evaluators.compression.refitting import refitted
from evaluators.training.model import Model, layer_of
from search_spaces.surgery import cuts, factors, layers
from search_spaces.surgery.cuts import Cut
from search_spaces.surgery.dependencies import DependencyGraph, is_reader
from search_spaces.surgery.factors import DECOMPOSITIONS, Factoring
from search_spaces.surgery.layers import BRANCH, GATE, PLAIN, Removal


class Pruner:
    """A knob's key is a bundle's number, a `Removal`, or the name of a layer to factor."""

    def __init__(self, model: Model, images: Tensor, criterion: str = names.NOVELTY) -> None:
        self.model, self.ties, self._criterion = model, DependencyGraph(model.network), criterion
        self._removals = layers.removals(model.network)
        involved = {name for one in self._removals for name in (one.name, one.kept)}
        also = [at for at, node in enumerate(model.network.nodes) if node.name in involved]
        self.seen = CalibrationStats(model, images, also)

    def knobs(self, methods: Collection[str], ranks: str = names.BUDGET) -> dict[Hashable, Knob]:
        found: dict[Hashable, Knob] = {}
        if names.CHANNELS in methods:
            found |= {number: knob for number, (knob, _) in self._bundles.items()}
        if names.LAYERS in methods:
            for one in self._removals:
                found[one] = Knob(self._heirs(one), [Move(None, self._damage(one))])
        if chosen := [method for method in DECOMPOSITIONS if method in methods]:
            for position in self.seen.kernels:
                if moves := sorted(self._ranks(position, chosen, ranks), key=lambda m: m.damage):
                    name = self.seen.nodes[position].name
                    found[name] = Knob([name], moves)
        return found

    def apply(self, cut: Cut) -> Model:
        sizes, removed, factorings = cut
        model, images = self.model, self.seen.images
        copies = {unit: 0 for at, size in sizes.items() for unit in self._bundles[at][1][size:]}

        def target_of(name: str) -> Tensor | None:
            if (position := self.seen.positions.get(name)) is None:
                return None
            whole: Tensor = self.seen.layer(position)(self.seen.input(position))
            return whole[:, self.ties.origins(position, copies)] if copies else whole

        if sizes or removed:
            model = with_copies(self._with_mean_gates(removed), self.ties, copies)
            model = refitted(_without(model, removed), images, target_of)
        if factorings:
            seen = self.seen if model is self.model else CalibrationStats(model, images)
            model = refitted(decomposed(seen, factorings), images, target_of)
        return model

    @cached_property
    def _bundles(self) -> dict[int, tuple[Knob, list[int]]]:
        """Each with its units, the most important first."""
        network, found = self.model.network, {}
        reading = [at for at in self.seen.kernels if is_reader(network, network.nodes[at])]
        views: dict[int, Reader] = {}
        for number, bundle in enumerate(self.ties.bundles):
            held = set(bundle.positions)
            views = {
                at: views.get(at) or Reader(self.seen, self.ties, at)
                for at in reading
                if network.nodes[at].inputs[0] in held
            }
            if (sizes := cuts.smaller_sizes(bundle)) and views:
                readers = [*views.values()]
                scores = CRITERIA[self._criterion](Subject(self.seen, self.ties, bundle, readers))
                order = scores.argsort(descending=True, stable=True)
                damages = damage_by_size(readers, bundle, order).tolist()
                places = [network.nodes[at].name for at in bundle.positions]
                knob = Knob(places, [Move(size, damages[size]) for size in sizes])
                found[number] = knob, [bundle.units[at] for at in order.tolist()]
        return found

    def _heirs(self, removal: Removal) -> list[str]:
        """The layers that bear its damage: an heir that is removed in turn passes it on."""
        nexts = {one.layer: one.heir for one in self._removals if one.layer}
        heirs = [removal.heir or self.seen.nodes[0].name]
        while heir := nexts.get(heirs[-1]):
            heirs.append(heir)
        return heirs

    def _sides(self, removal: Removal) -> tuple[Tensor, Tensor]:
        """The value that stays, and the one that it is to replace."""
        values, positions = self.seen.values, self.seen.positions
        return values[positions[removal.kept]], values[positions[removal.name]]

    def _mean_gate(self, removal: Removal) -> Tensor:
        kept, lost = map(some_rows, self._sides(removal))
        return (kept * lost).sum(0) / (kept.square().sum(0) + 1e-12)

    def _damage(self, removal: Removal) -> float:
        kept, lost = map(pixels_of, self._sides(removal))
        if removal.kind == BRANCH:
            change = lost - kept
        elif removal.kind == GATE:
            change = lost - kept * self._mean_gate(removal)
        else:
            x, y = (rows - rows.mean(0) for rows in map(some_rows, self._sides(removal)))
            gram = (x.T @ x).double()
            gram += torch.eye(len(gram)) * (gram.trace() / len(x) + 1e-12)
            change = lost - kept @ torch.linalg.solve(gram, (x.T @ y).double()).float()
        gradient = pixels_of(self.seen.gradients[self.seen.positions[removal.name]])
        return float(damage(change.sub_(change.mean((0, 1))).mul_(gradient).sum((1, 2))))

    def _with_mean_gates(self, removed: Collection[Removal]) -> Model:
        weights = dict(self.model.weights)
        for removal in removed:
            if removal.kind == GATE:
                gate = self._mean_gate(removal)
                for role in ("weight", "bias") if removal.heir == removal.kept else ("weight",):
                    value = weights[f"{removal.heir}.{role}"]
                    weights[f"{removal.heir}.{role}"] = value * gate.view(
                        -1, *[1] * (value.ndim - 2)
                    )
        return self.model._replace(weights=weights)

    def _ranks(self, position: int, methods: list[str], rule: str) -> Iterator[Move]:
        weight, decomposer = self.seen.weight(position), None
        for method in methods:
            if not (choices := cuts.factorings(self.model.network, position, method)):
                continue
            matrices = unfoldings(weight, method) if rule != names.BUDGET else []
            spectra = [torch.linalg.svdvals(matrix) for matrix in matrices]
            if rule == names.ENERGY:
                yield from (Move(one, max(map(lost_energy, spectra, one.ranks))) for one in choices)
            elif rule == names.VBMF:
                signal = [*map(vbmf_rank, spectra, (matrix.shape for matrix in matrices))]
                for one in choices:
                    yield Move(one, max(a / b for a, b in zip(signal, one.ranks, strict=True)))
            else:
                decomposer = decomposer or Decomposer(self.seen, position)
                errors = torch.stack([*map(decomposer.error, choices)])
                yield from map(Move, choices, damage(self.seen.effects(position, errors)).tolist())


def cut_of(moves: Moves) -> Cut:
    return Cut(
        {key: move.setting for key, move in moves.items() if isinstance(key, int)},
        [key for key in moves if isinstance(key, Removal)],
        {key: move.setting for key, move in moves.items() if isinstance(key, str)},
    )


def _without(model: Model, removed: Collection[Removal]) -> Model:
    """A layer that now reads other features starts from zero, and is left to least squares."""
    network = layers.without(model.network, removed)
    nodes = {node.name: node for node in network.nodes}
    weights = {key: value for key, value in model.weights.items() if layer_of(key) in nodes}
    for heir in {one.heir for one in removed if one.heir and one.kind == PLAIN} & nodes.keys():
        outputs, _, *kernel = weights[f"{heir}.weight"].shape
        inputs = network.source_shape(nodes[heir])[0]
        weights[f"{heir}.weight"] = torch.zeros(outputs, inputs, *kernel)
    return Model(network, weights)


def decomposed(seen: CalibrationStats, factorings: Mapping[str, Factoring]) -> Model:
    network, weights = factors.factored(seen.model.network, factorings), dict(seen.model.weights)
    for end, node in enumerate(network.nodes, start=1):
        if node.name in factorings:
            position = seen.positions[node.name]
            inputs = seen.weight(position).shape[1]
            factoring = factors.fitted(factorings[node.name], seen.nodes[position].op, inputs)
            parts = Decomposer(seen, position).factors(factoring)
            for link, part in zip(network.nodes[end - len(parts) : end], parts, strict=True):
                weights[f"{link.name}.weight"] = part
    return Model(network, weights)
