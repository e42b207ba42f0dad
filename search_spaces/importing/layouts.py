"""Follows a value through reshapes, transposes and slices.

The graph has only maps and flat vectors, while modules pass through any shape. So a traced tensor
carries an index: for each of its elements, the position of that number in a value. Reshapes are
simply applied to the index. What they amount to (nothing, a shuffle, a slice, channels last) is
read from it when a layer needs to know.
"""

from collections.abc import Sequence
from math import isqrt, prod
from typing import NamedTuple

import torch
from torch import Tensor

from search_spaces.graph import ops
from search_spaces.graph.builder import Value
from search_spaces.importing.recording import Recording, Unsupported

_MAX_RUNS = 64  # This limit on the slices of one selection was chosen by hand.


class View(NamedTuple):
    """A view is a traced tensor: a value of the graph, and where each of its numbers has moved."""

    value: Value
    moved: Tensor | None = None  # It is None if the tensor is simply the value, in a batch of one.

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, *self.value.shape) if self.moved is None else tuple(self.moved.shape)

    @property
    def area(self) -> int:
        return prod(self.value.shape[1:])

    @property
    def positions(self) -> Tensor:
        if self.moved is None:
            return torch.arange(prod(self.shape), dtype=torch.int32).view(self.shape)
        return self.moved


def simplified(graph: Recording, value: Value, positions: Tensor) -> View:
    """Returns a view of these positions, as a plain map or vector where nodes can make it one."""
    view = View(value, positions)
    if positions.numel() > prod(value.shape) or positions.shape[:1] != (1,):
        return view
    try:
        if positions.ndim == 4:
            return View(as_map(graph, view))
        if positions.ndim == 2:
            return View(as_flat(graph, view))
    except Unsupported:
        pass  # A later reshape may undo this one.
    return view


def unflattened(graph: Recording, view: View) -> View:
    """Returns the same view of the map that was flattened, if there is one."""
    if not isinstance(view.value.op, ops.Flatten):
        return view
    return View(graph.inputs[view.value.position][0], view.positions)


def to_map(graph: Recording, value: Value) -> Value:
    return graph.add(value, ops.Unflatten()) if len(value.shape) == 1 else value


def as_flat(graph: Recording, view: View) -> Value:
    """Returns the view as a vector, adding any nodes that this needs."""
    value = view.value
    positions = view.positions.flatten()
    if view.area == 1:
        value = select_channels(graph, value, positions.tolist())
    elif not torch.equal(positions, torch.arange(prod(value.shape), dtype=positions.dtype)):
        raise Unsupported("of part of a map, or of one in another order")
    return graph.add(value, ops.Flatten()) if len(value.shape) == 3 else value


def as_map(graph: Recording, view: View) -> Value:
    """Returns the view as a feature map, adding any nodes that this needs."""
    if view.moved is None and len(view.shape) == 4:
        return view.value
    if len(view.shape) != 4 or view.shape[0] != 1:
        raise Unsupported(f"of a tensor of shape {view.shape}, which is no batch of maps")
    positions = view.positions[0]
    channels, pixels = positions // view.area, positions % view.area
    if not _same_along(channels.flatten(1), 1):
        raise Unsupported("of a tensor that mixes channels and pixels")
    if not _same_along(pixels, 0):
        return as_map(graph, _in_patches(graph, view))
    value = _select_pixels(graph, to_map(graph, view.value), pixels[0])
    return select_channels(graph, value, channels[:, 0, 0].tolist())


def as_rows(graph: Recording, view: View) -> tuple[Value, Tensor]:
    """Returns the value and each row's pixel, for a view whose last axis holds the channels."""
    positions = view.positions
    channels, pixels = (positions // view.area).flatten(0, -2), positions % view.area
    if len(channels) != view.area or not (_same_along(channels, 0) and _same_along(pixels, -1)):
        raise Unsupported("along an axis that does not hold the channels")
    return select_channels(graph, view.value, channels[0].tolist()), pixels[..., :1]


def from_rows(graph: Recording, value: Value, pixels: Tensor) -> View:
    """Returns a view with the channels on its last axis, and so undoes `as_rows`."""
    channels = torch.arange(value.channels, dtype=pixels.dtype)
    return simplified(graph, value, channels * prod(value.shape[1:]) + pixels)


def select_channels(graph: Recording, value: Value, wanted: Sequence[int]) -> Value:
    """Returns the wanted channels in their order, by slices, shuffles and concatenation."""
    runs = _runs(wanted)
    copies = len(wanted) // value.channels
    if copies > 1 and list(wanted) == sorted([*range(value.channels)] * copies):
        value = to_map(graph, value)
        return graph.add(
            graph.add(value, ops.Concat(), *[value] * (copies - 1)), ops.Shuffle(copies)
        )
    if len(runs) > 1 and (groups := _shuffle_for(wanted, value.channels)):
        size = value.channels // groups
        first = wanted[0] % size * groups + wanted[0] // size
        value = graph.add(to_map(graph, value), ops.Shuffle(groups))
        runs = [(first, first + len(wanted))]
    if len(runs) > _MAX_RUNS:
        raise Unsupported("of channels in an irregular order")
    first_part, *others = (_sliced(graph, value, *run) for run in runs)
    return graph.add(first_part, ops.Concat(), *others) if others else first_part


def _runs(wanted: Sequence[int]) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    for channel in wanted:
        continues = runs and runs[-1][1] == channel
        runs.append((runs.pop()[0] if continues else channel, channel + 1))
    return runs


def _shuffle_for(wanted: Sequence[int], channels: int) -> int | None:
    """Returns the groups of a channel shuffle that makes these channels neighbours, if any does."""
    size = wanted[1] - wanted[0]
    if size < 2 or channels % size:
        return None
    groups = channels // size
    return (
        groups
        if len(_runs([channel % size * groups + channel // size for channel in wanted])) == 1
        else None
    )


def _sliced(graph: Recording, value: Value, start: int, stop: int) -> Value:
    if (start, stop) == (0, value.channels):
        return value
    if isinstance(value.op, ops.Concat):
        offset = 0
        for part in graph.inputs[value.position]:
            if (start, stop) == (offset, offset + part.channels):
                return part
            offset += part.channels
    return graph.add(value, ops.Slice(start, stop))


def _select_pixels(graph: Recording, value: Value, pixels: Tensor) -> Value:
    """Returns the given grid of pixels, by cropping, subsampling or repeating a single pixel."""
    _, height, width = value.shape
    if (height, width) == (1, 1) != pixels.shape:
        return graph.add(value, ops.Resize((pixels.shape[0], pixels.shape[1])))
    rows, columns = (pixels[:, 0] // width).tolist(), (pixels[0] % width).tolist()
    down, across = (max(1, line[1] - line[0]) if line[1:] else 1 for line in (rows, columns))
    grid = torch.arange(height * width, dtype=pixels.dtype).view(height, width)
    if not torch.equal(
        grid[rows[0] : rows[-1] + 1 : down, columns[0] : columns[-1] + 1 : across], pixels
    ):
        raise Unsupported("of pixels in another order")
    # Striding leaves the last few out by itself.
    below = (height - 1 - rows[-1]) // down * down
    right = (width - 1 - columns[-1]) // across * across
    if any((rows[0], columns[0], below, right)):
        value = graph.add(value, ops.Pad((-rows[0], -below), (-columns[0], -right)))
    return graph.add(value, ops.Pool("max", (1, 1), (down, across))) if down * across > 1 else value


def _in_patches(graph: Recording, view: View) -> View:
    """Returns the same numbers as a view of the map's space-to-depth form."""
    size = isqrt(view.area // prod(view.shape[2:]))
    if size < 2 or any(side % size for side in view.value.shape[1:]):
        raise Unsupported("of a tensor that mixes channels and pixels")
    old = torch.nn.functional.pixel_unshuffle(View(view.value).positions, size).flatten()
    return View(graph.add(view.value, ops.SpaceToDepth(size)), old.argsort()[view.positions].int())


def _same_along(tensor: Tensor, axis: int) -> bool:
    return bool((tensor == tensor.narrow(axis, 0, 1)).all())
