"""Merges the blocks of one kind into a class, whose parameters are what differs among them."""

import builtins
import keyword
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import reduce

from search_spaces.backends import custom_layers
from search_spaces.backends.source.scopes import ACTIVATION, Ref, Scope, Step, is_width

# These names mean something else in an exported file.
_TAKEN = {*dir(custom_layers), *dir(builtins), "Model", "OrderedDict", "Path", "Image"}
_TAKEN |= {"INPUT", "CLASSES", "WEIGHTS", "PREPROCESSING"}

# A column holds one argument's value in each block, or None where the block lacks that step.
Column = list[str | None]


@dataclass
class BlockClass:
    name: str
    body: Scope  # Its steps' arguments are expressions of the parameters.
    parameters: dict[str, str | None] = field(default_factory=dict)  # The values are defaults.
    conditions: dict[str, str] = field(default_factory=dict)  # Each optional step has a parameter.


def extract_classes(root: Scope) -> dict[str, BlockClass]:
    """Turns every scope but plain stages into a call of a class. Inner classes come first."""
    groups: dict[tuple[int, str], list[Step]] = defaultdict(list)

    def collect(scope: Scope, inline: bool) -> int:
        height = 0
        for step in scope.steps:
            if step.scope:
                stage = inline and step.scope.kind is None and step.scope.is_chain
                inner = collect(step.scope, stage) + 1
                if not stage:
                    groups[inner, step.scope.kind or step.name.rstrip("0123456789")].append(step)
                height = max(height, inner)
        return height

    collect(root, inline=True)
    classes: dict[str, BlockClass] = {}
    for (_, kind), calls in sorted(groups.items(), key=lambda item: item[0][0]):
        for body, users in _group_by_body(calls):
            name = _unused_name(kind.title().replace("_", ""), {*classes, *_TAKEN})
            classes[name] = _parameterise(name, body, users)
    return classes


def _unused_name(name: str, taken: set[str]) -> str:
    names = [name, *(f"{name}{number}" for number in range(2, len(taken) + 3))]
    return next(name for name in names if name not in taken)


def _group_by_body(calls: list[Step]) -> list[tuple[Scope, list[Step]]]:
    """Groups blocks under the fewest bodies that give each of them by leaving steps out."""
    families: list[tuple[Scope, list[Step]]] = []
    for call in sorted(calls, key=lambda call: -len(call.scope.steps) if call.scope else 0):
        assert call.scope
        for index, (body, users) in enumerate(families):
            if merged := _common_body(body, [call, *users]):
                families[index] = (merged, [*users, call])
                break
        else:
            families.append((call.scope, [call]))
    return families


def _common_body(body: Scope, calls: list[Step]) -> Scope | None:
    """Adds the first call's steps to the body or, if their order clashes, starts from that call."""
    blocks = [call.scope for call in calls if call.scope]
    merged = _union(body, blocks[0])
    if all(_covers(merged, block) for block in blocks):
        return merged
    merged = reduce(_union, blocks)
    return merged if all(_covers(merged, block) for block in blocks) else None


def _union(body: Scope, other: Scope) -> Scope:
    """Returns `body`, with the steps that only `other` has spliced in after their first input."""
    steps = list(body.steps)
    outputs = body.outputs
    for new in other.steps:
        names = [step.name for step in steps]
        if new.name in names or any(name and name not in names for name, _ in new.inputs):
            continue
        result = (new.name, 0)
        if new.is_operator and other.outputs == (result,):  # A shortcut ends the branch.
            new = replace(new, inputs=(outputs[0], *new.inputs[1:]))
        old = new.inputs[0]
        at = max(names.index(name) + 1 if name else 0 for name, _ in new.inputs)
        steps[at:] = [new] + [
            replace(step, inputs=(result, *step.inputs[1:])) if step.inputs[0] == old else step
            for step in steps[at:]
        ]
        outputs = tuple(result if ref == old else ref for ref in outputs)
    return replace(body, steps=steps, outputs=outputs)


def _covers(body: Scope, block: Scope) -> bool:
    """Returns whether `block` is `body` with some steps passing their first input straight on."""
    present = {step.name for step in block.steps}
    passed: dict[Ref, Ref] = {}
    kept = []
    for step in body.steps:
        inputs = tuple(passed.get(ref, ref) for ref in step.inputs)
        if step.name in present:
            kept.append((step.name, step.callee, [*step.arguments], inputs))
        elif step.results == 1 and (step.is_operator or len(inputs) == 1):
            passed[step.name, 0] = inputs[0]
        else:
            return False
    return (
        kept == [(step.name, step.callee, [*step.arguments], step.inputs) for step in block.steps]
        and tuple(passed.get(ref, ref) for ref in body.outputs) == block.outputs
        and (body.arity, body.takes_list) == (block.arity, block.takes_list)
    )


def _parameterise(name: str, body: Scope, calls: list[Step]) -> BlockClass:
    """Makes the class, and rewrites `calls` as calls of it."""
    blocks = [call.scope for call in calls if call.scope]
    by_name = [{step.name: step for step in block.steps} for block in blocks]
    table = _Parameters(blocks)
    result = BlockClass(name, replace(body, steps=[replace(step) for step in body.steps]))

    def is_optional(step: Step) -> bool:
        return any(step.name not in steps for steps in by_name)

    # Steps that every block has go first, so that optional ones can share their parameters.
    for step in sorted(result.body.steps, key=is_optional):
        copies = [steps.get(step.name) for steps in by_name]
        columns = {
            argument: [copy.arguments[argument] if copy else None for copy in copies]
            for argument in step.arguments
        }
        step.arguments = {}
        for argument, column in columns.items():
            if argument == "padding" and _pads_to_same_size(columns):
                step.arguments[argument] = f"{step.arguments['kernel_size']} // 2"
            else:
                default = step.defaults.get(argument)
                step.arguments[argument] = table.expression(step.name, argument, column, default)
        if is_optional(step):
            result.conditions[step.name] = table.condition(step, [bool(copy) for copy in copies])

    result.parameters = table.signature()
    for index, call in enumerate(calls):
        call.callee = name
        call.scope = None
        call.defaults = {key: value for key, value in result.parameters.items() if value}
        call.arguments = {key: table.columns[key][index] or "None" for key in result.parameters}
    return result


def _pads_to_same_size(columns: dict[str, Column]) -> bool:
    pairs = set(zip(columns.get("kernel_size", []), columns["padding"], strict=False))
    sizes = [(kernel, padding) for kernel, padding in pairs if kernel]
    return len(sizes) > 1 and all(
        kernel.isdigit() and padding == str(int(kernel) // 2) for kernel, padding in sizes
    )


class _Parameters:
    """Holds a class's parameters so far, each with its value in every block."""

    def __init__(self, blocks: list[Scope]) -> None:
        incoming: Column = [str(block.in_channels) for block in blocks]
        outgoing: Column = [str(block.out_channels) for block in blocks]
        self.columns = {"in_channels": incoming, "out_channels": outgoing}
        if incoming == outgoing:
            self.columns = {"channels": incoming}
        self.defaults: dict[str, str | None] = dict.fromkeys(self.columns)

    def expression(self, step: str, argument: str, column: Column, default: str | None) -> str:
        """Returns a literal if all blocks agree, or else a parameter, reusing one that fits."""
        values = {value for value in column if value}
        like_width = is_width(argument) or (argument == "groups" and values != {"1"})
        if len(values) == 1 and not like_width:
            return values.pop()
        for name, known in self.columns.items():
            related = is_width(name) if like_width else name.endswith(argument)
            if related and all(new in (None, old) for new, old in zip(column, known, strict=True)):
                return name
        if is_width(argument):
            main = argument.startswith(("in_", "out_")) and "hidden_channels" not in self.columns
            name = "hidden_channels" if main and None not in column else f"{step}_channels"
        else:
            name = f"{step}_{argument}" if argument in self.columns else argument
        return self._add(name, column, "None" if None in column else default)

    def condition(self, step: Step, present: list[bool]) -> str:
        """Returns the parameter that says whether an optional step is there."""
        for name in step.arguments.values():
            column = self.columns.get(name, [])
            # A width or a class is always truthy, but a flag or a padding may not be.
            is_truthy = is_width(name) or step.callee == ACTIVATION
            if is_truthy and [value not in (None, "None") for value in column] == present:
                return name
        if step.callee == ACTIVATION:  # Naming the function reads better than a flag.
            function = step.arguments[ACTIVATION]
            if function not in self.columns:
                name = self._add(step.name, [function if on else None for on in present], "None")
                step.arguments[ACTIVATION] = name
                return name
        return self._add(step.name, [str(on) for on in present], "False")

    def signature(self) -> dict[str, str | None]:
        """Returns the parameters with the required ones first, and among those the widths."""
        order = sorted(
            self.columns,
            key=lambda name: (self.defaults[name] is not None, not is_width(name)),
        )
        return {name: self.defaults[name] for name in order}

    def _add(self, name: str, column: Column, default: str | None) -> str:
        # In lower case, a parameter cannot hide one of the classes that its constructor calls.
        name = _unused_name(name.lower(), {*self.columns, "self", *keyword.kwlist, *_TAKEN})
        self.columns[name] = column
        self.defaults[name] = default
        return name
