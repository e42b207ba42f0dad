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

# These were chosen by hand. The damping is a share of the mean eigenvalue, and factors from sharper
# whitening train badly.
_DAMPING = 0.03
_CP_STEPS = 25
_CP_RIDGE = 1e-3

_VBMF_TAU = 2.5129  # This comes from Nakajima et al., 2015.
_TINY = 1e-30


class Decomposer:
    """Factors one layer. Errors are weighted by its inputs' covariance and its gradients."""

    def __init__(self, stats: CalibrationStats, position: int) -> None:
        weight = stats.weight(position)
        gradients = some_rows(stats.gradients[position])
        self._is_flat = weight.ndim == 2
        self._kernel = weight[..., None, None] if self._is_flat else weight
        left, self._left_inverse = _roots(gradients.T @ gradients)
        right, self._right_inverse = _roots(stats.input_covariance(position))
        self._weighted = torch.einsum("po,oihw,ij->pjhw", left, self._kernel, right).contiguous()
        self._axes = cache(lambda method: [*map(_axes, unfoldings(self._weighted, method))])

    def factors(self, factoring: Factoring) -> list[Tensor]:
        """Returns the weights of the layers of `factors.chain`, in its order."""
        first, *middle, last = self._split(factoring)
        first = torch.einsum("rjhw,ji->rihw", first, self._right_inverse)
        last = torch.einsum("op,prhw->orhw", self._left_inverse, last)
        parts = [part.contiguous() for part in (first, *middle, last)]
        return [part.flatten(1) for part in parts] if self._is_flat else parts

    def error(self, factoring: Factoring) -> Tensor:
        """Returns the weights minus the product of their factors."""
        first, *middle, last = self.factors(factoring)
        if self._is_flat:
            return self._kernel.flatten(1) - last @ first
        if factoring.method == CP:
            first = first * middle[0]
        elif factoring.method == TUCKER:
            first = torch.einsum("rshw,si->rihw", middle[0], first.flatten(1))
        return self._kernel - torch.einsum("orhw,rihw->oihw", last, first)

    def _split(self, factoring: Factoring) -> list[Tensor]:
        method, ranks = factoring
        kernel = self._weighted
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
        if method == TUCKER:  # This is the higher-order SVD, whose axes serve every rank.
            last, first = (u[:, :size] for u, size in zip(self._axes(method), ranks, strict=True))
            middle = torch.einsum("or,oihw,is->rshw", last, kernel, first)
        else:
            scale = float(kernel.norm()) + _TINY
            cube = (kernel / scale).flatten(2).double().numpy()
            fitted = parafac(
                cube, rank, _CP_STEPS, "random", l2_reg=_CP_RIDGE, random_state=0, tol=0
            )
            last, first, taps = (torch.from_numpy(part).float() for part in fitted.factors)
            middle = scale * taps.T.reshape(rank, 1, height, width)
        return [first.T[..., None, None], middle, last[..., None, None]]


def _axes(matrix: Tensor) -> Tensor:
    """Returns the left singular vectors, several times sooner than an SVD would."""
    matrix = matrix.double()
    vectors: Tensor = torch.linalg.eigh(matrix @ matrix.T).eigenvectors
    return vectors.flip(1).float()


def _roots(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the matrix's damped square root, and that root's inverse."""
    values, vectors = torch.linalg.eigh(gram.double())
    roots = (values.relu() / (values.mean() + _TINY) + _DAMPING).sqrt()
    return ((vectors * roots) @ vectors.T).float(), ((vectors / roots) @ vectors.T).float()


def unfoldings(kernel: Tensor, method: str) -> list[Tensor]:
    """Returns a matrix for each of the method's ranks. CP has none, and borrows the spatial one."""
    if method == SVD:
        return [kernel.flatten(1)]
    if method == TUCKER:
        return [kernel.flatten(1), kernel.transpose(0, 1).flatten(1)]
    return [kernel.permute(0, 3, 1, 2).flatten(2).flatten(0, 1)]


def lost_energy(values: Tensor, rank: int) -> float:
    """Returns the share of the squared singular values that lies past the rank."""
    return float(values[rank:].square().sum() / (values.square().sum() + _TINY))


def vbmf_rank(values: Tensor, shape: tuple[int, ...]) -> int:
    """Counts the singular values that stand out of the noise, by empirical variational Bayes.

    The noise level is the one that minimises the free energy (Nakajima et al., 2015).
    """
    short, long = sorted(shape)
    ratio = short / long
    squares = values.double().numpy() ** 2 / long + _TINY
    min_tau = _VBMF_TAU * sqrt(ratio)
    threshold = (1 + min_tau) * (1 + ratio / min_tau)

    def free_energy(log_noise: float) -> float:
        x = squares / np.exp(log_noise)
        excess = x[x > threshold] - 1 - ratio
        tau = (excess + np.sqrt(excess**2 - 4 * ratio)) / 2
        signal = np.log1p(tau) + ratio * np.log1p(tau / ratio) - tau
        return float((x - np.log(x)).sum() + signal.sum())

    bounds = (log(squares[-1] / threshold), log(squares.mean()))
    noise = np.exp(minimize_scalar(free_energy, bounds=bounds, method="bounded").x)
    return int((squares / noise > threshold).sum())
