"""Building a network by applying primitives and blocks to values."""

import functools
import keyword
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Concatenate, ParamSpec

from search_spaces.errors import InputError
from search_spaces.graph.network import Network, Node
from search_spaces.graph.ops import Input, Op, Shape

P = ParamSpec("P")

_MODULE_ATTRIBUTES = {"forward", "feature_maps", "network", "train", "training", "eval", "apply"}
_MODULE_ATTRIBUTES |= {"to", "type", "half", "float", "double", "children", "modules", "parameters"}


@functools.cache
def checked_name(name: str) -> str:
    """Names become attributes in generated source, so nothing but identifiers may pass."""
    if not (name.isascii() and name.isidentifier()) or name[0] == "_":
        raise InputError(f"{name!r} cannot name a layer; use letters, digits and underscores")
    if keyword.iskeyword(name) or name in _MODULE_ATTRIBUTES:
        raise InputError(f"{name!r} cannot name a layer, since Python or PyTorch uses that name")
    return name


@dataclass(slots=True)
class _Draft:
    nodes: list[Node]
    blocks: dict[str, str] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)
    prefix: str = ""

    def claim(self, name: str) -> str:
        path = self.prefix + checked_name(name)
        if path in self.taken:
            raise InputError(f"two layers are named {path!r}; rename one")
        self.taken.add(path)
        return path


class Value:
    """The output of one node in a network under construction."""

    __slots__ = ("_draft", "_position", "shape")

    def __init__(self, draft: _Draft, position: int, shape: Shape) -> None:
        self._draft = draft
        self._position = position
        self.shape = shape

    @property
    def channels(self) -> int:
        return self.shape[0]

    def apply(self, name: str, op: Op, *others: "Value") -> "Value":
        """Adds a node that reads this value, then `others`."""
        draft = self._draft
        path = draft.claim(name)
        if len(others) + 1 != op.arity:
            raise InputError(f"{path}: {type(op).__name__} takes {op.arity} input(s)")
        inputs, shapes = [self._position], [self.shape]
        for other in others:
            inputs.append(other._position)
            shapes.append(other.shape)
        try:
            shape = op.shape(*shapes)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        draft.nodes.append(Node(path, op, tuple(inputs), shape))
        return Value(draft, len(draft.nodes) - 1, shape)

    @contextmanager
    def scope(self, name: str, kind: str | None = None) -> Iterator[None]:
        """Puts the nodes added meanwhile under `name`: a stage or, with a `kind`, a block."""
        draft = self._draft
        outer, path = draft.prefix, draft.claim(name)
        if kind:
            draft.blocks[path] = checked_name(kind)
        draft.prefix = path + "."
        try:
            yield
        finally:
            draft.prefix = outer

    def finish(self) -> Network:
        """The network whose logits are this value. Nodes that do not feed it are dropped."""
        if len(self.shape) != 1:
            raise InputError(f"a network must end in one logit per class, not in {self.shape}")
        nodes = self._draft.nodes
        live = {self._position}
        for position in range(self._position, 0, -1):
            if position in live:
                live.update(nodes[position].inputs)
        if len(live) < len(nodes):
            moved = {old: new for new, old in enumerate(sorted(live))}
            nodes = [
                nodes[old]._replace(inputs=tuple(moved[source] for source in nodes[old].inputs))
                for old in moved
            ]
        return Network(tuple(nodes), dict(self._draft.blocks))


def start(shape: Shape) -> Value:
    """The input of a new network, for C×H×W images."""
    if len(shape) != 3 or min(shape) < 1:
        raise InputError(f"an input is three positive sizes, C×H×W, not {shape}")
    return Value(_Draft([Node("input", Input(), (), shape)], taken={"input"}), 0, shape)


def block(
    function: Callable[Concatenate[Value, P], Value],
) -> Callable[Concatenate[Value, str, P], Value]:
    """Turns `f(x, …)` into `f(x, name, …)`, whose nodes go in a scope of their own."""

    def scoped(x: Value, name: str, /, *args: P.args, **kwargs: P.kwargs) -> Value:
        with x.scope(name, function.__name__):
            return function(x, *args, **kwargs)

    functools.update_wrapper(scoped, function)
    return scoped
