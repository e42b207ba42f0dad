"""Records sums, products, reductions and concatenations of traced tensors of any shape."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from typing import Any

import torch
from torch import Tensor

from search_spaces.graph import ops
from search_spaces.graph.builder import Value
from search_spaces.importing.layers import pointwise
from search_spaces.importing.layouts import (
    View,
    as_map,
    select_channels,
    simplified,
    to_map,
    unflattened,
)
from search_spaces.importing.recording import Recording, Unsupported

Operand = View | Tensor | float
Axes = int | Sequence[int] | None


def _unexpanded(view: View) -> View:
    """Returns the plain map, if the view only repeats its one row or column."""
    plain = View(view.value)
    if len(view.shape) != 4 or 1 not in plain.shape[2:] or view.area == 1:
        return view
    fits = all(size in (1, full) for size, full in zip(plain.shape, view.shape, strict=True))
    return plain if fits and bool((plain.positions == view.positions).all()) else view


def _combine(op: ops.Op, graph: Recording, a: View, b: View) -> View:
    """Records an elementwise operation on two traced tensors."""
    if a.shape == b.shape and (a.moved is None or b.moved is None):
        a, b = (view if view.moved is None else _unexpanded(view) for view in (a, b))
    if a.moved is None and b.moved is None and len(a.shape) == len(b.shape):
        return View(graph.add(a.value, op, b.value))
    views = (a, b)
    positions = torch.broadcast_tensors(a.positions, b.positions)
    channels = [at // view.area for at, view in zip(positions, views, strict=True)]
    pixels = [at % view.area for at, view in zip(positions, views, strict=True) if view.area > 1]
    pixel = pixels[0] if pixels else torch.zeros_like(channels[0])
    area = max(a.area, b.area)
    # Each pair of channels that meet makes one channel of the result.
    keys = channels[0].long() * b.value.channels + channels[1]
    pairs = keys[pixel == 0].unique()
    if len(pairs) * area != keys.numel() or not all(torch.equal(other, pixel) for other in pixels):
        raise Unsupported("of tensors whose pixels do not line up")
    first, second = (
        to_map(graph, view.value)
        if view.value.channels == 1
        else select_channels(graph, to_map(graph, view.value), wanted.tolist())
        for view, wanted in ((a, pairs // b.value.channels), (b, pairs % b.value.channels))
    )
    pair_index = torch.searchsorted(pairs, keys.contiguous(), out_int32=True)
    return simplified(graph, graph.add(first, op, second), pair_index * area + pixel)


def _with_constant(
    kind: type[ops.PerChannel], graph: Recording, x: View, other: Tensor | float
) -> View:
    is_gain = kind is ops.Gain
    if not isinstance(other, Tensor):
        op = ops.Affine(factor=float(other)) if is_gain else ops.Affine(offset=float(other))
        return x if op == ops.Affine() else pointwise(graph, x, op)
    other = other.detach().float()
    channels, spread = torch.broadcast_tensors(x.positions // x.area, other)
    weight = other.flatten()
    if len(weight) > 1:
        weight = torch.zeros(x.value.channels).index_put_((channels,), spread)
    if channels.shape != x.shape:
        raise Unsupported("with a constant that is larger than the tensor")
    if torch.equal(weight.expand(x.value.channels)[channels], spread):
        stored = {"weight" if is_gain else "bias": weight}
        return View(graph.add(x.value, kind(shared=other.numel() == 1), **stored), x.moved)
    if is_gain and x.moved is None and bool((spread == spread[0, 0]).all()):
        return View(graph.add(x.value, ops.Mask(), mask=spread[0, 0]))
    raise Unsupported("with a constant that differs from pixel to pixel")


def _commuting(
    op: ops.Op, kind: type[ops.PerChannel], graph: Recording, a: Operand, b: Operand
) -> View:
    if isinstance(a, View):
        return (
            _combine(op, graph, a, b) if isinstance(b, View) else _with_constant(kind, graph, a, b)
        )
    assert isinstance(b, View)
    return _with_constant(kind, graph, b, a)


def multiply(graph: Recording, a: Operand, other: Operand) -> View:
    return _commuting(ops.Multiply(), ops.Gain, graph, a, other)


def _times(graph: Recording, x: Operand, factor: float) -> Operand:
    return multiply(graph, x, factor) if isinstance(x, View) else x * factor


def add(graph: Recording, a: Operand, other: Operand, alpha: float = 1) -> View:
    return _commuting(ops.Add(), ops.Bias, graph, a, _times(graph, other, alpha))


def subtract(graph: Recording, a: Operand, other: Operand, alpha: float = 1) -> View:
    if isinstance(a, View) and isinstance(other, View) and alpha == 1:
        return _combine(ops.Subtract(), graph, a, other)
    return add(graph, a, other, -alpha)


def divide(graph: Recording, a: Operand, other: Operand) -> View:
    if not isinstance(other, View):
        return multiply(graph, a, 1 / other)
    if isinstance(a, View):
        return _combine(ops.Divide(), graph, a, other)
    return multiply(graph, pointwise(graph, other, ops.Power(-1)), a)


def _axes(x: View, dim: Axes) -> list[int]:
    axes = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return sorted({axis % len(x.shape) for axis in axes})


def _groups(x: View, axes: list[int]) -> Tensor:
    """Returns one row of input positions for each element of a reduction's result."""
    last = list(range(-len(axes), 0))
    return x.positions.movedim(axes, last).reshape(-1, prod(x.shape[axis] for axis in axes))


def _spans_pixels(x: View, groups: Tensor) -> bool:
    return bool((groups % x.area != groups[:, :1] % x.area).any())


def _across_channels(value: Value, groups: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the sets of channels that the rows span, and each row's position in the result."""
    area = prod(value.shape[1:])
    channels, pixels = groups // area, groups % area
    sets = channels[pixels[:, 0] == 0]
    number = torch.zeros(value.channels, dtype=torch.int32)
    number[sets[:, 0]] = torch.arange(len(sets), dtype=torch.int32)
    set_index = number[channels[:, 0]]
    lined_up = len(sets) * area == len(groups) and bool((pixels == pixels[:, :1]).all())
    if not (lined_up and torch.equal(sets[set_index], channels)):
        raise Unsupported("over some of the pixels")
    return sets, set_index * area + pixels[:, 0]


def reduction(
    kind: str, graph: Recording, x: View, dim: Axes = None, keepdim: bool = False
) -> View:
    """Records a mean or a maximum over some axes. `kind` is "average" or "max"."""
    axes = _axes(x, dim)
    shape = [1 if at in axes else n for at, n in enumerate(x.shape) if keepdim or at not in axes]
    if x.moved is None and len(x.shape) == 4 and axes in ([2], [3]) and min(x.shape[2:]) > 1:
        window = (x.shape[2], 1) if axes == [2] else (1, x.shape[3])
        value = graph.add(x.value, ops.Pool(kind, window, window))
        return simplified(graph, value, View(value).positions.view(shape))

    value = x.value
    groups = _groups(x, axes)
    if _spans_pixels(x, groups):
        if groups.shape[1] % x.area:
            raise Unsupported("over some of the pixels")
        whole = groups.sort(1).values.view(len(groups), -1, x.area)
        if bool((whole // x.area != whole[:, :, :1] // x.area).any()):
            raise Unsupported("over some of the pixels")
        value = graph.add(value, ops.GlobalPool(kind))
        groups = whole[:, :, 0] // x.area
    if groups.shape[1] == 1:
        return simplified(graph, value, groups.view(shape))

    sets, positions = _across_channels(value, groups)
    if sets.shape[1] > 2 and bool((sets.diff() == 1).all()):
        value = select_channels(graph, value, sets.flatten().tolist())
        value = graph.add(value, ops.ChannelPool(kind, len(sets)))
    else:
        parts = [select_channels(graph, value, column) for column in sets.T.tolist()]
        if kind == "max":
            value = reduce(lambda a, b: graph.add(a, ops.Maximum(), b), parts)
        else:
            value = graph.add(
                graph.add(parts[0], ops.Add(), *parts[1:]), ops.Affine(1 / len(parts))
            )
    return simplified(graph, value, positions.view(shape))


def total(graph: Recording, x: View, dim: Axes = None, keepdim: bool = False) -> View:
    count = prod(x.shape[axis] for axis in _axes(x, dim))
    mean = reduction("average", graph, x, dim, keepdim)
    if mean.value.op == ops.Affine(1 / count) and mean.value is not x.value:
        return View(graph.inputs[mean.value.position][0], mean.moved)
    return multiply(graph, mean, count)


def maximum(graph: Recording, x: View, dim: Any = None, keepdim: bool = False) -> View:
    if isinstance(dim, View):
        return _combine(ops.Maximum(), graph, x, dim)
    if isinstance(dim, Tensor):
        excess = pointwise(graph, subtract(graph, x, dim), ops.Activation("relu"))
        return add(graph, excess, dim)
    return reduction("max", graph, x, dim, keepdim)


def softmax(
    log: bool, graph: Recording, x: View, dim: int | None = None, *_: Any, **__: Any
) -> View:
    axes = _axes(x, 1 if dim is None else dim)
    groups = _groups(x, axes)
    if _spans_pixels(x, groups) and not log:
        y = subtract(graph, x, reduction("max", graph, x, axes, keepdim=True))
        y = pointwise(graph, y, ops.Activation("exp"))
        return divide(graph, y, total(graph, y, axes, keepdim=True))
    sets = _across_channels(x.value, groups)[0]
    order = sets.T.flatten()
    op = ops.Softmax(sets.shape[1] if len(sets) > 1 else 0, log)
    value = graph.add(select_channels(graph, x.value, order.tolist()), op)
    place = torch.zeros(x.value.channels, dtype=torch.int32)
    place[order] = torch.arange(len(order), dtype=torch.int32)
    return simplified(graph, value, place[x.positions // x.area] * x.area + x.positions % x.area)


def joined(
    join: Callable[..., Tensor], graph: Recording, tensors: Sequence[Operand], dim: int = 0
) -> View:
    """Records a call of `join`, which is `torch.cat` or `torch.stack`."""
    views = [tensor for tensor in tensors if isinstance(tensor, View)]
    if len(views) < len(tensors):
        raise Unsupported("with a constant")
    plain = all(view.moved is None for view in views) and dim % len(views[0].shape) == 1
    if plain and join is torch.cat:
        first, *others = (view.value for view in views)
        return View(graph.add(first, ops.Concat(), *others) if others else first)
    first, *others = values = [to_map(graph, view.value) for view in views]
    if len({value.shape[1:] for value in values}) > 1:
        raise Unsupported("along the height or width")
    offsets = torch.tensor([0, *(prod(value.shape) for value in values)]).cumsum(0).tolist()
    shifted = [view.positions + offset for view, offset in zip(views, offsets, strict=False)]
    value = graph.add(first, ops.Concat(), *others) if others else first
    return simplified(graph, value, join(shifted, dim))


def assigned(graph: Recording, x: View, key: Any, new: Operand) -> View:
    """Records `x[key] = new`."""
    if not isinstance(new, View):
        raise Unsupported("of a constant")
    x, old = View(as_map(graph, x)), as_map(graph, new)
    if old.shape[1:] != x.value.shape[1:]:
        raise Unsupported("to some of the pixels")
    positions = x.positions
    positions[key] = View(old).positions + positions.numel()
    return simplified(graph, graph.add(x.value, ops.Concat(), old), positions)


def rearranged(
    function: Callable[..., Any], graph: Recording, x: View, *args: Any, **options: Any
) -> Any:
    """Records any call that only moves elements about. It may give several tensors."""
    x = unflattened(graph, x)
    others = [argument.positions if isinstance(argument, View) else argument for argument in args]
    moved = function(x.positions.contiguous(), *others, **options)
    if isinstance(moved, Tensor):
        return simplified(graph, x.value, moved)
    return [simplified(graph, x.value, part) for part in moved]


def _reversed(function: Callable[..., View]) -> Callable[..., View]:
    return lambda graph, a, b: function(graph, b, a)


ARITHMETIC: dict[str, Callable[..., View]] = {
    **dict.fromkeys(("add", "radd", "iadd"), add),
    **dict.fromkeys(("mul", "rmul", "imul", "multiply"), multiply),
    **dict.fromkeys(("sub", "isub", "subtract"), subtract),
    **dict.fromkeys(("div", "idiv", "divide", "truediv", "itruediv", "true_divide"), divide),
    **dict.fromkeys(("rdiv", "rtruediv"), _reversed(divide)),
    **dict.fromkeys(("max", "amax", "maximum"), maximum),
    **dict.fromkeys(("cat", "concat", "concatenate"), partial(joined, torch.cat)),
    "rsub": _reversed(subtract),
    "stack": partial(joined, torch.stack),
    "mean": partial(reduction, "average"),
    "sum": total,
    "softmax": partial(softmax, False),
    "log_softmax": partial(softmax, True),
    "setitem": assigned,
}
