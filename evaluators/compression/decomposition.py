"""Low-rank factors of a layer's weights, and the ranks that their spectra suggest."""

from functools import cache
from math import log, sqrt

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from tensorly.decomposition import parafac
from torch import Tensor

from evaluators.compression.observation import CalibrationStats, some_rows
from search_spaces.surgery.factors import CP, SPATIAL, SVD, TUCKER, Factoring

_DAMPING = 0.03  # of the mean eigenvalue; factors from sharper whitening train badly
_CP_STEPS, _CP_RIDGE = 25, 1e-3
_TINY = 1e-30
_VBMF_TAU = 2.5129


class Decomposer:
    """Errors are weighed by how the layer's inputs vary and how its outputs are felt."""

    def __init__(self, seen: CalibrationStats, position: int) -> None:
        weight, felt = seen.weight(position), some_rows(seen.gradients[position])
        self._is_flat = weight.ndim == 2
        self._kernel = weight[..., None, None] if self._is_flat else weight
        left, self._unleft = _roots(felt.T @ felt)
        right, self._unright = _roots(seen.input_covariance(position))
        self._weighed = torch.einsum("po,oihw,ij->pjhw", left, self._kernel, right).contiguous()
        self._axes = cache(lambda method: [*map(_axes, unfoldings(self._weighed, method))])

    def factors(self, factoring: Factoring) -> list[Tensor]:
        """The weights of the layers of `factors.chain`, in its order."""
        first, *middle, last = self._split(factoring)
        first = torch.einsum("rjhw,ji->rihw", first, self._unright)
        last = torch.einsum("op,prhw->orhw", self._unleft, last)
        found = [one.contiguous() for one in (first, *middle, last)]
        return [one.flatten(1) for one in found] if self._is_flat else found

    def error(self, factoring: Factoring) -> Tensor:
        """What the factors lack of the weights."""
        first, *middle, last = self.factors(factoring)
        if self._is_flat:
            return self._kernel.flatten(1) - last @ first
        if factoring.method == CP:
            first = first * middle[0]
        elif factoring.method == TUCKER:
            first = torch.einsum("rshw,si->rihw", middle[0], first.flatten(1))
        return self._kernel - torch.einsum("orhw,rihw->oihw", last, first)

    def _split(self, factoring: Factoring) -> list[Tensor]:
        (method, ranks), kernel = factoring, self._weighed
        outputs, inputs, height, width = kernel.shape
        rank = ranks[0]
        if method in (SVD, SPATIAL):
            u = self._axes(method)[0][:, :rank]
            v = u.T @ unfoldings(kernel, method)[0]
            balance = (v.norm(dim=1) + _TINY).sqrt()
            u, v = u * balance, v / balance[:, None]
            if method == SVD:
                return [v.view(rank, inputs, height, width), u[..., None, None]]
            across = u.reshape(outputs, width, rank).transpose(1, 2)
            return [v.reshape(rank, inputs, height, 1), across[:, :, None]]
        if method == TUCKER:  # the higher-order SVD, whose axes serve every rank
            last, first = (u[:, :size] for u, size in zip(self._axes(method), ranks, strict=True))
            middle = torch.einsum("or,oihw,is->rshw", last, kernel, first)
        else:
            scale = float(kernel.norm()) + _TINY
            cube = (kernel / scale).flatten(2).double().numpy()
            found = parafac(
                cube, rank, _CP_STEPS, "random", l2_reg=_CP_RIDGE, random_state=0, tol=0
            )
            last, first, taps = (torch.from_numpy(one).float() for one in found.factors)
            middle = scale * taps.T.reshape(rank, 1, height, width)
        return [first.T[..., None, None], middle, last[..., None, None]]


def _axes(matrix: Tensor) -> Tensor:
    """Its left singular vectors, several times sooner than from an SVD."""
    matrix = matrix.double()
    vectors: Tensor = torch.linalg.eigh(matrix @ matrix.T).eigenvectors
    return vectors.flip(1).float()


def _roots(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Its damped square root, and that root's inverse."""
    values, vectors = torch.linalg.eigh(gram.double())
    roots = (values.relu() / (values.mean() + _TINY) + _DAMPING).sqrt()
    return ((vectors * roots) @ vectors.T).float(), ((vectors / roots) @ vectors.T).float()


def unfoldings(kernel: Tensor, method: str) -> list[Tensor]:
    """A matrix for each of the method's ranks. CP has none, and borrows the spatial one."""
    if method == SVD:
        return [kernel.flatten(1)]
    if method == TUCKER:
        return [kernel.flatten(1), kernel.transpose(0, 1).flatten(1)]
    return [kernel.permute(0, 3, 1, 2).flatten(2).flatten(0, 1)]


def lost_energy(values: Tensor, rank: int) -> float:
    """The share of the squared singular values that lies past the rank."""
    return float(values[rank:].square().sum() / (values.square().sum() + _TINY))


def vbmf_rank(values: Tensor, shape: tuple[int, ...]) -> int:
    """How many singular values stand out of the noise, by empirical variational Bayes.

    Nakajima et al., 2015: the noise is that which minimises the free energy.
    """
    short, long = sorted(shape)
    ratio, squares = short / long, values.double().numpy() ** 2 / long + _TINY
    least_tau = _VBMF_TAU * sqrt(ratio)
    threshold = (1 + least_tau) * (1 + ratio / least_tau)

    def free_energy(log_noise: float) -> float:
        x = squares / np.exp(log_noise)
        excess = x[x > threshold] - 1 - ratio
        tau = (excess + np.sqrt(excess**2 - 4 * ratio)) / 2
        signal = np.log1p(tau) + ratio * np.log1p(tau / ratio) - tau
        return float((x - np.log(x)).sum() + signal.sum())

    bounds = (log(squares[-1] / threshold), log(squares.mean()))
    noise = np.exp(minimize_scalar(free_energy, bounds=bounds, method="bounded").x)
    return int((squares / noise > threshold).sum())
