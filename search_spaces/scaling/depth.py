"""Multiplies the number of blocks at each of a network's widths, as EfficientNet does."""

from dataclasses import replace
from itertools import count, groupby
from math import ceil
from typing import NamedTuple

from search_spaces.errors import Unbuildable
from search_spaces.graph import ops
from search_spaces.graph.builder import Replay, Value, start
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Op
from search_spaces.graph.rewriting import keep_auxiliaries
from search_spaces.scaling.width import with_same_group_width

_IMAGE_CHANNELS = 4  # A block that reads no more channels than an image has is a stem.


class _Block(NamedTuple):
    scope: str
    source: int  # This is the position of its only input.
    span: list[int]  # These are its nodes, of which the last is its only output.
    optional: bool  # It keeps the shape of its input, or only adds channels to it.


def deepened(network: Network, factor: float) -> Network:
    """Multiplies the length of each run of blocks by `factor`, rounding up.

    A run loses its last blocks, or repeats its last one.
    """
    dropped: set[int] = set()
    repeats: dict[int, tuple[_Block, int]] = {}
    for run in _runs(network):
        wanted = ceil(round(len(run) * factor, 6))
        dropped.update(position for block in run[wanted:] for position in block.span)
        if wanted > len(run) and _is_repeatable(network, run[-1]):
            repeats[run[-1].span[-1]] = run[-1], wanted - len(run)

    replay = Replay(start(network.input), network.blocks)
    values = [replay.input]
    for position, node in enumerate(network.nodes[1:], start=1):
        if position in dropped:
            values.append(values[-1])
            continue
        x = replay.add(node.name, node.op, [values[source] for source in node.inputs])
        if position in repeats:
            block, extra = repeats[position]
            for _ in range(extra):
                x = _repeat(network, block, replay, x)
        values.append(x)
    keep_auxiliaries(network, values)
    return values[-1].finish()


def _runs(network: Network) -> list[list[_Block]]:
    runs: list[list[_Block]] = []
    for block in _blocks(network):
        if runs and block.optional and block.source == runs[-1][-1].span[-1]:
            runs[-1].append(block)
        else:
            runs.append([block])
    return runs


def _blocks(network: Network) -> list[_Block]:
    """Returns the outermost numbered blocks that look at neighbouring pixels and lie in a chain."""
    nodes = network.nodes
    last_reader = network.last_readers()

    def outermost(position: int) -> str:
        parts = nodes[position].name.split(".")
        scopes = (".".join(parts[:depth]) for depth in range(1, len(parts)))
        return next((scope for scope in scopes if scope in network.blocks), "")

    blocks = []
    for scope, group in groupby(range(1, len(nodes)), outermost):
        span = list(group)
        source, last = span[0] - 1, span[-1]
        before, after = nodes[source].shape, nodes[last].shape
        if (
            scope[-1:].isdigit()
            and len(before) == len(after) == 3
            and before[0] > _IMAGE_CHANNELS
            and all(min(nodes[at].inputs) >= source for at in span)
            and all(last_reader[at] <= last for at in span[:-1])
            and any(_is_spatial_conv(nodes[at].op) for at in span)
        ):
            grows = isinstance(nodes[last].op, ops.Concat) and source in nodes[last].inputs
            blocks.append(_Block(scope, source, span, before == after or grows))
    return blocks


def _is_spatial_conv(op: Op) -> bool:
    return isinstance(op, ops.Conv) and op.kernel != (1, 1)


def _is_repeatable(network: Network, block: _Block) -> bool:
    trial = Replay(start(network.nodes[block.span[-1]].shape), {})
    try:
        result = _repeat(network, block, trial, trial.input)
    except Unbuildable:
        return False
    return block.optional or result.shape == trial.input.shape


def _repeat(network: Network, block: _Block, replay: Replay, x: Value) -> Value:
    nodes = network.nodes
    names = (f"{block.scope}_{number}" for number in count(1))
    scope = next(name for name in names if name not in replay.blocks)
    for inner, kind in network.blocks.items():
        if f"{inner}.".startswith(f"{block.scope}."):
            replay.blocks[scope + inner.removeprefix(block.scope)] = kind
    values = {block.source: x}
    for at in block.span:
        inputs = [values[source] for source in nodes[at].inputs]
        op = nodes[at].op if block.optional else _shape_preserving(network, block, at, inputs[0])
        name = scope + nodes[at].name.removeprefix(block.scope)
        y = values[at] = replay.add(name, op, inputs) if op else inputs[0]
    # A block that ends in a linear projection lacked its shortcut only for its change of shape.
    if not block.optional and isinstance(y.op, ops.BatchNorm) and y.shape == x.shape:
        return replay.add(f"{scope}.residual", ops.Add(), [y, x])
    return y


def _shape_preserving(network: Network, block: _Block, position: int, x: Value) -> Op | None:
    """Adapts a layer of a block that changes the shape, for a copy of the block that keeps it."""
    nodes = network.nodes
    op = nodes[position].op
    if isinstance(op, ops.Pool) and op.stride != (1, 1):
        return None
    if not isinstance(op, ops.Conv):
        return op
    if op.kernel == op.stride:  # The layer only gathered patches.
        op = replace(op, kernel=(1, 1), padding=(0, 0))
    op = replace(op, stride=(1, 1))
    source = network.source_shape(nodes[position])
    if op.is_depthwise(source):
        return with_same_group_width(op, source, x)
    before, after = nodes[block.source].shape[0], nodes[block.span[-1]].shape[0]
    last_conv = max(at for at in block.span if isinstance(nodes[at].op, ops.Conv))
    # Mobile blocks, which end in a linear projection, size their insides by their input.
    if isinstance(nodes[block.span[-1]].op, ops.BatchNorm) and position != last_conv:
        return replace(op, channels=max(1, op.channels * after // before))
    return op
