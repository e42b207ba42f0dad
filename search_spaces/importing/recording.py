"""Keeps the nodes traced so far, and names them after the submodules that made them."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from search_spaces.graph import ops
from search_spaces.graph.builder import MAX_SCOPE_DEPTH, Replay, Value, start
from search_spaces.graph.names import is_reserved
from search_spaces.graph.network import Network, Node


class Unsupported(Exception):
    """The graph has no form for this call. The message, if any, says what about it."""


@dataclass(eq=False)
class Call:
    """Describes one call of one submodule."""

    path: str  # This is its name from the root, as `named_modules` gives it.
    name: str  # This is its name within its caller.
    kind: str | None  # A mere container has no kind.


Place = tuple[Call, ...]


class Recording:
    def __init__(self, shape: ops.Shape) -> None:
        self.calls: list[Call] = []  # These calls are under way, the outermost first.
        self.result_shape: ops.Shape = ()  # The call being recorded gave this shape.
        self.inputs: dict[int, list[Value]] = {}  # It holds each node's inputs, by position.
        self._places: dict[str, Place] = {}
        self._weights: dict[str, dict[str, Tensor]] = {}
        self.image = self.add(start(shape), ops.Normalize())

    def add(self, x: Value, op: ops.Op, *others: Value, **weights: Tensor | None) -> Value:
        name = f"n{len(self._places)}"
        self._places[name] = tuple(self.calls[: MAX_SCOPE_DEPTH - 1])
        self._weights[name] = {role: value for role, value in weights.items() if value is not None}
        result = x.apply(name, op, *others)
        self.inputs[result.position] = [x, *others]
        return result

    def finish(self, logits: Value) -> tuple[Network, dict[str, Tensor]]:
        """Returns the network, and those of its weights that the traced module determines."""
        draft = logits.finish()
        nodes = draft.nodes[1:]
        places = _without_containers(draft, [self._places[node.name] for node in nodes])
        names, kinds = _names(nodes, places)
        replay = Replay(start(draft.input), kinds)
        values = [replay.input]
        weights = {}
        for node, name in zip(nodes, names, strict=True):
            values.append(replay.add(name, node.op, [values[source] for source in node.inputs]))
            for role, value in self._weights[node.name].items():
                weights[f"{name}.{role}"] = value.detach()
        return values[-1].finish(), weights


def _without_containers(network: Network, places: list[Place]) -> list[Place]:
    """Dissolves outer modules, like `features`, that would make most of the network one stage."""
    while counts := Counter(place[0] for place in places if place):
        outer, count = counts.most_common(1)[0]
        inside = [at for at, place in enumerate(places) if place[:1] == (outer,)]
        before, after = network.nodes[inside[0]].shape, network.nodes[inside[-1] + 1].shape
        # A container holds half of the nodes and shrinks the map threefold (chosen by hand).
        if 2 * count < len(places) or max(before[1:], default=1) < 3 * max(after[1:], default=1):
            break
        for inner in {place[1] for place in places if place[1:] and place[0] is outer}:
            inner.name = f"{outer.name}.{inner.name}" if inner.name[:1].isdigit() else inner.name
        places = [place[1:] if place[:1] == (outer,) else place for place in places]
    return places


def _names(nodes: tuple[Node, ...], places: list[Place]) -> tuple[list[str], dict[str, str]]:
    """Returns each node's name and each scope's kind. A call that made one node names it."""
    sizes = Counter(call for place in places for call in place)
    scopes: dict[Any, str] = {}
    taken = {"input", "classes", "preprocess"}  # An exported model has the last two itself.
    kinds, names = {}, []

    def claim(prefix: str, wanted: str) -> str:
        name = base = prefix + _identifier(wanted)
        number = 1
        while name in taken:
            number += 1
            name = f"{base}_{number}"
        taken.add(name)
        return name

    for node, place in zip(nodes, places, strict=True):
        prefix = ""
        role = (
            node.op.function if isinstance(node.op, ops.Activation) else snake_case(type(node.op))
        )
        for call in place:
            if sizes[call] == 1:
                role = call.name
                break
            if call not in scopes:
                scopes[call] = claim(prefix, call.name)
                if call.kind:
                    kinds[scopes[call]] = _identifier(call.kind)
            prefix = scopes[call] + "."
        names.append(claim(prefix, role))
    return names, kinds


def snake_case(kind: type) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])", "_", kind.__name__).lower()


def _identifier(name: str) -> str:
    name = re.sub(r"\W", "_", re.sub(r"(?<=\D)\.(?=\d)", "", name), flags=re.ASCII).strip("_")
    if not name[:1].isalpha():
        return f"layer{name}"
    return f"the_{name}" if is_reserved(name) else name
