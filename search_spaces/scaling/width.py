"""Multiplies a network's channel counts.

Each count that a layer chooses is an unknown, and layers that chose the same count share one. Every
node's channels are then a linear form of the unknowns. Sums tie forms together, and groups and
slices need them divisible, so only some unknowns are free, each in steps of its own.
"""

from dataclasses import replace
from fractions import Fraction
from math import gcd, lcm

from search_spaces.blocks.layers import round_channels
from search_spaces.graph import ops
from search_spaces.graph.builder import Value
from search_spaces.graph.network import Network, Node
from search_spaces.graph.ops import Op, Shape
from search_spaces.graph.rewriting import rewritten, with_channels

Form = dict[int, Fraction]  # It maps each unknown, named by its original count, to a coefficient.

_FIXED = 0  # This key holds the constant term: the image's channels and the classes do not scale.
# Vector kernels run fastest on multiples of 8 channels, to which the MobileNet papers round too.
CHANNEL_MULTIPLE = 8


class Widths:
    """Analyses a network's channel counts once, so that it can be scaled by many factors."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._tied: dict[int, Form] = {}
        self._whole: list[Form] = []  # These forms must come out as whole numbers.
        self._forms: list[Form] = [{_FIXED: Fraction(network.input[0])}]
        for position, node in enumerate(network.nodes[1:], start=1):
            self._forms.append(self._form(node, position == network.classifier))
        self._forms = [self._solved(form) for form in self._forms]
        self._steps = self._find_steps()

    def _find_steps(self) -> dict[int, int]:
        # Zero-padded shortcuts need their counts to keep their order, so those share one step.
        padded = {
            count
            for position, node in enumerate(self.network.nodes)
            if isinstance(node.op, ops.Widen)
            for count in self._forms[position] | self._forms[node.inputs[0]]
        }
        steps: dict[int, int] = {}
        for form in [*self._forms, *map(self._solved, self._whole)]:
            for count, share in form.items():
                step = steps.get(
                    count, gcd(CHANNEL_MULTIPLE, *(padded if count in padded else [count]))
                )
                steps[count] = lcm(step, share.denominator)
        return steps | dict.fromkeys(padded, lcm(*(steps[count] for count in padded - {_FIXED})))

    def scaled(self, factor: float, input: Shape | None = None) -> Network:
        nodes = self.network.nodes
        counts = {
            count: count if factor == 1 else round_channels(count * factor, step)
            for count, step in self._steps.items()
        } | {_FIXED: 1}

        def change(position: int, x: Value) -> Op:
            op = nodes[position].op
            source = self.network.source_shape(nodes[position])
            if isinstance(op, ops.Slice):
                return ops.Slice(*(end * x.channels // source[0] for end in (op.start, op.stop)))
            if isinstance(op, ops.Conv) and keeps_group_width(op, source):
                return with_same_group_width(op, source, x)
            if isinstance(op, ops.Conv | ops.Linear | ops.Widen):
                form = self._forms[position]
                return with_channels(op, int(sum(counts[key] * form[key] for key in form)))
            return op

        return rewritten(self.network, change, input)

    def _form(self, node: Node, is_classifier: bool) -> Form:
        op = node.op
        channels = node.shape[0]
        source = self.network.source_shape(node)
        first = self._forms[node.inputs[0]]
        if isinstance(op, ops.Concat):
            return _sum([(1, self._forms[at]) for at in node.inputs])
        if len(node.inputs) > 1:
            nodes = self.network.nodes
            full = [self._forms[at] for at in node.inputs if nodes[at].shape[0] == channels]
            for other in full[1:]:
                self._tie(full[0], other)
            return full[0]
        form = _sum([(Fraction(channels, source[0]), first)])
        if isinstance(op, ops.Conv) and keeps_group_width(op, source):
            self._whole.append(_sum([(Fraction(op.groups, source[0]), first)]))
            return form
        if is_classifier or channels == 1 or isinstance(op, ops.ChannelPool):
            form = {_FIXED: Fraction(channels)}
        elif isinstance(op, ops.Conv | ops.Linear | ops.Widen):
            form = {channels: Fraction(1)}
        match op:
            case ops.ChannelPool(groups=n):
                self._whole.append(_sum([(Fraction(1, n), first)]))
            case ops.Slice(start):
                self._whole.append(_sum([(Fraction(start, source[0]), first)]))
            case ops.Conv(groups=n) | ops.Shuffle(n) | ops.GroupNorm(n) | ops.Softmax(n) if n > 1:
                self._whole += [_sum([(Fraction(1, n), side)]) for side in (first, form)]
        return form

    def _tie(self, form: Form, other: Form) -> None:
        """Makes two forms equal by solving for the largest unknown, usually the sum of the rest."""
        if form == other:
            return
        rest = self._solved(_sum([(1, form), (-1, other)]))
        if rest:
            count = max(rest)
            self._tied[count] = _sum([(-1 / rest.pop(count), rest)])

    def _solved(self, form: Form) -> Form:
        while not self._tied.keys().isdisjoint(form):
            form = _sum([(form[key], self._tied.get(key, {key: Fraction(1)})) for key in form])
        return form


def keeps_group_width(op: ops.Conv, source: Shape) -> bool:
    """Returns whether scaling changes the number of groups, and not their width.

    The smaller of the two stays, since that allows the finest steps.
    """
    return op.is_depthwise(source) or (op.channels == source[0] < op.groups**2)


def with_same_group_width(op: ops.Conv, source: Shape, x: Value) -> ops.Conv:
    """Adapts a convolution that read `source` to read `x`, with groups as wide as they were."""
    channels, groups = (count * x.channels // source[0] for count in (op.channels, op.groups))
    return replace(op, channels=channels, groups=groups)


def _sum(terms: list[tuple[Fraction | int, Form]]) -> Form:
    total: Form = {}
    for factor, form in terms:
        for key, share in form.items():
            total[key] = total.get(key, 0) + factor * share
    return {key: share for key, share in total.items() if share}
