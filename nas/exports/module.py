"""Writes the text of an export's model.py, and builds an ordinary PyTorch module from it."""

import hashlib
import json
import linecache
import sys
from collections.abc import Mapping, Sequence
from inspect import getsource
from pprint import pformat
from types import ModuleType
from typing import Any

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import Tensor, nn

from evaluators.compression.packing import unpack
from evaluators.data.resizing import fit_image
from nas.budgets.units import format_count, format_shape
from search_spaces.backends.source import to_source
from search_spaces.errors import InputError
from search_spaces.graph.costs import costs
from search_spaces.graph.network import Network

_TEMPLATES = Environment(
    loader=PackageLoader("nas.exports"),
    undefined=StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
)
_TEMPLATES.filters |= {"count": format_count, "shape": format_shape}


def model_source(
    network: Network,
    classes: Sequence[str] | None,
    *,
    has_weights: bool,
    packed: bool = False,
    preprocessing: Mapping[str, Any] = {},
) -> str:
    """Returns the text of model.py. `preprocessing` holds extra keywords for `fit_image`.

    Class names and those keywords are written as literals, and the builder allows only identifiers
    as layer names, so nothing in a stored file can become code.
    """
    network_costs = costs(network)
    return _TEMPLATES.get_template("model.py.jinja").render(
        input=network.input,
        macs=network_costs.macs,
        params=network_costs.params,
        has_weights=has_weights,
        packed=packed,
        class_list=_class_list(classes, network.classes),
        preprocessing=json.loads(json.dumps(dict(preprocessing), allow_nan=False)),
        layer_names={node.name.partition(".")[0] for node in network.nodes},
        definitions=to_source(network),
        fit_image=getsource(fit_image),
        unpack=getsource(unpack),
    )


def plain_module(
    network: Network,
    weights: Mapping[str, Tensor] | None,
    classes: Sequence[str] | None = None,
    preprocessing: Mapping[str, Any] = {},
) -> nn.Module:
    """Returns the module that an export would load, in eval mode, with its graph as `.network`.

    The weights are copied. If they lack the classifier, it is newly initialised.
    """
    source = model_source(network, classes, has_weights=False, preprocessing=preprocessing)
    with torch.random.fork_rng(devices=[], enabled=bool(weights)):
        module = _import_source(source).load(weights=False)
    module.network = network
    if weights:
        missing, unexpected = module.load_state_dict(weights, strict=False)
        optional = network.classifier_prefixes
        if mismatched := [key for key in missing if not key.startswith(optional)] + unexpected:
            raise InputError(
                f"these weights are not this network's ({mismatched[0]} is in only one of them); "
                "copy the whole run or export folder again"
            )
    assert isinstance(module, nn.Module)
    return module


def _class_list(classes: Sequence[str] | None, count: int) -> str:
    if not classes:
        return f"[str(number) for number in range({count})]"
    lines = pformat([*map(str, classes)], width=96, compact=True)[1:-1].splitlines()
    return "[\n" + "\n".join(f"    {line.removeprefix(' ')}" for line in lines) + ",\n]"


def _import_source(source: str) -> ModuleType:
    """Runs the text once, and registers it so that tracebacks and torch.compile can find it."""
    name = f"nas_model_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    if name in sys.modules:
        return sys.modules[name]
    module = ModuleType(name)
    module.__file__ = file = f"<{name}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), vars(module))

    def reduce(layer: nn.Module, protocol: int) -> Any:
        """Pickles a layer with the text of its class, which no other process could import."""
        if getattr(module, type(layer).__name__, None) is not type(layer):  # a user's subclass
            return object.__reduce_ex__(layer, protocol)
        return _empty_layer, (source, type(layer).__name__), layer.__getstate__()

    for member in vars(module).values():
        if isinstance(member, type) and member.__module__ == name:
            member.__reduce_ex__ = reduce  # type: ignore[method-assign, assignment]
    return sys.modules.setdefault(name, module)


def _empty_layer(source: str, class_name: str) -> Any:
    """Files that users write with `torch.save(module)` name this function, so it must not move."""
    return object.__new__(getattr(_import_source(source), class_name))
