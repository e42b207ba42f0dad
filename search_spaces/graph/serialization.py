"""Networks as JSON. Reading goes through the builder, so a file gets every check that code does."""

import json
from contextlib import ExitStack
from dataclasses import asdict, fields
from typing import Any, get_origin

from search_spaces.errors import InputError
from search_spaces.graph.builder import start
from search_spaces.graph.network import Network
from search_spaces.graph.ops import OPS, Linear, Op, Shape

FORMAT = 1
MAX_NODES = 20_000
MAX_SCOPE_DEPTH = 16


def to_json(network: Network) -> str:
    nodes = [
        {"name": name, "op": type(op).__name__, "inputs": inputs, **asdict(op)}
        for name, op, inputs, _ in network.nodes[1:]
    ]
    return json.dumps(
        {"format": FORMAT, "input": network.input, "blocks": dict(network.blocks), "nodes": nodes}
    )


def from_json(text: str | bytes) -> Network:
    try:
        return _rebuild(json.loads(text))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"not a network file ({type(error).__name__}: {error})") from None


def retargeted(network: Network, input: Shape | None, classes: int | None) -> Network:
    """The same layers, for another input size or number of classes."""
    document = json.loads(to_json(network))
    document["input"] = list(input or network.input)
    if classes and classes != network.classes:
        if not isinstance(network.nodes[-1].op, Linear):
            raise InputError(
                f"only a network that ends in a linear layer can get {classes} classes"
            )
        document["nodes"][-1]["features"] = classes
    return _rebuild(document)


def _rebuild(document: dict[str, Any]) -> Network:
    entries = document["nodes"]
    if document["format"] != FORMAT:
        raise InputError(f"network format {document['format']!r} needs a newer release of nas")
    if len(entries) > MAX_NODES:
        raise InputError(f"a network may have {MAX_NODES:,} nodes; this has {len(entries):,}")
    values = {0: start(_integers(document["input"], 3))}
    opened: list[tuple[str, ExitStack]] = []
    for position, entry in enumerate(entries, start=1):
        *scopes, role = entry["name"].split(".")
        if len(scopes) > MAX_SCOPE_DEPTH:
            raise InputError(f"node {position} is nested in more than {MAX_SCOPE_DEPTH} scopes")
        while [name for name, _ in opened] != scopes[: len(opened)]:
            opened.pop()[1].close()
        for depth in range(len(opened), len(scopes)):
            kind = document["blocks"].get(".".join(scopes[: depth + 1]))
            opened.append((scopes[depth], ExitStack()))
            opened[-1][1].enter_context(values[0].scope(scopes[depth], kind))
        first, *others = (values[source] for source in entry["inputs"])
        values[position] = first.apply(role, _op(entry), *others)
    return values[len(entries)].finish()


def _op(entry: dict[str, Any]) -> Op:
    kind, settings = OPS[entry["op"]], {}
    for field in fields(kind):
        value = entry[field.name]
        if get_origin(field.type) is tuple:
            value = _integers(value, 2)
        elif type(value) is not field.type:
            raise TypeError(f"{field.name} of {entry['name']} cannot be {value!r}")
        settings[field.name] = value
    return kind(**settings)


def _integers(values: list[Any], count: int) -> tuple[int, ...]:
    if [type(value) for value in values] != [int] * count:
        raise TypeError(f"expected {count} whole numbers, not {values!r}")
    return tuple(values)
