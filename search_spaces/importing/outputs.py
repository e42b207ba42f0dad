"""Finds the logits among the things that a model returns."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

from torch import Tensor

from search_spaces.errors import InputError
from search_spaces.graph import ops
from search_spaces.graph.builder import Value
from search_spaces.importing.recording import Recording

_LOGITS = "logits"


def named_outputs(output: Any) -> dict[str, Tensor]:
    """Returns each tensor under its key, field or position. A bare tensor has an empty name."""
    if isinstance(output, Tensor):
        return {"": output}
    if isinstance(output, Mapping):
        parts = dict(output)
    elif isinstance(output, list | tuple):
        parts = dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    elif is_dataclass(output):
        parts = vars(output)
    else:
        parts = {_LOGITS: output.logits} if hasattr(output, _LOGITS) else {}
    return {
        f"{key}.{inner}".strip("."): tensor
        for key, part in parts.items()
        for inner, tensor in named_outputs(part).items()
    }


def choose_logits(graph: Recording, vectors: Mapping[str, Value]) -> str:
    """Returns the name of the vector that holds the logits.

    Features are passed over, since a further layer reads them. So are probabilities, since they
    come after the logits of the same layer. Of several heads of one size, the first is the main
    one, as in Inception.
    """
    if _LOGITS in vectors:
        return _LOGITS
    layers = {name: _layers_behind(graph, value) for name, value in vectors.items()}
    heads: dict[frozenset[int], str] = {}
    for name, behind in layers.items():
        if not any(behind < others for others in layers.values()):
            rivals = (heads.get(behind, name), name)
            heads[behind] = min(rivals, key=lambda rival: vectors[rival].position)
    names = list(heads.values())
    if len({vectors[name].channels for name in names}) > 1:
        sizes = ", ".join(f"{name} ({vectors[name].channels:,} numbers)" for name in names)
        raise InputError(
            f"the model has several outputs that could be its logits: {sizes}. Add "
            f",output={names[0]} or another to its name, or return only the logits"
        )
    return names[0]


def _layers_behind(graph: Recording, result: Value) -> frozenset[int]:
    """Returns the positions of the convolutions and linear layers that a value depends on."""
    reached, waiting = {}, [result]
    while waiting:
        value = waiting.pop()
        if value.position not in reached:
            reached[value.position] = value.op
            waiting += graph.inputs.get(value.position, [])
    return frozenset(at for at, op in reached.items() if isinstance(op, ops.Conv | ops.Linear))
