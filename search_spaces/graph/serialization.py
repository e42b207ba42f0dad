"""Writes and reads networks as JSON.

Reading goes through the builder, so a file gets every check that code does.
"""

import json
from dataclasses import fields
from math import isfinite
from typing import Any, get_origin

from search_spaces.errors import InputError
from search_spaces.graph.builder import Replay, start
from search_spaces.graph.network import Network
from search_spaces.graph.ops import OPS, Op
from search_spaces.graph.ops.base import settings
from search_spaces.graph.rewriting import replayed

FORMAT = 1


def to_json(network: Network) -> str:
    return json.dumps(_document(network))


def _document(network: Network) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "input": network.input,
        "blocks": dict(network.blocks),
        "nodes": [
            {"name": name, "op": type(op).__name__, "inputs": inputs, **settings(op)}
            for name, op, inputs, _ in network.nodes[1:]
        ],
        "auxiliaries": [
            {"source": source, "weight": weight, "head": _document(head)}
            for source, head, weight in network.auxiliaries
        ],
    }


def input_of(text: str) -> tuple[int, ...]:
    """Returns the input shape from a text of `to_json`, without parsing the rest of it."""
    return tuple(json.JSONDecoder().raw_decode(text, text.index("["))[0])


def from_json(text: str | bytes) -> Network:
    try:
        return _network(json.loads(text))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"not a network file ({type(error).__name__}: {error})") from None


def _network(document: dict[str, Any]) -> Network:
    if document["format"] != FORMAT:
        raise InputError(f"network format {document['format']!r} needs a newer release of nas")
    replay = Replay(start(_integers(document["input"], 3)), document["blocks"])
    values = {0: replay.input}
    for position, entry in enumerate(document["nodes"], start=1):
        inputs = [values[source] for source in entry["inputs"]]
        values[position] = replay.add(entry["name"], _op(entry), inputs)
    for entry in document.get("auxiliaries", []):
        values[entry["source"]].auxiliary(replayed(_network(entry["head"])), entry["weight"])
    return values[len(values) - 1].finish()


def _op(entry: dict[str, Any]) -> Op:
    kind = OPS[entry["op"]]
    types = {field.name: field.type for field in fields(kind)}
    given = {key: value for key, value in entry.items() if key not in ("name", "op", "inputs")}
    for key, value in given.items():
        if get_origin(types[key]) is tuple:
            given[key] = _integers(value, 2)
        elif type(value) is not types[key] or (type(value) is float and not isfinite(value)):
            raise TypeError(f"{key} of {entry['name']} cannot be {value!r}")
    return kind(**given)


def _integers(values: list[Any], count: int) -> tuple[int, ...]:
    if [type(value) for value in values] != [int] * count:
        raise TypeError(f"expected {count} whole numbers, not {values!r}")
    return tuple(values)
