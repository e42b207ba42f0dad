"""Multiplying the number of blocks at each of a network's widths, as EfficientNet does."""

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
from search_spaces.scaling.width import following

_IMAGE_CHANNELS = 4  # at most; a block that reads so few is a stem


class _Block(NamedTuple):
    scope: str
    source: int  # the position of its one input
    span: list[int]  # its nodes; the last is its one output
    optional: bool  # it keeps the shape of its input, or only adds channels to it


def deepened(network: Network, factor: float) -> Network:
    """Counts are rounded up. A run of blocks loses its last ones, or repeats its last."""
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
    """The outermost numbered blocks that look at neighbouring pixels, and lie in a chain."""
    nodes, last_reader = network.nodes, network.last_readers()

    def outermost(position: int) -> str:
        parts = nodes[position].name.split(".")
        scopes = (".".join(parts[:depth]) for depth in range(1, len(parts)))
        return next((scope for scope in scopes if scope in network.blocks), "")

    found = []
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
            and any(op.kernel != (1, 1) for at in span if isinstance(op := nodes[at].op, ops.Conv))
        ):
            grows = isinstance(nodes[last].op, ops.Concat) and source in nodes[last].inputs
            found.append(_Block(scope, source, span, before == after or grows))
    return found


def _is_repeatable(network: Network, block: _Block) -> bool:
    trial = Replay(start(network.nodes[block.span[-1]].shape), {})
    try:
        result = _repeat(network, block, trial, trial.input)
    except Unbuildable:
        return False
    return block.optional or result.shape == trial.input.shape


def _repeat(network: Network, block: _Block, replay: Replay, x: Value) -> Value:
    nodes = network.nodes
    scope = next(name for n in count(1) if (name := f"{block.scope}_{n}") not in replay.blocks)
    for inner, kind in network.blocks.items():
        if f"{inner}.".startswith(f"{block.scope}."):
            replay.blocks[scope + inner.removeprefix(block.scope)] = kind
    values = {block.source: x}
    for at in block.span:
        inputs = [values[source] for source in nodes[at].inputs]
        op = nodes[at].op if block.optional else _steadied(network, block, at, inputs[0])
        name = scope + nodes[at].name.removeprefix(block.scope)
        y = values[at] = replay.add(name, op, inputs) if op else inputs[0]
    # A block that ends in a linear projection lacked its shortcut only for its change of shape.
    if not block.optional and isinstance(y.op, ops.BatchNorm) and y.shape == x.shape:
        return replay.add(f"{scope}.residual", ops.Add(), [y, x])
    return y


def _steadied(network: Network, block: _Block, position: int, x: Value) -> Op | None:
    """A layer of a block that changed the shape, for a copy that follows it and keeps the shape."""
    nodes = network.nodes
    op = nodes[position].op
    if isinstance(op, ops.Pool) and op.stride != (1, 1):
        return None
    if not isinstance(op, ops.Conv):
        return op
    if op.kernel == op.stride:  # it only gathered patches
        op = replace(op, kernel=(1, 1), padding=(0, 0))
    op = replace(op, stride=(1, 1))
    if op.is_depthwise(source := network.source_shape(nodes[position])):
        return following(op, source, x)
    before, after = nodes[block.source].shape[0], nodes[block.span[-1]].shape[0]
    last_conv = max(at for at in block.span if isinstance(nodes[at].op, ops.Conv))
    # Mobile blocks, which end in a linear projection, size their insides by their input.
    if isinstance(nodes[block.span[-1]].op, ops.BatchNorm) and position != last_conv:
        return replace(op, channels=max(1, op.channels * after // before))
    return op
