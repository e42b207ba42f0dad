"""Writes block classes and the model as source text."""

from collections.abc import Iterator
from inspect import getsource
from itertools import chain, count
from textwrap import indent

from search_spaces.backends import custom_layers
from search_spaces.backends.source.classes import BlockClass, extract_classes
from search_spaces.backends.source.scopes import (
    ACTIVATION,
    NUM_CLASSES,
    Ref,
    Scope,
    Step,
    scope_tree,
    source_form,
)
from search_spaces.backends.torch_layers import Layer
from search_spaces.graph.network import Network

LINE_LENGTH = 100
TAB = "    "
_POSITIONAL = {
    "channels",
    "in_channels",
    "out_channels",
    "in_features",
    "out_features",
    "num_features",
}
# PyTorch's default lets the signal fade through layers that have no norm, as in VGG.
_INITIALIZATION = """
layers = [layer for layer in self.modules() if isinstance(layer, (nn.Conv2d, nn.Linear))]
for layer in layers[:-1]:  # All but the classifier get He initialisation.
    nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")"""


def to_source(network: Network) -> str:
    """Returns class definitions that end with `Model`.

    They need `OrderedDict`, `torch`, `Tensor` and `nn` in scope.
    """
    forms = (source_form(network, node) for node in network.nodes[1:])
    kinds = dict.fromkeys(form.kind for form in forms if isinstance(form, Layer))
    definitions = [
        getsource(kind).rstrip() for kind in kinds if kind.__module__ == custom_layers.__name__
    ]
    root = scope_tree(network)
    definitions += map(_block_class, extract_classes(root).values())
    return "\n\n\n".join([*definitions, _model_class(root, network.classes)]) + "\n"


def _block_class(block: BlockClass) -> str:
    body, conditions = block.body, block.conditions
    parameters = [
        name if default is None else f"{name}={default}"
        for name, default in block.parameters.items()
    ]
    methods = [_constructor(body, parameters, conditions)]
    if not body.is_chain:
        names, lines = _input_names(body), _forward(body, conditions)
        inputs = ", ".join(f"{name}: Tensor" for name in names)
        if body.takes_list:
            inputs = "maps: list[Tensor]"
            lines.insert(0, f"{', '.join(names)} = maps")
        returns = " -> Tensor" if len(body.outputs) == 1 else ""
        methods.append(_method(f"forward(self, {inputs}){returns}", lines))
    return _class(block.name, "nn.Sequential" if body.is_chain else "nn.Module", methods)


def _model_class(root: Scope, class_count: int) -> str:
    stages = [step for step in root.steps if step.spatial and step.callee != "Normalize"]
    backbone = root.steps[: root.steps.index(stages[-1]) + 1] if stages else []
    maps = ['"""Returns the output of each stage by name, for use as a backbone."""', "maps = {}"]
    for step, (target, expression) in zip(backbone, _assignments(root, {}), strict=False):
        maps.append(f"{target} = {expression}")
        if step in stages:
            maps.append(f'maps["{step.name}"] = {target}')
    methods = [
        '"""Maps a batch of images in [0, 1] to logits."""',
        _constructor(root, [f"{NUM_CLASSES}: int = {class_count}"], {})
        + indent(_INITIALIZATION, TAB),
        _method("forward(self, x: Tensor) -> Tensor", _forward(root, {})),
        _method("feature_maps(self, x: Tensor) -> dict[str, Tensor]", [*maps, "return maps"]),
    ]
    return _class("Model", "nn.Module", methods)


def _class(name: str, base: str, members: list[str]) -> str:
    return f"class {name}({base}):\n" + indent("\n\n".join(members), TAB)


def _method(head: str, lines: list[str]) -> str:
    return f"def {head}:\n" + indent("\n".join(lines), TAB)


def _constructor(scope: Scope, parameters: list[str], conditions: dict[str, str]) -> str:
    lines = ["super().__init__()"]
    for step in scope.steps:
        target = f"self.{step.name} = "
        condition = conditions.get(step.name)
        if step.is_operator:
            if condition:
                lines.append(f"{target}{condition}")
        elif not condition:
            lines.append(_construction(target, step, 2))
        else:
            inline = f"{_construction(target, step, 2)} if {condition} else nn.Identity()"
            if "\n" in inline or not _fits(inline, 2):
                built = indent(_construction(target, step, 3), TAB)
                inline = f"if {condition}:\n{built}\nelse:\n{TAB}{target}nn.Identity()"
            lines.append(inline)
    head = _wrapped("def __init__", ["self", *parameters], 1)
    return _method(head.removeprefix("def "), lines)


def _construction(target: str, step: Step, depth: int) -> str:
    if step.scope:
        members = "".join(
            _construction(f"{inner.name}=", inner, depth + 1) + ",\n" for inner in step.scope.steps
        )
        return f"{target}nn.Sequential(OrderedDict(\n{indent(members, TAB)}))"
    if step.callee == ACTIVATION:
        return f"{target}{step.arguments[ACTIVATION]}()"
    arguments = []
    positional = True
    for name, value in step.arguments.items():
        default = step.defaults.get(name)
        positional &= default is None and (name in _POSITIONAL or value == name)
        if value != default:
            arguments.append(value if positional else f"{name}={value}")
    return _wrapped(target + step.callee, arguments, depth)


def _fits(line: str, depth: int) -> bool:
    return len(TAB * depth + line) < LINE_LENGTH


def _wrapped(head: str, arguments: list[str], depth: int) -> str:
    line = f"{head}({', '.join(arguments)})"
    if _fits(line, depth):
        return line
    rows = [f"{arguments[0]},"]
    for argument in arguments[1:]:
        longer = f"{rows[-1]} {argument},"
        if _fits(longer, depth + 1):
            rows[-1] = longer
        else:
            rows.append(f"{argument},")
    return f"{head}(\n" + indent("\n".join(rows), TAB) + "\n)"


def _variables() -> Iterator[str]:
    return chain("xyz", (f"x{number}" for number in count(4)))


def _input_names(scope: Scope) -> list[str]:
    return [name for name, _ in zip(_variables(), range(scope.arity), strict=False)]


def _assignments(scope: Scope, conditions: dict[str, str]) -> list[tuple[str, str]]:
    """Returns a target and an expression for each step, and then for the result.

    A variable is reused once nothing reads its value.
    """
    last_reader = {ref: step.name for step in scope.steps for ref in step.inputs}
    live: dict[Ref, str] = {("", index): name for index, name in enumerate(_input_names(scope))}
    assignments = []
    for step in scope.steps:
        reads = [live[ref] for ref in step.inputs]
        if step.takes_list:
            expression = f"self.{step.name}([{', '.join(reads)}])"
        elif not step.is_operator:
            expression = f"self.{step.name}({', '.join(reads)})"
        elif step.name in conditions:
            expression = f"{step.callee.format(*reads)} if self.{step.name} else {reads[0]}"
        else:
            expression = step.callee.format(*reads)
        for ref in set(step.inputs):
            if last_reader[ref] == step.name and ref not in scope.outputs:
                del live[ref]
        results = [(step.name, index) for index in range(step.results)]
        for ref in results:
            live[ref] = next(name for name in _variables() if name not in live.values())
        assignments.append((", ".join(live[ref] for ref in results), expression))
    return [*assignments, ("", ", ".join(live[ref] for ref in scope.outputs))]


def _forward(scope: Scope, conditions: dict[str, str]) -> list[str]:
    *assignments, (_, result) = _assignments(scope, conditions)
    if assignments[-1][0] == result:
        result = assignments.pop()[1]
    return [*(f"{target} = {expression}" for target, expression in assignments), f"return {result}"]
