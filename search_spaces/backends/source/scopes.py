"""Reads the graph as a tree of scopes, each a list of steps that read earlier steps."""

import inspect
from dataclasses import dataclass, field
from itertools import groupby

from search_spaces.backends import custom_layers
from search_spaces.backends.torch_layers import Layer, Operator, is_thin_and_strided, torch_form
from search_spaces.graph.network import Network, Node
from search_spaces.graph.ops import Activation

# A reference is a step's name ("" for the scope's inputs) and the index of one of its results.
Ref = tuple[str, int]

ACTIVATION = "activation"  # All activations have this callee, and their class as an argument.
NUM_CLASSES = "num_classes"
_HEAD = "head"


@dataclass
class Step:
    name: str
    inputs: tuple[Ref, ...]
    results: int = 1
    callee: str = ""  # It is the name of a class, or an operator's template.
    arguments: dict[str, str] = field(default_factory=dict)  # The values are source text.
    defaults: dict[str, str] = field(default_factory=dict)  # These are the callee's defaults.
    scope: "Scope | None" = None
    spatial: bool = False  # Its result is one feature map.
    takes_list: bool = False  # Its inputs are passed as one list.

    @property
    def is_operator(self) -> bool:
        return "{}" in self.callee


@dataclass
class Scope:
    kind: str | None  # A stage has no kind.
    steps: list[Step]
    arity: int
    outputs: tuple[Ref, ...]
    in_channels: int
    out_channels: int
    takes_list: bool = False  # Its inputs are passed as one list.

    @property
    def is_chain(self) -> bool:
        """Returns whether each step reads only the one before it, as in `nn.Sequential`."""
        refs = [("", 0), *((step.name, 0) for step in self.steps)]
        wiring = [*(step.inputs for step in self.steps), self.outputs]
        return wiring == [(ref,) for ref in refs]


def scope_tree(network: Network) -> Scope:
    nodes = network.nodes
    last_reader = network.last_readers()

    def boundary(span: list[int], path: list[str]) -> tuple[list[int], list[int]]:
        read = dict.fromkeys(source for at in span for source in nodes[at].inputs)
        inputs = [source for source in read if source < span[0]]
        if path == [_HEAD]:
            inputs.sort()
        return inputs, [at for at in span if last_reader.get(at, len(nodes)) > span[-1]]

    def read_scope(span: list[int], path: list[str]) -> Scope:
        inputs, outputs = boundary(span, path)
        refs = {source: ("", index) for index, source in enumerate(inputs)}
        steps = []
        for name, group in groupby(span, lambda at: nodes[at].name.split(".")[len(path)]):
            inner = list(group)
            if nodes[inner[0]].name.count(".") == len(path):
                reads = list(nodes[inner[0]].inputs)
                writes = inner
                step = Step(name, tuple(refs[source] for source in reads))
                _describe_call(step, network, inner[0])
            else:
                reads, writes = boundary(inner, [*path, name])
                step = Step(name, tuple(refs[source] for source in reads), len(writes))
                step.scope = read_scope(inner, [*path, name])
                step.takes_list = step.scope.takes_list
            step.spatial = len(writes) == 1 and len(nodes[writes[0]].shape) == 3
            refs.update({at: (name, index) for index, at in enumerate(writes)})
            steps.append(step)
        return Scope(
            network.blocks.get(".".join(path)),
            steps,
            len(inputs),
            tuple(refs[at] for at in outputs),
            nodes[inputs[0]].shape[0],
            nodes[outputs[0]].shape[0],
            # A head has one argument, so that `nn.Identity()` can always take its place.
            takes_list=path == [_HEAD] and len(inputs) > 1,
        )

    return read_scope(list(range(1, len(nodes))), [])


def source_form(network: Network, node: Node) -> Layer | Operator:
    """Returns the node's PyTorch form, made safe for whatever memory order a user trains in."""
    form = torch_form(network, node)
    if isinstance(form, Layer) and is_thin_and_strided(node.op, network.source_shape(node)):
        return form._replace(kind=custom_layers.ThinStridedConv)
    return form


def is_width(argument: str) -> bool:
    return argument.endswith(("channels", "features", "normalized_shape"))


def _describe_call(step: Step, network: Network, position: int) -> None:
    node = network.nodes[position]
    form = source_form(network, node)
    if not isinstance(form, Layer):
        step.callee = form.template
        return
    is_custom = form.kind.__module__ == custom_layers.__name__
    step.callee = form.kind.__name__ if is_custom else f"nn.{form.kind.__name__}"
    step.arguments = {name: repr(value) for name, value in form.arguments.items()}
    step.defaults = _defaults(form.kind)
    if isinstance(node.op, Activation) and not form.arguments:
        step.callee, step.arguments = ACTIVATION, {ACTIVATION: step.callee}
    elif position >= (network.classifier or len(network.nodes)):
        for name, value in form.arguments.items():
            if is_width(name) and not name.startswith("in_") and value == network.classes:
                step.arguments[name] = NUM_CLASSES


def _defaults(kind: type) -> dict[str, str]:
    parameters = inspect.signature(kind).parameters.values()
    return {
        parameter.name: repr(parameter.default)
        for parameter in parameters
        if parameter.default is not parameter.empty
    }
