"""These primitives have several inputs.

The first is the main path: a branch, say, before its shortcut.
"""

from dataclasses import dataclass
from typing import ClassVar

from search_spaces.errors import Unbuildable
from search_spaces.graph.ops.base import Op, Shape, feature_map
from search_spaces.graph.ops.pointwise import check_rate


@dataclass(frozen=True, slots=True)
class Elementwise(Op):
    """Combines inputs number by number.

    An input with one value per channel or per pixel is broadcast, as is one row or column.
    """

    arity: ClassVar[int | None] = 2

    def shape(self, *inputs: Shape) -> Shape:
        result = inputs[0]
        for other in inputs[1:]:
            if other == result:
                continue
            result = tuple(map(max, result, other))
            spread = [(1, *result[1:]), (result[0], *[1] * (len(result) - 1))]
            if len(result) == 3:
                spread += [(*result[:2], 1), (result[0], 1, result[2])]
            if any(shape != result and shape not in spread for shape in inputs):
                shapes = " and ".join(map(str, inputs))
                raise Unbuildable(f"cannot {type(self).__name__.lower()} shapes {shapes}")
        return result


@dataclass(frozen=True, slots=True)
class Add(Elementwise):
    arity: ClassVar[int | None] = None


@dataclass(frozen=True, slots=True)
class Subtract(Elementwise):
    pass


@dataclass(frozen=True, slots=True)
class Multiply(Elementwise):
    pass


@dataclass(frozen=True, slots=True)
class Divide(Elementwise):
    pass


@dataclass(frozen=True, slots=True)
class Maximum(Elementwise):
    pass


@dataclass(frozen=True, slots=True)
class Join(Op):
    """Averages its inputs, as in FractalNet.

    In training each input is left out at rate `drop`, but never all of them.
    """

    drop: float = 0.0
    arity: ClassVar[int | None] = None

    def shape(self, *inputs: Shape) -> Shape:
        check_rate(self.drop)
        if len(set(inputs)) > 1:
            raise Unbuildable(f"cannot join shapes {' and '.join(map(str, inputs))}")
        return feature_map(self, inputs[0])


@dataclass(frozen=True, slots=True)
class Concat(Op):
    """Concatenates its inputs along the channels."""

    arity: ClassVar[int | None] = None
    in_place: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        if len({shape[1:] for shape in inputs}) > 1:
            raise Unbuildable(f"cannot concatenate shapes {' and '.join(map(str, inputs))}")
        return (sum(shape[0] for shape in inputs), *inputs[0][1:])
