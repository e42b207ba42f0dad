"""Builds a network by applying primitives and blocks to values."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Concatenate, ParamSpec

from search_spaces.errors import InputError
from search_spaces.graph.names import checked_name
from search_spaces.graph.network import Auxiliary, Network, Node
from search_spaces.graph.ops import Add, Input, Multiply, Op, Shape

P = ParamSpec("P")

MAX_NODES = 20_000
MAX_SCOPE_DEPTH = 16


@dataclass(slots=True)
class _Draft:
    nodes: list[Node]
    blocks: dict[str, str] = field(default_factory=dict)
    auxiliaries: list[Auxiliary] = field(default_factory=list)
    taken: set[str] = field(default_factory=set)
    prefix: str = ""

    def claim(self, name: str) -> str:
        path = self.prefix + checked_name(name)
        if path in self.taken:
            raise InputError(f"two layers are named {path!r}; rename one")
        self.taken.add(path)
        return path

    def enter(self, name: str, kind: str | None) -> None:
        path = self.claim(name)
        if path.count(".") >= MAX_SCOPE_DEPTH:
            raise InputError(f"{path} is nested in more than {MAX_SCOPE_DEPTH} scopes")
        if kind:
            self.blocks[path] = checked_name(kind)
        self.prefix = path + "."


class Value:
    """A value is the output of one node in a network under construction."""

    __slots__ = ("_draft", "position", "shape")

    def __init__(self, draft: _Draft, position: int, shape: Shape) -> None:
        self._draft = draft
        self.position = position
        self.shape = shape

    @property
    def channels(self) -> int:
        return self.shape[0]

    @property
    def op(self) -> Op:
        """Returns the operation that made this value."""
        return self._draft.nodes[self.position].op

    def apply(self, name: str, op: Op, *others: "Value") -> "Value":
        """Adds a node that reads this value, then `others`."""
        draft = self._draft
        path = draft.claim(name)
        if not isinstance(op, Op):
            raise InputError(f"{path}: give a primitive from nas.ops, not {type(op).__name__}")
        if len(others) + 1 != op.arity and not (op.arity is None and others):
            raise InputError(
                f"{path}: {type(op).__name__} takes {op.arity or '2 or more'} input(s)"
            )
        if len(draft.nodes) > MAX_NODES:
            raise InputError(f"a network may have at most {MAX_NODES:,} nodes")
        inputs, shapes = [self.position], [self.shape]
        for other in others:
            inputs.append(other.position)
            shapes.append(other.shape)
        try:
            shape = op.shape(*shapes)
        except InputError as error:
            raise type(error)(f"{path}: {error}") from None
        except TypeError:
            raise InputError(f"{path}: {op} needs pairs, such as (3, 3), for its sizes") from None
        if type(shape[0]) is not int:
            raise InputError(f"{path}: channels must be a whole number, not {shape[0]!r}")
        draft.nodes.append(Node(path, op, tuple(inputs), shape))
        return Value(draft, len(draft.nodes) - 1, shape)

    def __add__(self, other: "Value") -> "Value":
        return self._joined("sum", Add(), other)

    def __mul__(self, other: "Value") -> "Value":
        return self._joined("product", Multiply(), other)

    def _joined(self, role: str, op: Op, other: "Value") -> "Value":
        if not isinstance(other, Value):
            raise InputError(f"a {role} needs two values; for a constant, apply nas.ops.Affine")
        names = (f"{role}{number}" for number in count(1))
        name = next(name for name in names if self._draft.prefix + name not in self._draft.taken)
        return self.apply(name, op, other)

    @contextmanager
    def scope(self, name: str, kind: str | None = None) -> Iterator[None]:
        """Puts the nodes added meanwhile under `name`.

        With a `kind` it is a block, or else a stage.
        """
        draft = self._draft
        outer = draft.prefix
        draft.enter(name, kind)
        try:
            yield
        finally:
            draft.prefix = outer

    def auxiliary(self, head: Callable[["Value"], "Value"], weight: float = 0.3) -> None:
        """Adds an auxiliary classifier, `head`, which is trained on this feature map."""
        logits = head(start(self.shape))
        self._draft.auxiliaries.append(Auxiliary(self.position, logits.finish(), float(weight)))

    def finish(self) -> Network:
        """Returns the network whose logits are this value.

        Nodes that do not feed it are dropped.
        """
        if len(self.shape) != 1:
            raise InputError(f"a network must end in one logit per class, not in {self.shape}")
        nodes, blocks, auxiliaries = self._draft.nodes, self._draft.blocks, self._draft.auxiliaries
        if any(
            auxiliary.head.classes != self.channels or auxiliary.head.auxiliaries
            for auxiliary in auxiliaries
        ):
            raise InputError(f"an auxiliary head must be a plain one of {self.channels} classes")
        live = {self.position}
        for position in range(self.position, 0, -1):
            if position in live:
                live.update(nodes[position].inputs)
        if len(live) < len(nodes):
            moved = {old: new for new, old in enumerate(sorted(live))}
            nodes = [
                nodes[old]._replace(inputs=tuple(moved[source] for source in nodes[old].inputs))
                for old in moved
            ]
            auxiliaries = [
                auxiliary._replace(source=moved[auxiliary.source])
                for auxiliary in auxiliaries
                if auxiliary.source in live
            ]
        return Network(tuple(nodes), dict(blocks), tuple(auxiliaries))


def start(shape: Shape) -> Value:
    """Returns the input of a new network, for C×H×W images."""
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


class Replay:
    """Adds nodes by their whole dotted names, with every check that blocks get."""

    def __init__(self, input: Value, blocks: Mapping[str, str]) -> None:
        self.input = input
        self.blocks = dict(blocks)

    def add(self, name: str, op: Op, inputs: Iterable[Value]) -> Value:
        first, *others = inputs
        return first.apply(self.enter(name), op, *others)

    def enter(self, name: str) -> str:
        """Moves into the scopes of a dotted name, and returns its last part."""
        draft = self.input._draft
        while not name.startswith(draft.prefix):
            draft.prefix = draft.prefix[: draft.prefix.rfind(".", 0, -1) + 1]
        *scopes, role = name.removeprefix(draft.prefix).split(".")
        for scope in scopes:
            draft.enter(scope, self.blocks.get(draft.prefix + scope))
        return role
