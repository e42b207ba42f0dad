"""Most families of networks share these layers."""

from collections.abc import Sequence

from search_spaces.graph import ops
from search_spaces.graph.builder import Value, block
from search_spaces.graph.ops import Pair
from search_spaces.graph.ops.base import pair

_NORM = ops.BatchNorm()


def round_channels(channels: float, multiple: int = 8) -> int:
    """Returns the nearest multiple that loses at most a tenth, as in the MobileNet papers."""
    nearest = max(multiple, int(channels / multiple + 0.5) * multiple)
    return nearest if nearest >= 0.9 * channels else nearest + multiple


def conv(
    x: Value,
    name: str,
    channels: int,
    kernel: int | Pair = 1,
    stride: int | Pair = 1,
    groups: int = 1,
    *,
    padding: int | Pair | None = None,
    dilation: int = 1,
    bias: bool = False,
) -> Value:
    """Adds a bare convolution. By default it pads so that only the stride shrinks the map."""
    height, width = kernel = pair(kernel)
    if padding is None:
        padding = (dilation * (height - 1) // 2, dilation * (width - 1) // 2)
    spread = (dilation, dilation)
    return x.apply(
        name, ops.Conv(channels, kernel, pair(stride), pair(padding), groups, bias, spread)
    )


def activate(x: Value, function: str | None = "relu", name: str = "activation") -> Value:
    return x.apply(name, ops.Activation(function)) if function else x


@block
def conv_norm(
    x: Value,
    channels: int,
    kernel: int | Pair = 1,
    stride: int | Pair = 1,
    groups: int = 1,
    activation: str | None = None,
    *,
    padding: int | Pair | None = None,
    dilation: int = 1,
) -> Value:
    """Adds a convolution, a batch norm and optionally an activation."""
    x = conv(x, "conv", channels, kernel, stride, groups, padding=padding, dilation=dilation)
    return activate(x.apply("norm", _NORM), activation)


@block
def conv_bias(
    x: Value,
    channels: int,
    kernel: int | Pair = 1,
    stride: int | Pair = 1,
    groups: int = 1,
    activation: str | None = None,
    *,
    padding: int | Pair | None = None,
) -> Value:
    """Adds a convolution with a bias and no norm, and optionally an activation."""
    x = conv(x, "conv", channels, kernel, stride, groups, padding=padding, bias=True)
    return activate(x, activation)


@block
def norm_relu(x: Value) -> Value:
    """Adds a batch norm and a ReLU, as come before a convolution in pre-activation networks."""
    return activate(x.apply("norm", _NORM))


def depthwise(
    x: Value, name: str, kernel: int | Pair, stride: int = 1, activation: str | None = None
) -> Value:
    return conv_norm(x, name, x.channels, kernel, stride, x.channels, activation)


def pooling(kind: str, kernel: int, stride: int, padding: int = 0, ceil: bool = False) -> ops.Pool:
    """Returns a pooling operation in which padding counts in an average, as in PyTorch."""
    counts_padding = kind == "average" and padding > 0
    return ops.Pool(kind, pair(kernel), pair(stride), pair(padding), ceil, counts_padding)


def halve(x: Value, name: str = "pool", kind: str = "max") -> Value:
    """Adds a 2×2 pool, whose result is as large as that of a padded stride-2 convolution."""
    return x.apply(name, pooling(kind, 2, 2, ceil=True))


def dropout(x: Value, rate: float, name: str = "dropout") -> Value:
    return x.apply(name, ops.Dropout(rate)) if rate else x


def concat(parts: Sequence[Value], name: str = "concat") -> Value:
    return parts[0].apply(name, ops.Concat(), *parts[1:]) if len(parts) > 1 else parts[0]


def split(x: Value, count: int, name: str = "part") -> list[Value]:
    """Splits the channels into `count` equal groups."""
    ends = [x.channels * index // count for index in range(count + 1)]
    return [x.apply(f"{name}{at + 1}", ops.Slice(ends[at], ends[at + 1])) for at in range(count)]


def with_shortcut(branch: Value, x: Value, drop: float = 0.0) -> Value:
    """Adds the block's input where the branch kept its shape. `drop` is stochastic depth."""
    return residual_sum(branch, [x], drop) if branch.shape == x.shape else branch


def residual_sum(branch: Value, shortcuts: Sequence[Value], drop: float = 0.0) -> Value:
    if drop:
        branch = branch.apply("drop_path", ops.DropPath(drop))
    return branch.apply("residual", ops.Add(), *shortcuts)
