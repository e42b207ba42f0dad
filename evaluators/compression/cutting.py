"""All the ways to cut one model: the sensitivity of each, and the model that a cut leaves."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from evaluators.compression import names
from evaluators.compression.allocation import Knob, Move, Moves
from evaluators.compression.channels import with_copies
from evaluators.compression.criteria import CRITERIA, GroupContext
from evaluators.compression.decomposition import (
    Decomposer,
    lost_energy,
    unfoldings,
    vbmf_rank,
)
from evaluators.compression.observation import CalibrationStats, pixels_of, sensitivity, some_rows
from evaluators.compression.readers import Reader, sensitivity_by_size
from evaluators.compression.refitting import refitted
from evaluators.model import Model, layer_of
from search_spaces.surgery import cuts, factors, layers
from search_spaces.surgery.cuts import Cut
from search_spaces.surgery.dependencies import DependencyGraph, is_reader
from search_spaces.surgery.factors import DECOMPOSITIONS, Factoring
from search_spaces.surgery.layers import BRANCH, GATE, PLAIN, Removal


class _RankedGroup(NamedTuple):
    knob: Knob
    ranked_units: list[int]  # The most important comes first.


class Pruner:
    """Finds the cuts of a model from some training images, and carries them out.

    A knob's key is a channel group's number, a `Removal`, or the name of a layer to factor.
    """

    def __init__(self, model: Model, images: Tensor, criterion: str = names.NOVELTY) -> None:
        self.model = model
        self.ties = DependencyGraph(model.network)
        self._criterion = criterion
        self._removals = layers.removals(model.network)
        involved = {name for removal in self._removals for name in (removal.name, removal.kept)}
        also = [at for at, node in enumerate(model.network.nodes) if node.name in involved]
        self.seen = CalibrationStats(model, images, also)

    def knobs(self, methods: Collection[str], ranks: str = names.BUDGET) -> dict[Hashable, Knob]:
        """Returns everything that these methods can cut. `ranks` names the rule for ranks."""
        knobs: dict[Hashable, Knob] = {}
        if names.CHANNELS in methods:
            knobs |= {number: group.knob for number, group in self._groups.items()}
        if names.LAYERS in methods:
            for removal in self._removals:
                move = Move(None, self._removal_sensitivity(removal))
                knobs[removal] = Knob(self._consumers(removal), [move])
        if chosen := [method for method in DECOMPOSITIONS if method in methods]:
            for position in self.seen.kernels:
                moves = list(self._ranks(position, chosen, ranks))
                if moves:
                    name = self.seen.nodes[position].name
                    knobs[name] = Knob([name], sorted(moves, key=lambda move: move.sensitivity))
        return knobs

    def apply(self, cut: Cut) -> Model:
        """Returns the cut model, with its weights refitted to the original's activations."""
        sizes, removed, factorings = cut
        model = self.model
        images = self.seen.images
        copies = {
            unit: 0 for at, size in sizes.items() for unit in self._groups[at].ranked_units[size:]
        }

        def target_of(name: str) -> Tensor | None:
            if (position := self.seen.positions.get(name)) is None:
                return None
            whole: Tensor = self.seen.layer(position)(self.seen.input(position))
            return whole[:, self.ties.origins(position, copies)] if copies else whole

        if sizes or removed:
            model = with_copies(self._with_mean_gates(removed), self.ties, copies)
            model = refitted(_without(model, removed), images, target_of)
        if factorings:
            stats = self.seen if model is self.model else CalibrationStats(model, images)
            model = refitted(decomposed(stats, factorings), images, target_of)
        return model

    @cached_property
    def _groups(self) -> dict[int, _RankedGroup]:
        """The channel groups that can be narrowed, by their numbers."""
        network = self.model.network
        reading = [at for at in self.seen.kernels if is_reader(network, network.nodes[at])]
        groups = {}
        readers_at: dict[int, Reader] = {}
        for number, group in enumerate(self.ties.bundles):
            held = set(group.positions)
            # A reader holds large tensors, so it is kept only while successive groups share it.
            readers_at = {
                at: readers_at.get(at) or Reader(self.seen, self.ties, at)
                for at in reading
                if network.nodes[at].inputs[0] in held
            }
            readers = list(readers_at.values())
            sizes = cuts.smaller_sizes(group)
            if sizes and readers:
                context = GroupContext(self.seen, self.ties, group, readers)
                order = CRITERIA[self._criterion](context).argsort(descending=True, stable=True)
                sensitivities = sensitivity_by_size(readers, group, order).tolist()
                holders = [network.nodes[at].name for at in group.positions]
                knob = Knob(holders, [Move(size, sensitivities[size]) for size in sizes])
                groups[number] = _RankedGroup(knob, [group.units[at] for at in order.tolist()])
        return groups

    def _consumers(self, removal: Removal) -> list[str]:
        """Returns the layer that makes up for a removal, and those that do if it goes as well."""
        successors = {other.layer: other.heir for other in self._removals if other.layer}
        consumers = [removal.heir or self.seen.nodes[0].name]
        while successor := successors.get(consumers[-1]):
            consumers.append(successor)
        return consumers

    def _sides(self, removal: Removal) -> tuple[Tensor, Tensor]:
        """Returns the value that stays, and the one that it is to replace."""
        values, positions = self.seen.values, self.seen.positions
        return values[positions[removal.kept]], values[positions[removal.name]]

    def _mean_gate(self, removal: Removal) -> Tensor:
        """Returns the constant for each channel that best stands in for a gate."""
        kept, lost = map(some_rows, self._sides(removal))
        return (kept * lost).sum(0) / (kept.square().sum(0) + 1e-12)

    def _removal_sensitivity(self, removal: Removal) -> float:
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
        return float(sensitivity(change.sub_(change.mean((0, 1))).mul_(gradient).sum((1, 2))))

    def _with_mean_gates(self, removed: Collection[Removal]) -> Model:
        weights = dict(self.model.weights)
        for removal in removed:
            if removal.kind == GATE:
                gate = self._mean_gate(removal)
                for role in ("weight", "bias") if removal.heir == removal.kept else ("weight",):
                    value = weights[f"{removal.heir}.{role}"]
                    scales = gate.view(-1, *[1] * (value.ndim - 2))
                    weights[f"{removal.heir}.{role}"] = value * scales
        return self.model._replace(weights=weights)

    def _ranks(self, position: int, methods: list[str], rule: str) -> Iterator[Move]:
        """Yields a move for each factoring of a layer, with a sensitivity that `rule` defines."""
        weight = self.seen.weight(position)
        decomposer = None
        for method in methods:
            choices = cuts.factorings(self.model.network, position, method)
            if not choices:
                continue
            matrices = unfoldings(weight, method) if rule != names.BUDGET else []
            spectra = [torch.linalg.svdvals(matrix) for matrix in matrices]
            if rule == names.ENERGY:
                for choice in choices:
                    yield Move(choice, max(map(lost_energy, spectra, choice.ranks)))
            elif rule == names.VBMF:
                signal = [*map(vbmf_rank, spectra, (matrix.shape for matrix in matrices))]
                for choice in choices:
                    pairs = zip(signal, choice.ranks, strict=True)
                    yield Move(choice, max(needed / kept for needed, kept in pairs))
            else:
                decomposer = decomposer or Decomposer(self.seen, position)
                errors = torch.stack([*map(decomposer.error, choices)])
                yield from map(
                    Move, choices, sensitivity(self.seen.effects(position, errors)).tolist()
                )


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
    consumers = {removal.heir for removal in removed if removal.heir and removal.kind == PLAIN}
    for consumer in consumers & nodes.keys():
        outputs, _, *kernel = weights[f"{consumer}.weight"].shape
        inputs = network.source_shape(nodes[consumer])[0]
        weights[f"{consumer}.weight"] = torch.zeros(outputs, inputs, *kernel)
    return Model(network, weights)


def decomposed(stats: CalibrationStats, factorings: Mapping[str, Factoring]) -> Model:
    """Returns the model with each named layer replaced by a chain of low-rank factors."""
    network = factors.factored(stats.model.network, factorings)
    weights = dict(stats.model.weights)
    for end, node in enumerate(network.nodes, start=1):
        if node.name in factorings:
            position = stats.positions[node.name]
            inputs = stats.weight(position).shape[1]
            factoring = factors.fitted(factorings[node.name], stats.nodes[position].op, inputs)
            parts = Decomposer(stats, position).factors(factoring)
            for link, part in zip(network.nodes[end - len(parts) : end], parts, strict=True):
                weights[f"{link.name}.weight"] = part
    return Model(network, weights)
