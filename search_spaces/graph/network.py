"""Defines the immutable, shape-checked graph."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from search_spaces.graph.ops import Affine, Conv, Linear, Op, Shape
from search_spaces.graph.ops.base import signature


class Node(NamedTuple):
    name: str  # It gives the scopes, then the role, as in "stage2.block1.depthwise.conv".
    op: Op
    inputs: tuple[int, ...]  # These are the positions of earlier nodes.
    shape: Shape


class Auxiliary(NamedTuple):
    """An auxiliary classifier reads an inner map. It adds to the loss, but to no cost or export."""

    source: int  # This is the position of the feature map that it reads.
    head: "Network"
    weight: float  # Its loss is multiplied by this.


@dataclass(frozen=True)
class Network:
    """A network holds its nodes in the order they run, from the input to the logits.

    No node is dead. Make a network with `builder.start` and `Value.finish`, which check all that.
    """

    nodes: tuple[Node, ...]
    blocks: Mapping[str, str] = field(hash=False)  # It maps each block's scope to its kind.
    auxiliaries: tuple[Auxiliary, ...] = ()

    def __repr__(self) -> str:
        return f"<Network {self.fingerprint}: {self.input} to {self.classes} classes>"

    @property
    def input(self) -> Shape:
        return self.nodes[0].shape

    @property
    def classes(self) -> int:
        return self.nodes[-1].shape[0]

    @cached_property
    def classifier(self) -> int | None:
        """Returns the position of the layer that sets the number of classes, if one alone does."""
        for position in range(len(self.nodes) - 1, 0, -1):
            _, op, inputs, shape = self.nodes[position]
            if shape[0] != self.classes or inputs != (position - 1,):
                break
            if isinstance(op, Linear) or (isinstance(op, Conv) and op.groups == 1):
                return position
        return None

    @property
    def classifier_prefixes(self) -> tuple[str, ...]:
        """Returns the prefixes of the state dict's keys that depend on the number of classes."""
        return tuple(f"{node.name}." for node in self.nodes[self.classifier or len(self.nodes) :])

    @cached_property
    def unneeded(self) -> frozenset[int]:
        """Returns the positions of products with zero, and of the nodes that feed only those."""
        zeros = {
            at
            for at, (_, op, _, _) in enumerate(self.nodes)
            if type(op) is Affine and op == Affine(0)
        }
        if not zeros:
            return frozenset()
        needed = {len(self.nodes) - 1}
        for position in range(len(self.nodes) - 1, 0, -1):
            if position in needed:
                needed.update({*self.nodes[position].inputs} - zeros)
        return frozenset(range(len(self.nodes))) - needed

    def source_shape(self, node: Node) -> Shape:
        """Returns the shape of the node's first input."""
        return self.nodes[node.inputs[0]].shape

    def readers(self) -> list[list[int]]:
        """Returns, for each node, the positions of the nodes that read it."""
        readers: list[list[int]] = [[] for _ in self.nodes]
        for position, node in enumerate(self.nodes):
            for source in node.inputs:
                readers[source].append(position)
        return readers

    def last_readers(self) -> dict[int, int]:
        """Returns, for each node but the output, the position of the last node that reads it."""
        return {source: at for at, node in enumerate(self.nodes) for source in node.inputs}

    @cached_property
    def fingerprint(self) -> str:
        """Returns a hash of the structure and input shape, which ignores names and node order."""
        order = [len(self.nodes) - 1]
        rank = {order[0]: 0}
        lines = [repr(self.input)]
        for position in order:  # The list grows, as a breadth-first walk back from the output.
            node = self.nodes[position]
            for source in node.inputs:
                if source not in rank:
                    rank[source] = len(order)
                    order.append(source)
            lines.append(f"{signature(node.op)}{[rank[source] for source in node.inputs]}")
        for source, head, weight in self.auxiliaries:
            lines.append(f"{rank[source]} {head.fingerprint} {weight}")
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]
