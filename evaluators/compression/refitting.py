"""Least squares, layer by layer, so that a cut network computes what the whole one did."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evaluators.model import Model
from evaluators.training.learner import snapshot
from search_spaces.graph import ops
from search_spaces.surgery.layers import MAX_FITTED_INPUTS, is_dense

# These were chosen by hand. The ridge is multiplied by the inputs per row, so that a layer stays
# near its inherited weights where rows are few.
RIDGE = 0.2
_ROWS_PER_INPUT = 16
_MIN_ROWS = 8000
_TINY = 1e-12


@torch.no_grad()
def refitted(model: Model, images: Tensor, target_of: Callable[[str], Tensor | None]) -> Model:
    """Each layer is fitted on what those before it now give, and so mends their errors too."""
    module = model.module().channels_last()
    nodes = model.network.nodes
    readers = model.network.readers()
    for position, node in enumerate(nodes):
        layer = module.get_submodule(node.name) if is_dense(node.op) else None
        if layer and layer.get_parameter("weight")[0].numel() <= MAX_FITTED_INPUTS:
            after = [nodes[at] for at in readers[position]]
            is_normed = len(after) == 1 and isinstance(after[0].op, ops.BatchNorm)
            norm = module.get_submodule(after[0].name) if is_normed else None
            layer.register_forward_pre_hook(partial(_fit, partial(target_of, node.name), norm))
    module(images)
    return Model(model.network, snapshot(module.state_dict()))


def _fit(
    find_target: Callable[[], Tensor | None],
    norm: nn.Module | None,
    layer: nn.Conv2d | nn.Linear,
    inputs: tuple[Tensor],
) -> None:
    target = find_target()
    if target is None:
        return
    x, y = _rows(layer, inputs[0], target)
    error = y - F.linear(x, layer.weight.flatten(1), layer.bias)
    has_offset = layer.bias is not None or norm is not None
    x_mean = x.mean(0) if has_offset else x.new_zeros(x.shape[1])
    error_mean = error.mean(0)
    x = x - x_mean
    gram = (x.T @ x).double()
    variances = gram.diag()
    gram += ((variances + variances.mean()) * (RIDGE * x.shape[1] / len(x)) / 2 + _TINY).diag()
    change = torch.cholesky_solve((x.T @ error).double(), torch.linalg.cholesky(gram)).float()
    layer.weight.add_(change.T.reshape(layer.weight.shape))
    offset = error_mean - x_mean @ change
    if layer.bias is not None:
        layer.bias.add_(offset)
    elif norm is not None:
        norm.get_buffer("running_mean").sub_(offset)


def _rows(layer: nn.Conv2d | nn.Linear, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Returns some of the patches that the layer reads, and the target for each."""
    if isinstance(layer, nn.Linear):
        return x, y
    count, _, height, width = y.shape
    wanted = max(_MIN_ROWS, _ROWS_PER_INPUT * layer.weight[0].numel())
    generator = torch.Generator().manual_seed(0)
    chosen = torch.randperm(count * height * width, generator=generator)[:wanted]
    image, row, column = chosen // (height * width), chosen // width % height, chosen % width
    down, across = map(int, layer.padding)
    patches = F.pad(x, (across, across, down, down)) if down or across else x
    for axis in range(2):
        extent = layer.dilation[axis] * (layer.kernel_size[axis] - 1) + 1
        patches = patches.unfold(2 + axis, extent, layer.stride[axis])[..., :: layer.dilation[axis]]
    return patches[image, :, row, column].flatten(1), y[image, :, row, column]
