"""Defines the layers that `torch.nn` lacks. Exports copy the source of those that they use."""

import torch
from torch import Tensor, nn


class Normalize(nn.Module):
    """Standardises images in [0, 1] with the statistics of the training set."""

    mean: Tensor
    std: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("std", torch.ones(channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std


class LayerNorm2d(nn.LayerNorm):
    """Normalises over the channels of each pixel."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ResponseNorm(nn.LocalResponseNorm):
    """Computes in float32, since PyTorch has no CPU kernel for this in half precision."""

    def forward(self, x: Tensor) -> Tensor:
        normalised: Tensor = super().forward(x.float())
        return normalised.type_as(x)


class ChannelConv(nn.Conv1d):
    """Slides one filter along the channels of a C×1×1 map."""

    def __init__(self, kernel_size: int, bias: bool) -> None:
        super().__init__(1, 1, kernel_size, padding=kernel_size // 2, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(1)[:, None]).view_as(x)


class ThinStridedConv(nn.Conv2d):
    """Runs a strided 1×1 convolution on few channels, but never in channels-last order.

    In that order, the CPU kernel for the weights' gradient writes past its buffer (torch 2.14).
    """

    def forward(self, x: Tensor) -> Tensor:
        x = x.clone(memory_format=torch.contiguous_format)
        weight = self.weight.clone(memory_format=torch.contiguous_format)
        return torch.conv2d(x, weight, self.bias, self.stride, 0, self.dilation, self.groups)


class AdaptivePool(nn.Module):
    """Averages down to a set size, also on Apple's GPUs, whose own kernel needs equal windows."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.height, self.width = height, width

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, Tensor) and x.is_mps:  # Under torch.fx, `x` is a proxy with no device.
            return self.by_matrix_products(x)
        return nn.functional.adaptive_avg_pool2d(x, (self.height, self.width))

    def by_matrix_products(self, x: Tensor) -> Tensor:
        # Pooling an identity matrix, on the CPU, gives each pixel's share of each window.
        rows = nn.functional.adaptive_avg_pool1d(torch.eye(x.shape[2], device="cpu"), self.height)
        columns = nn.functional.adaptive_avg_pool1d(torch.eye(x.shape[3], device="cpu"), self.width)
        return rows.T.to(x) @ x @ columns.to(x)


class Gain(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        return (x.movedim(1, -1) * self.weight).movedim(-1, 1)


class Bias(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        return (x.movedim(1, -1) + self.bias).movedim(-1, 1)


class Mask(nn.Module):
    mask: Tensor

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.register_buffer("mask", torch.ones(size))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.mask


class Exp(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.exp()


class Affine(nn.Module):
    def __init__(self, factor: float = 1.0, offset: float = 0.0) -> None:
        super().__init__()
        self.factor, self.offset = factor, offset

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factor + self.offset if self.offset else x * self.factor


class Power(nn.Module):
    def __init__(self, exponent: float) -> None:
        super().__init__()
        self.exponent = exponent

    def forward(self, x: Tensor) -> Tensor:
        return x.pow(self.exponent)


class DropPath(nn.Module):
    """Zeroes a branch for some of the images in training, which is stochastic depth."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        return x * nn.functional.dropout(torch.ones_like(x[:, :1, :1, :1]), self.rate)


class Join(nn.Module):
    """Averages its inputs. In training each is left out at rate `drop`, but never all."""

    def __init__(self, drop: float) -> None:
        super().__init__()
        self.drop = drop

    def forward(self, *paths: Tensor) -> Tensor:
        if not self.training:
            return sum(paths[1:], paths[0]) / len(paths)
        draws = torch.rand_like(paths[0].new_empty(len(paths)))
        kept = draws >= draws.max().clamp(max=self.drop)
        terms = [path * kept[index] for index, path in enumerate(paths)]
        return sum(terms[1:], terms[0]) / kept.sum()


class Slice(nn.Module):
    def __init__(self, start: int, stop: int) -> None:
        super().__init__()
        self.start, self.stop = start, stop

    def forward(self, x: Tensor) -> Tensor:
        return x[:, self.start : self.stop]


class Shuffle(nn.Module):
    """Interleaves groups of channels, and keeps a channels-last input that way."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, x: Tensor) -> Tensor:
        pixels: Tensor = x.movedim(1, -1).unflatten(-1, (self.groups, -1))
        return pixels.transpose(-1, -2).flatten(-2).movedim(-1, 1)


class Widen(nn.Module):
    """Appends channels of zeros, up to `channels` in all."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.pad(x, (0, 0, 0, 0, 0, self.channels - x.shape[1]))


class ChannelPool(nn.Module):
    def __init__(self, kind: str, groups: int = 1) -> None:
        super().__init__()
        self.kind, self.groups = kind, groups

    def forward(self, x: Tensor) -> Tensor:
        x = x.unflatten(1, (self.groups, -1))
        return x.amax(2) if self.kind == "max" else x.mean(2)


class BranchSoftmax(nn.Module):
    """Takes a softmax over the matching channels of several equal groups."""

    def __init__(self, branches: int, log: bool = False) -> None:
        super().__init__()
        self.branches, self.log = branches, log

    def forward(self, x: Tensor) -> Tensor:
        groups: Tensor = x.unflatten(1, (self.branches, -1))
        return (groups.log_softmax(1) if self.log else groups.softmax(1)).flatten(1, 2)
