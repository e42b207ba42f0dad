"""Deep Compression (Han et al., 2016), during one training: prune, then share, to a file size."""

from collections.abc import Collection
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.func import functional_call

from evaluators.compression import names
from evaluators.compression.observation import CalibrationStats, some_rows
from evaluators.compression.packing import MAX_VALUES, pack
from evaluators.model import Model, State
from search_spaces.backends.module import NetworkModule
from search_spaces.graph import ops

# All of these were chosen by hand, except where a paper is named.
MAX_SPARSITY = 0.97
_PRUNED_BY = 0.5  # Pruning reaches its goal when this share of the training is done.
_SHARED_FROM = 0.75  # Weights share their values from this share of the training on.
_ROUNDS = 12
_REGROWN = 0.15  # The first round swaps this share of the living weights, and the last swaps none.
_MIN_VALUES_IF_PRUNED = 32  # Han et al. also keep 5 bits for the weights of dense layers.
_LLOYD_STEPS = 10
_LLOYD_SAMPLE = 50_000
_BISECTIONS = 8
_SLACK = 0.998  # A bias that is zero now takes room once it has trained.
_FISHER_BATCHES = 64


def importances(stats: CalibrationStats, criterion: str) -> State:
    """Returns, for each kernel, what the squares of its weights are multiplied by to rank them."""
    by_kernel = {}
    for position in stats.kernels:
        weight = stats.weight(position)
        x = stats.input(position)
        gradients = stats.gradients[position]
        if criterion == names.OBD:
            groups = x.shape[1] // weight.shape[1]
            pixels = gradients[0, 0].numel()
            outputs = some_rows(gradients).square().mean(0).view(groups, -1, 1) * pixels
            curvature = outputs * some_rows(x).square().mean(0).view(groups, 1, -1)
            importance = curvature.view(*weight.shape[:2], *[1] * (weight.ndim - 2))
        else:
            power = 1 if criterion == names.TAYLOR else 2
            importance = torch.zeros_like(weight)
            free = weight.clone().requires_grad_()
            batches = zip(x.chunk(_FISHER_BATCHES), gradients.chunk(_FISHER_BATCHES), strict=True)
            for images, gradient in batches:
                y = functional_call(stats.layer(position), {"weight": free}, images)
                importance += torch.autograd.grad(y, free, gradient)[0].abs().pow(power)
            importance = importance.pow(2 / power)
        by_kernel[f"{stats.nodes[position].name}.weight"] = importance
    return by_kernel


@dataclass
class Packer:
    """A training constraint that prunes and shares weights until their file fits `max_bytes`.

    All of its state can be read from the weights, so an interrupted training can resume.
    Without `importance`, weights rank by their size within their layer.
    """

    methods: Collection[str]
    max_bytes: float
    gradual: bool = True
    importance: State | None = None
    _masks: State = field(default_factory=dict)
    _clusters: State = field(default_factory=dict)
    _round: int = -1
    _sparsity: float = 0.0

    def least_bytes(self, model: Model) -> float:
        """Returns the file's size with everything pruned and shared as far as it can be."""
        sparsity = MAX_SPARSITY if self._prunes else 0
        module = NetworkModule(model.network)
        module.load_state_dict(model.weights, strict=False)  # It may have no classifier yet.
        return self._size(module, sparsity, self._min_values) / _SLACK

    @property
    def _prunes(self) -> bool:
        return names.KERNELS in self.methods or names.WEIGHTS in self.methods

    @property
    def _min_values(self) -> int:
        return _MIN_VALUES_IF_PRUNED if self._prunes else 2

    @torch.no_grad()
    def __call__(self, module: NetworkModule, progress: float, rate: float) -> None:
        kernels = _kernels(module)
        due = min(_ROUNDS, int(_ROUNDS * progress / _PRUNED_BY)) if self.gradual else _ROUNDS
        if not self._masks:
            self._masks = {name: kernel != 0 for name, kernel in kernels.items()}
            self._sparsity = self._plan(module)[0] if progress < _SHARED_FROM else 0
        if due > self._round and self._sparsity and not self._clusters:
            self._round = due
            rest = 1 - due / _ROUNDS
            # The cubic schedule is that of Zhu and Gupta, 2017.
            self._prune(kernels, self._sparsity * (1 - rest**3), _REGROWN * rest)
        for name, kernel in kernels.items():
            kernel.mul_(self._masks[name])
        if progress >= _SHARED_FROM and not self._clusters:
            self._fix_clusters(module, kernels)
        if names.SHARE in self.methods:
            # A shared value takes the mean of its weights' updates.
            for name, clusters in self._clusters.items():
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
        """Returns masks that keep this share of all the weights, by their scores."""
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
        threshold = everything.kthvalue(dropped).values if dropped else 0
        # No layer is emptied, as nothing would pass it.
        return {
            name: (score > threshold) | ((score == score.max()) & (score > 0))
            for name, score in scores.items()
        }

    def _fix_clusters(self, module: NetworkModule, kernels: State) -> None:
        """Fixes the masks and the clusters, so that the file's size no longer changes."""
        sparsity, values = self._plan(module)
        self._masks = self._largest(kernels, 1 - sparsity)
        for name, kernel in kernels.items():
            self._clusters[name] = _clustered(kernel.mul_(self._masks[name]), values)

    def _plan(self, module: NetworkModule) -> tuple[float, int]:
        """Returns the least sparsity, and the most values in a layer, whose real file fits."""
        limit = _SLACK * self.max_bytes
        values = MAX_VALUES
        while values > self._min_values and self._size(module, 0, values) > limit:
            values //= 2
        if not self._prunes or self._size(module, 0, values) <= limit:
            return 0, values
        low, high = 0.0, MAX_SPARSITY
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            if self._size(module, middle, values) <= limit:
                high = middle
            else:
                low = middle
        return high, values

    @torch.no_grad()
    def _size(self, module: NetworkModule, sparsity: float, values: int) -> int:
        kernels = _kernels(module)
        weights = module.state_dict()
        for name, mask in self._largest(kernels, 1 - sparsity).items():
            weights[name] = kernel = kernels[name] * mask
            if names.SHARE in self.methods:
                weights[name] = _cluster_means(kernel, _clustered(kernel, values))
        return len(pack(weights))


def _kernels(module: NetworkModule) -> State:
    layers = (node for node in module.network.nodes if isinstance(node.op, ops.Conv | ops.Linear))
    keys = [f"{layer.name}.weight" for layer in layers]
    return {key: module.get_parameter(key) for key in keys}


def _clustered(kernel: Tensor, values: int) -> Tensor:
    """Returns each weight's cluster, by k-means from evenly spaced centres. Zeros are cluster 0."""
    kernel = kernel.contiguous()
    sample = kernel[kernel != 0]
    centres = sample.unique()
    if len(centres) > values:
        sample = sample[:: max(1, len(sample) // _LLOYD_SAMPLE)]
        centres = torch.linspace(centres[0], centres[-1], values, device=kernel.device)
        for _ in range(_LLOYD_STEPS):
            nearest = torch.bucketize(sample, (centres[1:] + centres[:-1]) / 2)
            centres = centres.scatter_reduce(0, nearest, sample, "mean", include_self=False)
    return (1 + torch.bucketize(kernel, (centres[1:] + centres[:-1]) / 2)) * (kernel != 0)


def _cluster_means(kernel: Tensor, clusters: Tensor) -> Tensor:
    device = "cpu" if kernel.is_mps else kernel.device  # Apple's GPUs have no doubles.
    members = clusters.flatten().to(device)
    values = kernel.flatten().to(device).double()
    means = values.new_zeros(MAX_VALUES + 1)
    means = means.scatter_reduce(0, members, values, "mean", include_self=False)
    return means.float().to(kernel.device)[clusters]
