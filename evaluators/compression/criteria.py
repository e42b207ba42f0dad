"""Which of a bundle's units matter most. Each criterion scores them, and higher ones stay."""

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
_LASSO_PENALTIES, _LASSO_STEPS = 24, 150


class Subject(NamedTuple):
    seen: CalibrationStats
    ties: DependencyGraph
    bundle: ChannelGroup
    readers: list[Reader]

    def summed(self, by_channel: Callable[[Reader], Tensor]) -> Tensor:
        """Over each unit's channels in every reader. They lie along the last axis."""
        total = torch.zeros(())
        for reader in self.readers:
            (channels, owners), values = reader.places(self.bundle), by_channel(reader)
            zeros = torch.zeros(*values.shape[:-1], len(self.bundle.units))
            total = total + zeros.index_add_(-1, owners, values[..., channels])
        return total

    def made_by(self, is_maker: Callable[[int], bool], power: int) -> Tensor:
        """The sum of each unit's weights in those layers, relative to the layer's mean."""
        total = dict.fromkeys(self.bundle.units, 0.0)
        for position in filter(is_maker, self.bundle.positions):
            weight = self.seen.weight(position)
            sizes = weight.abs().pow(power).view(len(weight), -1).sum(1)
            shares = (sizes / (sizes.mean() + _TINY)).tolist()
            for unit, share in zip(self.ties.units[position], shares, strict=True):
                if unit in total:
                    total[unit] += share
        return torch.tensor([*total.values()])

    def has_filters(self, position: int) -> bool:
        return is_reader(self.ties.network, self.seen.nodes[position])


def magnitude(subject: Subject) -> Tensor:
    """Li et al., 2017: the L1 norm of the filters that make it."""
    return subject.made_by(subject.has_filters, power=1)


def group_lasso(subject: Subject) -> Tensor:
    """Wen et al., 2016: the norm of all weights that make it or read it."""

    def read(reader: Reader) -> Tensor:
        squares = reader.columns.square().sum(1)
        return squares / (squares.mean() + _TINY)

    return subject.made_by(subject.has_filters, power=2) + subject.summed(read)


def norm_scale(subject: Subject) -> Tensor:
    """Liu et al., 2017: its batch norms' factors. Magnitude settles a bundle that has none."""
    nodes = subject.seen.nodes
    scales = subject.made_by(lambda at: isinstance(nodes[at].op, ops.BatchNorm), power=1)
    return scales if scales.any() else magnitude(subject)


def _first_order(subject: Subject) -> Tensor:
    return subject.summed(lambda reader: pixels_of(reader.x * reader.gradient).sum(1))


def taylor(subject: Subject) -> Tensor:
    """Molchanov et al., 2017: the size of activation times gradient."""
    return _first_order(subject).abs().mean(0)


def fisher(subject: Subject) -> Tensor:
    """Theis et al., 2018: its square."""
    return _first_order(subject).square().mean(0)


def brain_damage(subject: Subject) -> Tensor:
    """LeCun et al., 1990: the weights that read it, squared, times their diagonal curvature."""

    def saliency(reader: Reader) -> Tensor:
        outputs = subject.seen.gradients[reader.position]
        felt = some_rows(outputs).square().mean(0) * outputs[0, 0].numel()
        squares = reader.columns.square().view(
            reader.groups, len(reader.units) // reader.groups, len(felt) // reader.groups, -1
        )
        weighted = (squares.sum(3) * felt.view(reader.groups, 1, -1)).sum(2).flatten()
        return weighted * some_rows(reader.x).square().mean(0)

    return subject.summed(saliency)


def _contributions(subject: Subject) -> Tensor:
    """The Gram matrix of what the units add to their readers' outputs."""
    count = len(subject.bundle.units)
    total = torch.zeros(count, count)
    for reader in subject.readers:
        channels, owners = reader.places(subject.bundle)
        columns = reader.columns[channels]
        gram = reader.covariance[channels][:, channels] * (columns @ columns.T)
        members = torch.nn.functional.one_hot(owners, count).float()
        total += members.T @ gram @ members / (gram.trace() + _TINY)
    return total


def thinet(subject: Subject) -> Tensor:
    """Luo et al., 2017: greedily, the units whose summed contribution is least go first."""
    gram = _contributions(subject)
    growth, scores = gram.diag(), torch.zeros(len(gram))
    for turn in range(len(gram)):
        unit = growth.argmin()
        scores[unit] = turn
        growth += 2 * gram[unit]
        growth[unit] = torch.inf
    return scores


def lasso(subject: Subject) -> Tensor:
    """He et al., 2017: its coefficient in rebuilding the readers' outputs, over a LASSO path."""
    gram = _contributions(subject)
    sizes = gram.diag().sqrt() + _TINY**0.5
    pull = gram.sum(1) / sizes
    gram = gram / sizes / sizes[:, None]
    penalties = pull.max() * torch.logspace(-2.5, 0, _LASSO_PENALTIES)[:, None]
    rate = 1 / (torch.linalg.eigvalsh(gram)[-1] + _TINY)
    now = before = torch.zeros(_LASSO_PENALTIES, len(gram))
    for step in range(_LASSO_STEPS):  # FISTA, for all penalties at once
        ahead = now + step / (step + 3) * (now - before)
        before, now = now, (ahead + rate * (pull - ahead @ gram - penalties)).relu()
    return torch.add((now > 0).sum(0), sizes / (2 * sizes.max()))


def novelty(subject: Subject) -> Tensor:
    """Greedily, the unit that those kept so far predict worst, weighted by how much it is felt."""
    count, views = len(subject.bundle.units), []
    for reader in subject.readers:
        channels, owners = reader.places(subject.bundle)
        gram = reader.covariance[channels][:, channels].double()
        views.append(
            (gram, gram.diag(), torch.zeros_like(gram), reader.sensitivity[channels], owners)
        )
    scores = torch.zeros(count)
    for turn in range(count):
        worth = torch.zeros(count, dtype=torch.float64).masked_fill_(scores > 0, -torch.inf)
        for _, unexplained, _, felt, owners in views:
            worth.index_add_(0, owners, unexplained * felt)
        unit = worth.argmax()
        scores[unit] = count - turn
        for gram, unexplained, root, _, owners in views:  # a step of pivoted Cholesky
            done = turn * len(gram) // count
            for at, channel in enumerate((owners == unit).nonzero()[:, 0].tolist(), start=done):
                rest = gram[channel] - root[:at, channel] @ root[:at]
                root[at] = rest / rest[channel].sqrt()
                unexplained -= root[at].square()
    return scores


CRITERIA: dict[str, Callable[[Subject], Tensor]] = {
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
