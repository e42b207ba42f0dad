"""Deep Compression (Han et al., 2016), during one training: prune, then share, to a file size."""

from collections.abc import Collection
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.func import functional_call

from evaluators.compression import names
from evaluators.compression.observation import CalibrationStats, some_rows
from evaluators.compression.packing import MAX_VALUES, pack
from evaluators.training.model import Model, State
from search_spaces.backends.module import NetworkModule
from search_spaces.graph import ops

MAX_SPARSITY = 0.97
_PRUNED_BY, _SHARED_FROM = 0.5, 0.75  # of the training
_ROUNDS = 12
_REGROWN = 0.15  # of the living weights in the first round, and falling to none
_VALUES = 32  # in a layer that is also pruned
_LLOYD_STEPS, _LLOYD_SAMPLE = 10, 50_000
_BISECTIONS = 8
_SLACK = 0.998  # a bias that is zero now takes room once it has trained
_FISHER_BATCHES = 64


def importances(seen: CalibrationStats, criterion: str) -> State:
    """For each kernel: what the squares of its weights are multiplied by, to rank them."""
    found = {}
    for position in seen.kernels:
        weight, x, felt = seen.weight(position), seen.input(position), seen.gradients[position]
        if criterion == names.OBD:
            groups = x.shape[1] // weight.shape[1]
            outputs = some_rows(felt).square().mean(0).view(groups, -1, 1) * felt[0, 0].numel()
            curvature = outputs * some_rows(x).square().mean(0).view(groups, 1, -1)
            importance = curvature.view(*weight.shape[:2], *[1] * (weight.ndim - 2))
        else:
            power = 1 if criterion == names.TAYLOR else 2
            importance, free = torch.zeros_like(weight), weight.clone().requires_grad_()
            for images, gradient in zip(
                *(one.chunk(_FISHER_BATCHES) for one in (x, felt)), strict=True
            ):
                y = functional_call(seen.layer(position), {"weight": free}, images)
                importance += torch.autograd.grad(y, free, gradient)[0].abs().pow(power)
            importance = importance.pow(2 / power)
        found[f"{seen.nodes[position].name}.weight"] = importance
    return found


@dataclass
class Packer:
    """Called after each step. All that it knows can be read from the weights, so training resumes.

    Without `importance`, weights rank by their size within their layer.
    """

    methods: Collection[str]
    most_bytes: float
    gradual: bool = True
    importance: State | None = None
    _masks: State = field(default_factory=dict)
    _clusters: State = field(default_factory=dict)
    _round: int = -1
    _sparsity: float = 0.0

    def least_bytes(self, model: Model) -> float:
        """Of the file, with everything pruned and shared as far as it can be."""
        most = MAX_SPARSITY if self._prunes else 0
        module = NetworkModule(model.network)
        module.load_state_dict(model.weights, strict=False)  # it may be waiting for a classifier
        return self._size(module, most, _VALUES if self._prunes else 2) / _SLACK

    @property
    def _prunes(self) -> bool:
        return names.KERNELS in self.methods or names.WEIGHTS in self.methods

    @torch.no_grad()
    def __call__(self, module: NetworkModule, progress: float, rate: float) -> None:
        kernels = _kernels(module)
        now = min(_ROUNDS, int(_ROUNDS * progress / _PRUNED_BY)) if self.gradual else _ROUNDS
        if not self._masks:
            self._masks = {name: kernel != 0 for name, kernel in kernels.items()}
            self._sparsity = self._plan(module)[0] if progress < _SHARED_FROM else 0
        if now > self._round and self._sparsity and not self._clusters:
            self._round, rest = now, 1 - now / _ROUNDS
            self._prune(kernels, self._sparsity * (1 - rest**3), _REGROWN * rest)  # Zhu and Gupta
        for name, kernel in kernels.items():
            kernel.mul_(self._masks[name])
        if progress >= _SHARED_FROM and not self._clusters:
            self._settle(module, kernels)
        if names.SHARE in self.methods:
            for name, clusters in self._clusters.items():  # a shared value takes its mean update
                kernels[name].copy_(_cluster_means(kernels[name], clusters))

    def _prune(self, kernels: State, sparsity: float, regrown: float) -> None:
        """A pruned weight now holds one step's update, so the largest of those grow back (RigL)."""
        living = {name: kernel * self._masks[name] for name, kernel in kernels.items()}
        swapped = min(regrown * (1 - sparsity), sparsity / 2)
        stay = self._largest(living, 1 - sparsity - swapped)
        pushed = {name: kernel - living[name] for name, kernel in kernels.items()}
        back = self._largest(pushed, swapped)
        self._masks = {name: stay[name] | back[name] for name in kernels}

    def _largest(self, kernels: State, share: float) -> State:
        scores = {}
        for name, kernel in kernels.items():
            squares = kernel.square()
            weight = self.importance[name] if self.importance else 1 / (squares.sum() + 1e-30)
            score = squares * weight.to(kernel.device)
            if names.KERNELS in self.methods and kernel.ndim == 4:
                score = score.mean((2, 3), keepdim=True).expand_as(kernel)
            scores[name] = score
        everything = torch.cat([score.flatten() for score in scores.values()])
        dropped = round((1 - share) * len(everything))
        least = everything.kthvalue(dropped).values if dropped else 0
        # No layer is emptied, as nothing would pass it.
        return {
            name: (score > least) | ((score == score.max()) & (score > 0))
            for name, score in scores.items()
        }

    def _settle(self, module: NetworkModule, kernels: State) -> None:
        """From here on the file's size stays as it is."""
        sparsity, values = self._plan(module)
        self._masks = self._largest(kernels, 1 - sparsity)
        for name, kernel in kernels.items():
            self._clusters[name] = _clustered(kernel.mul_(self._masks[name]), values)

    def _plan(self, module: NetworkModule) -> tuple[float, int]:
        """The least sparsity, and the most values in a layer, whose real file fits."""
        limit, values = _SLACK * self.most_bytes, MAX_VALUES
        while values > (_VALUES if self._prunes else 2) and self._size(module, 0, values) > limit:
            values //= 2
        if not self._prunes or self._size(module, 0, values) <= limit:
            return 0, values
        low, high = 0.0, MAX_SPARSITY
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            low, high = (
                (low, middle) if self._size(module, middle, values) <= limit else (middle, high)
            )
        return high, values

    @torch.no_grad()
    def _size(self, module: NetworkModule, sparsity: float, values: int) -> int:
        kernels, weights = _kernels(module), module.state_dict()
        for name, mask in self._largest(kernels, 1 - sparsity).items():
            weights[name] = kernel = kernels[name] * mask
            if names.SHARE in self.methods:
                weights[name] = _cluster_means(kernel, _clustered(kernel, values))
        return len(pack(weights))


def _kernels(module: NetworkModule) -> State:
    layers = (node for node in module.network.nodes if isinstance(node.op, ops.Conv | ops.Linear))
    return {name: module.get_parameter(name) for name in (f"{one.name}.weight" for one in layers)}


def _clustered(kernel: Tensor, values: int) -> Tensor:
    """Each weight's cluster, by k-means from evenly spaced centres. Zeros are cluster 0."""
    kernel = kernel.contiguous()
    sample = kernel[kernel != 0]
    if len(centres := sample.unique()) > values:
        sample = sample[:: max(1, len(sample) // _LLOYD_SAMPLE)]
        centres = torch.linspace(centres[0], centres[-1], values, device=kernel.device)
        for _ in range(_LLOYD_STEPS):
            nearest = torch.bucketize(sample, (centres[1:] + centres[:-1]) / 2)
            centres = centres.scatter_reduce(0, nearest, sample, "mean", include_self=False)
    return (1 + torch.bucketize(kernel, (centres[1:] + centres[:-1]) / 2)) * (kernel != 0)


def _cluster_means(kernel: Tensor, clusters: Tensor) -> Tensor:
    device = "cpu" if kernel.is_mps else kernel.device  # Apple's GPUs have no doubles
    members, values = clusters.flatten().to(device), kernel.flatten().to(device).double()
    means = values.new_zeros(MAX_VALUES + 1)
    means = means.scatter_reduce(0, members, values, "mean", include_self=False)
    return means.float().to(kernel.device)[clusters]
