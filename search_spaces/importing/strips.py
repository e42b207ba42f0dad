"""Traces a row and a column that are joined end to end, as in coordinate attention.

The graph joins maps only along their channels. But the joined strip passes through layers that act
on each pixel alone, and is then split again. So each call is made on both parts instead, and the
model holds a stand-in. If a call does mix the parts, the comparison with the original shows it.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from search_spaces.errors import InputError
from search_spaces.importing.layouts import View

_JOINS = {"cat", "concat", "concatenate"}
_SPLITS = {"split", "split_with_sizes", "tensor_split", "chunk", "narrow", "getitem"}


class _Strip(NamedTuple):
    parts: list[Tensor]  # Each lies as it does in the graph.
    transposed: list[bool]  # The model transposed these parts, to join them.
    axis: int

    def as_joined(self) -> list[Tensor]:
        return _transposing(self.parts, self.transposed)


class JoinedStrips(TorchFunctionMode):
    """`view_of` gives a traced tensor's view, or else None. `passed` names calls to leave alone."""

    def __init__(self, view_of: Callable[[Tensor], View | None], passed: Container[str]) -> None:
        super().__init__()
        self._view_of, self._passed = view_of, passed
        self._strips = WeakTensorKeyDictionary()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name, options = func.__name__.strip("_"), dict(kwargs or {})
        if name in _JOINS and (strip := self._joined(*args, **options)):
            return self._stand_in(strip)
        strips = [self._strip(argument) for argument in args]
        strip = next(filter(None, strips), None)
        if strip is None or name == "get" or name in self._passed:
            return func(*args, **options)
        if name in _SPLITS:
            pieces = func(*args, **options)
            if isinstance(pieces, Tensor):
                return _part_behind(pieces, strip)
            return tuple(_part_behind(piece, strip) for piece in pieces)
        parts = []
        for index in range(len(strip.parts)):
            pairs = zip(strips, args, strict=True)
            parts.append(func(*(own.parts[index] if own else arg for own, arg in pairs), **options))
        return self._stand_in(strip._replace(parts=parts))

    def _strip(self, argument: Any) -> _Strip | None:
        return self._strips.get(argument) if isinstance(argument, Tensor) else None

    def _joined(self, tensors: Sequence[Tensor], dim: int = 0, **_: Any) -> _Strip | None:
        """Returns None unless these are traced strips, of which one has been transposed."""
        views = [view for view in map(self._view_of, tensors) if view and len(view.shape) == 4]
        if len(views) < len(tensors) or dim % 4 < 2 or views[0].shape[5 - dim % 4] != 1:
            return None
        transposed = [view.moved is not None for view in views]
        if not any(transposed):
            return None
        return _Strip(_transposing(tensors, transposed), transposed, dim % 4)

    def _stand_in(self, strip: _Strip) -> Tensor:
        """Returns a tensor of the joined shape, whose every number is that of its part."""
        numbered = [torch.full(part.shape, float(at)) for at, part in enumerate(strip.as_joined())]
        stand_in = torch.cat(numbered, strip.axis)
        self._strips[stand_in] = strip
        return stand_in


def _transposing(tensors: Sequence[Tensor], chosen: list[bool]) -> list[Tensor]:
    return [x.transpose(2, 3) if turn else x for x, turn in zip(tensors, chosen, strict=True)]


def _part_behind(piece: Tensor, strip: _Strip) -> Tensor:
    part = strip.as_joined()[int(piece.min())]
    if piece.shape != part.shape or piece.min() != piece.max():
        raise InputError("cannot import strips that are split elsewhere than they were joined")
    return part
