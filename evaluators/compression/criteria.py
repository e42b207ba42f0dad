"""Pruning criteria. Each scores the units of a channel group, and the highest scores stay."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from evaluators.compression import names
from evaluators.compression.observation import CalibrationStats, pixels_of, some_rows
from evaluators.compression.readers import Reader
from search_spaces.graph import ops
from search_spaces.surgery.dependencies import ChannelGroup, DependencyGraph, is_reader

_TINY = 1e-30
# These were chosen by hand. They trade the precision of the LASSO path against time.
_LASSO_PENALTIES = 24
_LASSO_STEPS = 150


class GroupContext(NamedTuple):
    """A channel group, with everything that a criterion may need to score it."""

    stats: CalibrationStats
    graph: DependencyGraph
    group: ChannelGroup
    readers: list[Reader]

    def summed(self, by_channel: Callable[[Reader], Tensor]) -> Tensor:
        """Sums values over each unit's channels in every reader. Channels are the last axis."""
        total = torch.zeros(())
        for reader in self.readers:
            channels, owners = reader.places(self.group)
            values = by_channel(reader)
            zeros = torch.zeros(*values.shape[:-1], len(self.group.units))
            total = total + zeros.index_add_(-1, owners, values[..., channels])
        return total

    def producer_norms(self, is_producer: Callable[[int], bool], power: int) -> Tensor:
        """Sums each unit's weights in the layers that produce it, relative to the layer's mean."""
        total = dict.fromkeys(self.group.units, 0.0)
        for position in filter(is_producer, self.group.positions):
            weight = self.stats.weight(position)
            sizes = weight.abs().pow(power).view(len(weight), -1).sum(1)
            shares = (sizes / (sizes.mean() + _TINY)).tolist()
            for unit, share in zip(self.graph.units[position], shares, strict=True):
                if unit in total:
                    total[unit] += share
        return torch.tensor([*total.values()])

    def has_filters(self, position: int) -> bool:
        return is_reader(self.graph.network, self.stats.nodes[position])


def magnitude(context: GroupContext) -> Tensor:
    """Scores a unit by the L1 norm of the filters that produce it (Li et al., 2017)."""
    return context.producer_norms(context.has_filters, power=1)


def group_lasso(context: GroupContext) -> Tensor:
    """Scores a unit by the norm of all weights that produce or read it (Wen et al., 2016)."""

    def read(reader: Reader) -> Tensor:
        squares = reader.columns.square().sum(1)
        return squares / (squares.mean() + _TINY)

    return context.producer_norms(context.has_filters, power=2) + context.summed(read)


def norm_scale(context: GroupContext) -> Tensor:
    """Scores a unit by its batch norms' scales (Liu et al., 2017), or else by magnitude."""
    nodes = context.stats.nodes
    scales = context.producer_norms(lambda at: isinstance(nodes[at].op, ops.BatchNorm), power=1)
    return scales if scales.any() else magnitude(context)


def _first_order(context: GroupContext) -> Tensor:
    return context.summed(lambda reader: pixels_of(reader.x * reader.gradient).sum(1))


def taylor(context: GroupContext) -> Tensor:
    """Scores a unit by the size of activation times gradient (Molchanov et al., 2017)."""
    return _first_order(context).abs().mean(0)


def fisher(context: GroupContext) -> Tensor:
    """Scores a unit by the square of activation times gradient (Theis et al., 2018)."""
    return _first_order(context).square().mean(0)


def brain_damage(context: GroupContext) -> Tensor:
    """Scores a unit by its squared outgoing weights times their curvature (LeCun et al., 1990)."""

    def saliency(reader: Reader) -> Tensor:
        outputs = context.stats.gradients[reader.position]
        energy = some_rows(outputs).square().mean(0) * outputs[0, 0].numel()
        squares = reader.columns.square().view(
            reader.groups, len(reader.units) // reader.groups, len(energy) // reader.groups, -1
        )
        weighted = (squares.sum(3) * energy.view(reader.groups, 1, -1)).sum(2).flatten()
        return weighted * some_rows(reader.x).square().mean(0)

    return context.summed(saliency)


def _contributions(context: GroupContext) -> Tensor:
    """Returns the Gram matrix of what the units add to their readers' outputs."""
    count = len(context.group.units)
    total = torch.zeros(count, count)
    for reader in context.readers:
        channels, owners = reader.places(context.group)
        columns = reader.columns[channels]
        gram = reader.covariance[channels][:, channels] * (columns @ columns.T)
        members = torch.nn.functional.one_hot(owners, count).float()
        total += members.T @ gram @ members / (gram.trace() + _TINY)
    return total


def thinet(context: GroupContext) -> Tensor:
    """Greedily drops the units whose summed contribution is least (Luo et al., 2017)."""
    gram = _contributions(context)
    growth = gram.diag()
    scores = torch.zeros(len(gram))
    for turn in range(len(gram)):
        unit = growth.argmin()
        scores[unit] = turn
        growth += 2 * gram[unit]
        growth[unit] = torch.inf
    return scores


def lasso(context: GroupContext) -> Tensor:
    """Scores a unit by how long a LASSO path keeps it in the readers' outputs (He et al., 2017)."""
    gram = _contributions(context)
    sizes = gram.diag().sqrt() + _TINY**0.5
    correlations = gram.sum(1) / sizes
    gram = gram / sizes / sizes[:, None]
    penalties = correlations.max() * torch.logspace(-2.5, 0, _LASSO_PENALTIES)[:, None]
    rate = 1 / (torch.linalg.eigvalsh(gram)[-1] + _TINY)
    current = previous = torch.zeros(_LASSO_PENALTIES, len(gram))
    for step in range(_LASSO_STEPS):  # This is FISTA, for all penalties at once.
        ahead = current + step / (step + 3) * (current - previous)
        previous = current
        current = (ahead + rate * (correlations - ahead @ gram - penalties)).relu()
    return torch.add((current > 0).sum(0), sizes / (2 * sizes.max()))


class _Pivoting(NamedTuple):
    """One reader's part in a pivoted Cholesky factorisation of its inputs' covariance."""

    covariance: Tensor
    unexplained: Tensor  # This is each channel's variance that the kept units do not predict.
    root: Tensor
    gradient_energy: Tensor
    owners: Tensor


def novelty(context: GroupContext) -> Tensor:
    """Greedily keeps the unit that those kept so far predict worst, weighted by its gradients."""
    count = len(context.group.units)
    pivotings = []
    for reader in context.readers:
        channels, owners = reader.places(context.group)
        gram = reader.covariance[channels][:, channels].double()
        energy = reader.gradient_energy[channels]
        pivotings.append(_Pivoting(gram, gram.diag(), torch.zeros_like(gram), energy, owners))
    scores = torch.zeros(count)
    for turn in range(count):
        worth = torch.zeros(count, dtype=torch.float64).masked_fill_(scores > 0, -torch.inf)
        for pivoting in pivotings:
            worth.index_add_(0, pivoting.owners, pivoting.unexplained * pivoting.gradient_energy)
        unit = worth.argmax()
        scores[unit] = count - turn
        for gram, unexplained, root, _, owners in pivotings:
            done = turn * len(gram) // count
            for row, channel in enumerate((owners == unit).nonzero()[:, 0].tolist(), start=done):
                rest = gram[channel] - root[:row, channel] @ root[:row]
                root[row] = rest / rest[channel].sqrt()
                unexplained -= root[row].square()
    return scores


CRITERIA: dict[str, Callable[[GroupContext], Tensor]] = {
    names.NOVELTY: novelty,
    names.MAGNITUDE: magnitude,
    names.GROUP_LASSO: group_lasso,
    names.BN_SCALE: norm_scale,
    names.TAYLOR: taylor,
    names.FISHER: fisher,
    names.OBD: brain_damage,
    names.THINET: thinet,
    names.LASSO: lasso,
}
