"""The latency predictor's features: how much of each kind of work a network's steps do.

A weighted sum of these amounts is a latency, or an energy. The kinds are many and overlap, and a
fit gives no weight to those that make no difference on a device. Profiles store their names.
"""

from collections import Counter
from collections.abc import Iterator
from math import prod

from evaluators.hardware.execution import RuntimeTraits, Step, steps
from search_spaces.graph import ops
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape

VERSION = 2  # Raise it when the kinds change.
# Since these versions, kinds have only been added. Other profiles are fitted again when read.
COMPATIBLE_VERSIONS = (1, 2)
GENERAL_KINDS = ("run", "call", "macs", "elements")

Amounts = Iterator[tuple[str, float]]

# These thresholds were chosen by hand, to span the usual sizes of caches. Each gives a kind of
# work that begins there, and a fit finds out which of them matter on a device.
_TENSOR_SIZES = (8_000, 64_000, 250_000, 1_500_000)  # numbers in one tensor
_WEIGHT_SIZES = (64_000, 250_000, 1_000_000, 2_500_000, 4_000_000, 7_000_000, 14_000_000)
_CALL_COUNTS = (40, 100, 200)
_TILES = (8, 16)  # output channels that a kernel computes together
# These two describe ONNX Runtime's blocked convolutions on x86.
_FILTER_BLOCKS = 4  # blocks of filters that are computed together
_POINTWISE_INPUTS = 128  # input channels that are summed in one pass


def workload(network: Network, traits: RuntimeTraits) -> Counter[str]:
    network_steps = steps(network, traits)
    total = Counter[str]()
    for step, count in Counter(network_steps).items():
        for kind, amount in step_amounts(step, traits.block):
            total[kind] += count * amount  # type: ignore[assignment]
    sizes = [sum(column) for column in zip(*map(weight_counts, network_steps), strict=True)]
    total.update(dict(network_amounts(len(network_steps), *sizes)))
    return total


def weight_counts(step: Step) -> tuple[int, int, int]:
    """Counts the weights that a convolution reads, those it never reads, and a linear layer's."""
    op, source, shape, blocked = step
    count = op.params(source) if isinstance(op, ops.Conv | ops.Linear) else 0
    if not isinstance(op, ops.Conv):
        return 0, 0, count
    read = count
    if blocked and shape[1:] == (1, 1):  # Taps that fall only on padding are never loaded.
        read = round(count * _share_read(op, source, shape))
    return read, count - read, 0


def network_amounts(calls: int, kernels: int, unread: int, matrices: int) -> Amounts:
    """Yields the work that depends on the whole network, from its summed `weight_counts`."""
    yield "run", 1
    yield "unread kernels", unread
    for size in _WEIGHT_SIZES:
        overflow = min(1, max(0, (kernels + matrices) / size - 1))
        yield f"kernels past {size}", kernels * overflow
        yield f"matrices past {size}", matrices * overflow
        yield f"calls past {size}", calls * overflow  # Each step's code and data leave the cache.
    for count in _CALL_COUNTS:
        yield f"calls past {count} calls", max(0, calls - count)


def step_amounts(step: Step, block: int) -> Amounts:
    op, source, shape, blocked = step
    if isinstance(op, str):
        yield op, prod(shape)
        yield f"{op} call", 1
        if op.startswith("reorder") or op == "fused sum":
            yield from _traffic(op, prod(shape))
        return
    yield "call", 1
    if isinstance(op, ops.Conv):
        yield "macs", op.macs(source, shape) * (_share_read(op, source, shape) if blocked else 1)
        if blocked:
            yield from _blocked_conv(op, source, shape, block)
        else:
            yield from _plain_conv(op, source, shape)
        return
    name = op.function if isinstance(op, ops.Activation) else type(op).__name__
    size = prod(shape) if isinstance(op, ops.Slice) else max(prod(source), prod(shape))
    if isinstance(op, ops.Pool):
        name = f"{op.kind} pool blocked" if blocked else f"{op.kind} pool"
        size = prod(shape)
        yield f"{name} window", size * prod(op.kernel)
    elif isinstance(op, ops.Linear):
        size = op.macs(source, shape)
    elif isinstance(op, ops.BatchNorm | ops.GlobalPool) and blocked:
        name += " blocked"
    elif isinstance(op, ops.AdaptivePool) and (source[1] % shape[1] or source[2] % shape[2]):
        name += " uneven"
    yield name, size
    yield f"{name} call", 1
    if len(source) == 3:
        yield "elements", size
        yield f"{name} channels", source[0]
        yield f"{name} pixels", source[1] * source[2]
        yield f"{name} rows", source[0] * source[1]
        yield from _traffic("elements", size)


def _traffic(name: str, size: int, times: int = 1) -> Amounts:
    """Yields how much of a tensor misses a cache of each size."""
    for cache_size in _TENSOR_SIZES:
        if 2 * size > cache_size:
            yield f"{name} past {cache_size}", times * size * min(1, size / cache_size - 0.5)


def _plain_conv(op: ops.Conv, source: Shape, shape: Shape) -> Amounts:
    """An unblocked convolution is a matrix product for each group, on the unfolded input."""
    taps = prod(op.kernel)
    pixels = prod(shape[1:])
    kind = "depthwise" if op.is_depthwise(source) else "grouped" if op.groups > 1 else "dense"
    name = f"plain {kind} {min(op.kernel[1], 5) if kind == 'depthwise' else taps > 1}"
    yield "plain macs", op.macs(source, shape)
    yield "plain unfolded", source[0] * taps * pixels
    yield f"{name} call", 1
    yield f"{name} macs", op.macs(source, shape)
    yield f"{name} weights", op.params(source)
    yield f"{name} written", prod(shape)
    yield f"{name} unfolded", source[0] * taps * pixels
    yield f"{name} pixels", op.groups * taps * pixels
    yield f"plain {kind} groups", op.groups
    # A channels-last kernel computes a whole tile of outputs at once, even if some are not needed.
    outputs = op.channels if kind == "depthwise" else op.channels // op.groups
    for tile in _TILES:
        filled = _blocks(outputs, tile) * tile / outputs
        yield f"{name} macs in tiles of {tile}", op.macs(source, shape) * filled
        yield f"{name} written in tiles of {tile}", prod(shape) * filled
        if outputs % tile:
            yield f"{name} pixels with a part of {tile}", pixels * taps
    if kind == "depthwise" and op.kernel[1] > 5:
        yield "plain depthwise large macs", op.macs(source, shape)
    yield from _traffic("plain written", prod(shape))
    if op.stride[1] > 1:
        yield f"plain {kind} strided", source[0] * taps * pixels
    if taps > 1:
        yield f"plain {kind} rows", source[0] * taps * shape[1]


def _blocked_conv(op: ops.Conv, source: Shape, shape: Shape, block: int) -> Amounts:
    """Rows of padding are skipped, and pixels that touch a padded column are done one by one."""
    _, height, width = shape
    row_taps = _taps_read(op, 0, source[1], height) * op.kernel[1]
    edge = _edge(op, source[2], width)
    across = _taps_read(op, 1, source[2], width) / op.kernel[1]  # in whole pixels' worth
    if op.is_depthwise(source):
        name = "depthwise"
        channels = _blocks(op.channels, block) * block
        yield f"{name} {min(op.kernel[1], 5)} macs", channels * row_taps * (width - edge)
        yield f"{name} edge macs", channels * row_taps * edge
        yield f"{name} rows", channels * height
    else:
        name = "first" if source[0] < block else "pointwise" if op.kernel == (1, 1) else "dense"
        inputs = source[0] // op.groups
        inputs = inputs if name == "first" else _blocks(inputs, block) * block
        if name == "pointwise" and op.stride == (1, 1):
            # The whole map is treated as one long row.
            width *= height
            across *= height
            row_taps = height = 1
        full, rest = divmod(_blocks(op.channels // op.groups, block), _FILTER_BLOCKS)
        for filters, count in ((_FILTER_BLOCKS, full), (rest, rest > 0)):
            work = op.groups * count * inputs * row_taps
            if work:
                yield f"{name} {filters} macs", work * (width - edge)
                yield f"{filters} macs", work * (width - edge)
                yield f"{filters} edge macs", work * edge
                yield f"{filters} edge macs read", work * (across - width + edge)
                yield f"{name} leftover {(width - edge) % 3}", work  # pixels go three at a time
        sets = full + (rest > 0)
        passes = _blocks(inputs, _POINTWISE_INPUTS if name == "pointwise" else block)
        yield f"{name} rows", op.groups * sets * height * passes
        yield f"{name} accumulated", prod(shape) * passes
        yield from _traffic(f"{name} reread", prod(source), sets)
    yield f"{name} call", 1
    yield f"{name} weights", weight_counts(Step(op, source, shape, True))[0]
    for role, size in (("written", prod(shape)), ("read", prod(source))):
        yield f"{name} {role}", size
        yield from _traffic(f"{name} {role}", size)


def _blocks(channels: int, block: int) -> int:
    return -(-channels // block)


def _share_read(op: ops.Conv, source: Shape, shape: Shape) -> float:
    """Returns the share of the kernel's taps that fall on the map and not on its padding."""
    if op.padding == (0, 0):
        return 1
    taps = _taps_read(op, 0, source[1], shape[1]) * _taps_read(op, 1, source[2], shape[2])
    return taps / (prod(op.kernel) * shape[1] * shape[2])


def _taps_read(op: ops.Conv, axis: int, side: int, count: int) -> int:
    """Counts the kernel's taps that fall on the map, along one axis and over `count` outputs."""
    stride = op.stride[axis]
    total = 0
    for tap in range(op.kernel[axis]):
        offset = tap * op.dilation[axis] - op.padding[axis]
        total += max(0, min(count, (side - 1 - offset) // stride + 1) - max(0, -(offset // stride)))
    return total


def _edge(op: ops.Conv, side: int, count: int) -> int:
    """Counts the pixels in one row of the output that read padding."""
    stride, padding = op.stride[1], op.padding[1]
    last = (side - 1 + padding - op.dilation[1] * (op.kernel[1] - 1)) // stride
    return count - max(0, min(count, last + 1) + (-padding // stride))
